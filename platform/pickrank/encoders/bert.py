"""BERT's forward pass, on the tokens of several texts packed end to end with no padding.

It reads the weights of Hugging Face's `BertModel` by their own names, and gives the same numbers.
On a short text, the general code in `transformers` takes longer than the arithmetic does.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pickrank.system.pacing import paced

Tokens = Sequence[Sequence[int]]
Weights = Mapping[str, Tensor]
Step = Callable[[Tensor], Tensor]

# oneDNN keeps a few megabytes for each number of tokens, so a larger one is rounded up to these.
_TOKEN_STEP = 32


class Bert:
    """The network, for inference on a CPU. `config` is the model's config.json."""

    def __init__(self, config: Mapping[str, Any], stored: Weights) -> None:
        weights = {name.removeprefix("bert."): value for name, value in stored.items()}
        kinds = "word", "token_type", "position"
        self._tables = [weights[f"embeddings.{kind}_embeddings.weight"] for kind in kinds]
        self._norm = _layer_norm(weights, "embeddings", config)
        names = (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"]))
        self._layers = [_Layer(weights, name, config) for name in names]
        if "classifier.weight" in weights:
            self._pooler = _linear(weights, "pooler.dense")
            self._classifier = _linear(weights, "classifier")
        self.operations = self.operations_per_token(config)

    @staticmethod
    def operations_per_token(config: Mapping[str, Any]) -> int:
        narrow, wide = config["hidden_size"], config["intermediate_size"]
        return int(2 * config["num_hidden_layers"] * narrow * (4 * narrow + 2 * wide))

    @staticmethod
    def can_run(config: Mapping[str, Any]) -> bool:
        return (
            config.get("model_type") == "bert"
            and config.get("hidden_act") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute"
            and not (config.get("is_decoder") or config.get("auto_map"))
        )

    def states(self, ids: Tokens, segments: Tokens) -> Tensor:
        """Returns the last layer's (T, hidden) states, for texts with T tokens in all."""
        total = sum(map(len, ids))
        if total > _TOKEN_STEP:
            fillers = [[0]] * (-total % _TOKEN_STEP)
            ids, segments = [*ids, *fillers], [*segments, *fillers]
        lengths = list(map(len, ids))
        rows = torch.tensor([[*chain(*each)] for each in (ids, segments, map(range, lengths))])
        words, kinds, positions = map(F.embedding, rows, self._tables)
        states = self._norm(words + kinds + positions)
        runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        for layer in paced(self._layers):
            states = layer(states, runs)
        return states[:total]

    def logits(self, firsts: Tensor) -> Tensor:
        """Returns a classifier's (n, labels) logits, from each text's first state."""
        return self._classifier(self._pooler(firsts).tanh())


class _Layer:
    """Self-attention, and then a feed-forward network."""

    def __init__(self, weights: Weights, name: str, config: Mapping[str, Any]) -> None:
        self._heads = config["num_attention_heads"]
        parts = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        self._projections = _linear(weights, *parts)
        self._mix = _linear(weights, f"{name}.attention.output.dense")
        self._first_norm = _layer_norm(weights, f"{name}.attention.output", config)
        self._widen = _linear(weights, f"{name}.intermediate.dense")
        self._narrow = _linear(weights, f"{name}.output.dense")
        self._second_norm = _layer_norm(weights, f"{name}.output", config)

    def __call__(self, states: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """Each run is a number of neighbouring texts and their one length, so it needs no mask."""
        sizes, attended = [count * length for count, length in runs], []
        for run, projected in zip(runs, self._projections(states).split(sizes), strict=True):
            query, key, value = projected.view(*run, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(query, key, value)
            attended.append(mixed.transpose(1, 2).reshape(len(projected), -1))
        states = self._first_norm(self._mix(torch.cat(attended)).add_(states))
        return self._second_norm(self._narrow(F.gelu(self._widen(states))).add_(states))


def _linear(weights: Weights, *names: str) -> Step:
    """Returns those linear layers as one, with their outputs side by side."""
    parts = ([weights[f"{name}.{part}"] for name in names] for part in ("weight", "bias"))
    weight, bias = (torch.cat(each) if len(each) > 1 else each[0] for each in parts)
    if not torch.backends.mkldnn.is_available():
        return lambda inputs: F.linear(inputs, weight, bias)
    # `F.linear` rearranges the weights in every call, and on AMD's processors is twice as slow.
    # These are oneDNN's two operators, which `torch.compile` uses in its place.
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TOKEN_STEP // 2)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: product(inputs, packed, bias, "none", [], "")


def _layer_norm(weights: Weights, name: str, config: Mapping[str, Any]) -> Step:
    weight, bias = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
    epsilon = config.get("layer_norm_eps", 1e-12)
    return lambda states: F.layer_norm(states, weight.shape, weight, bias, epsilon)
