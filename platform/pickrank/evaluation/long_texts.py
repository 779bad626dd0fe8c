"""How many of the data's texts are longer than an encoder reads."""

import numpy as np

from pickrank.data.contents import Contents
from pickrank.data.hashing import Hashes, stable_hashes
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.parts import MAX_CHARACTERS, SHORT_CHARACTERS
from pickrank.encoders.pins import EncoderPin
from pickrank.encoders.pretrained import IsCut
from pickrank.errors import quote
from pickrank.schema.records import Role

_SAMPLE_SIZE = 1_000


class LongTexts:
    """This counts the distinct long texts of one role, and keeps a sample for the tokenizer."""

    def __init__(self, role: Role) -> None:
        self._role: Role = role
        self._hashes: list[Hashes] = []
        # The texts with the lowest hashes, which are a uniform sample however often each recurs.
        self._sample: dict[int, str] = {}

    def __bool__(self) -> bool:
        return bool(self._sample)

    def add(self, contents: Contents) -> None:
        inputs = contents.inputs[~contents.has_embedding]
        texts = [text for text in inputs if isinstance(text, str) and len(text) > SHORT_CHARACTERS]
        self._hashes.append(stable_hashes(text.encode() for text in texts))
        for key, text in zip(self._hashes[-1].tolist(), texts, strict=True):
            self._sample[key] = text[: MAX_CHARACTERS + 1]
        self._sample = {key: self._sample[key] for key in sorted(self._sample)[:_SAMPLE_SIZE]}

    def cut_by(self, pin: EncoderPin, embedder: Embedder) -> tuple[int, list[str]]:
        """Returns how many are cut, and examples. Past the sample's size, that is an estimate."""
        if not (texts := list(self._sample.values())):
            return 0, []
        is_cut = embedder.models.run(IsCut(pin, self._role), texts)[:, 0] > 0
        distinct = len(np.unique(np.concatenate(self._hashes)))
        examples = [f"the {self._role} {quote(texts[row])}" for row in np.flatnonzero(is_cut)]
        return round(distinct * float(is_cut.mean())), examples
