"""Cutting a text that is longer than a model reads at once into overlapping parts."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from pickrank.encoders.lean import LeanModel
from pickrank.system.pacing import pause_point

# How much of a candidate is read.
MAX_TOKENS = 4_096
# Any text is first cut to this length, which keeps the tokenizer's work bounded.
MAX_CHARACTERS = 40_000
# A text of this many characters is taken to fit any model, so it needs no look at its tokens.
SHORT_CHARACTERS = 100
# In a longer part, the one sentence that answers would drown in the others.
_PART_TOKENS = 128


def parts_of(model: Any, text: str, prompt: str = "", query: str | None = None) -> list[str]:
    """Returns the text if the model reads it whole, after the prompt or the query, or its parts."""
    pause_point()
    if fits(model, prompt + text) if query is None else fits(model, query, text):
        return [text]
    size = int(min(_PART_TOKENS, _window(model) * 3 // 4))
    spans = _token_spans(model, text)[:MAX_TOKENS]
    if len(spans) <= size:
        return [text]
    # Neighbours share a quarter, so that a sentence which one of them cuts is whole in the other.
    firsts = [*range(0, len(spans) - size, size * 3 // 4), len(spans) - size]
    return list(dict.fromkeys(text[spans[at][0] : spans[at + size - 1][1]] for at in firsts))


def fits(model: Any, text: str, second: str | None = None) -> bool:
    """Whether the model reads a text, or a pair of them, at once."""
    if isinstance(model, LeanModel):
        return len(model.uncut_tokenizer.encode(text, second)) <= _window(model)
    # Static embeddings have no limit, and no tokenizer that can be called.
    if _window(model) == math.inf:
        return True
    return len(model.tokenizer(text, second, verbose=False)["input_ids"]) <= _window(model)


def fits_in_parts(model: Any, text: str) -> bool:
    """Whether the parts of a text that does not fit at once reach to its end."""
    return len(_token_spans(model, text)) <= MAX_TOKENS


def _window(model: Any) -> float:
    return model.max_seq_length or math.inf


def _token_spans(model: Any, text: str) -> list[tuple[int, int]]:
    """Returns where in the text each token starts and ends."""
    if isinstance(model, LeanModel):
        return list(model.uncut_tokenizer.encode(text, add_special_tokens=False).offsets)
    has_offsets = getattr(model.tokenizer, "is_fast", False)
    tokens = model.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=has_offsets, verbose=False
    )
    if has_offsets:
        return list(tokens["offset_mapping"])
    # A tokenizer in Python gives only their number, so they are taken to be of one length.
    return list(pairwise(np.linspace(0, len(text), len(tokens["input_ids"]) + 1, dtype=int)))
