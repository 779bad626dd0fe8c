"""Plain BERT encoders and cross-encoders, run on a CPU without sentence-transformers.

Most small text models are of this kind, the default one too. That library takes seconds to import,
and more than doubles the time for a short query. It still runs every other model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer
from tokenizers.pre_tokenizers import BertPreTokenizer
from torch import Tensor
from torch.nn import functional as F

from pickrank.encoders.bert import Bert
from pickrank.encoders.pins import SETTINGS_FILE, EncoderPin, ModelPin
from pickrank.encoders.tuned import PROJECTION
from pickrank.system.pacing import paced, runs_within

# What is made of the tokens' states: their mean, the first one, or a classifier's logits.
Output = Literal["mean", "cls", "logits"]

# A pass of about this many tokens stays within the CPU's cache.
_TOKENS_PER_PASS = 512
_TEXTS_AT_A_TIME = 32
# What sentence_bert_config.json may say beside the length, for an encoder and a cross-encoder.
_PLAIN_SETTINGS: dict[str, list[object]] = {
    "transformer_task": ["feature-extraction", "sequence-classification"],
    "module_output_name": ["token_embeddings", "scores"],
    "modality_config": [
        {"text": {"method": "forward", "method_output_name": name}}
        for name in ("last_hidden_state", "logits")
    ],
}
_OLDER_POOLING_KEYS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


@dataclass(frozen=True)
class LeanModel:
    """A tokenizer and a network. It changes nothing as it runs, so threads may share it."""

    tokenizer: Tokenizer
    network: Bert
    output: Output
    # (d, d) a tuned encoder's map on its vectors.
    projection: Tensor | None

    @classmethod
    def of(cls, pin: ModelPin) -> Self | None:
        """Loads the model, or returns None if its files ask for anything that is not done here."""
        config = pin.json_file("config.json") or {}
        if not Bert.can_run(config) or not (output := _output(pin, config)):
            return None
        tokenizer = _tokenizer(pin, config["max_position_embeddings"])
        if not (tokenizer and (path := pin.file("model.safetensors"))):
            return None
        weights = safetensors.torch.load_file(path)
        # Very old files call the weights of a LayerNorm gamma and beta.
        if any(name.endswith(".gamma") or w.element_size() < 4 for name, w in weights.items()):
            return None
        tuned = pin.tuned.tensors() if pin.tuned else {}
        projection = tuned.pop(PROJECTION, None)
        return cls(tokenizer, Bert(config, weights | tuned), output, projection)

    @torch.inference_mode()
    def run(self, inputs: Sequence[str] | Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """Returns (n, d) unit vectors for texts, or (n, labels) logits for pairs of texts."""
        encodings: list[Encoding] = []
        for start in paced(range(0, len(inputs), _TEXTS_AT_A_TIME)):
            encodings += self.tokenizer.encode_batch_fast(inputs[start : start + _TEXTS_AT_A_TIME])
        by_length = np.argsort(list(map(len, encodings)), kind="stable")
        passes = runs_within([encodings[row] for row in by_length], len, _TOKENS_PER_PASS)
        return torch.cat(list(map(self._rows, passes))).numpy()[by_length.argsort()]

    @property
    def max_seq_length(self) -> int:
        """How many tokens it reads at once, under the name that sentence-transformers has."""
        assert self.tokenizer.truncation is not None
        return int(self.tokenizer.truncation["max_length"])

    @cached_property
    def uncut_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def _rows(self, encodings: Sequence[Encoding]) -> Tensor:
        ids, segments = [each.ids for each in encodings], [each.type_ids for each in encodings]
        texts = self.network.states(ids, segments).split_with_sizes(list(map(len, ids)))
        pooled = torch.stack([own.mean(0) if self.output == "mean" else own[0] for own in texts])
        if self.output == "logits":
            return self.network.logits(pooled)
        return F.normalize(pooled if self.projection is None else F.linear(pooled, self.projection))


def _output(pin: ModelPin, config: dict[str, object]) -> Output | None:
    modules = pin.json_file("modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    settings = pin.json_file(SETTINGS_FILE) or {}
    if (modules and modules[0]["path"]) or settings.get("truncate_dim"):
        return None
    if not isinstance(pin, EncoderPin):
        is_classifier = config.get("architectures") == ["BertForSequenceClassification"]
        has_more = kinds not in ([], ["Transformer"]) or settings.get("default_prompt_name")
        return "logits" if is_classifier and not has_more else None
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return None
    pooling = pin.json_file(f"{modules[1]['path']}/config.json") or {}
    older = [key for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on]
    modes = [_OLDER_POOLING_KEYS.get(key) for key in older] or [pooling.get("pooling_mode")]
    if not pooling.get("include_prompt", True) or modes not in (["mean"], ["cls"]):
        return None
    return "mean" if modes == ["mean"] else "cls"


def _tokenizer(pin: ModelPin, positions: int) -> Tokenizer | None:
    own, ours = (pin.json_file(f"{name}_config.json") for name in ("tokenizer", "sentence_bert"))
    # A file may also be missing because the hub is out of reach, so no default stands in for it.
    if own is None or (ours is None and isinstance(pin, EncoderPin)):
        return None
    ours = dict(ours or {})
    longest = ours.pop("max_seq_length", None) or own.get("model_max_length") or positions
    is_plain = all(
        not value or value in _PLAIN_SETTINGS.get(key, ()) for key, value in ours.items()
    )
    is_bert = own.get("tokenizer_class", "BertTokenizer").startswith("BertTokenizer")
    if not (is_plain and is_bert and (path := pin.file("tokenizer.json"))):
        return None
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.enable_truncation(
        int(min(longest, positions)), direction=own.get("truncation_side", "right")
    )
    # `transformers` builds these parts anew, whatever the tokenizer's own file says.
    wanted = {
        "lowercase": own.get("do_lower_case", True),
        "strip_accents": own.get("strip_accents"),
        "handle_chinese_chars": own.get("tokenize_chinese_chars", True),
    }
    pair = tokenizer.encode("", "")
    is_same = (
        all(getattr(tokenizer.normalizer, key, "") == value for key, value in wanted.items())
        and isinstance(tokenizer.pre_tokenizer, BertPreTokenizer)
        and (pair.tokens, pair.type_ids) == (["[CLS]", "[SEP]", "[SEP]"], [0, 0, 1])
    )
    return tokenizer if is_same else None
