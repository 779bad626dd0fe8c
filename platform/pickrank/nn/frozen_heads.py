"""`FrozenHeads`: trained heads' weights, arranged for scoring with the fewest steps.

It computes in NumPy, in which an operation on a request's few rows costs a third of torch's.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pickrank.nn.heads import Heads

Singles = NDArray[np.float32]


class FrozenHeads:
    """Gives the scores of K `Heads` that no longer learn.

    The first layer is a sum of one term for the query, one for the item and one for the signals.
    The first two depend on nothing else, so a caller computes them once and keeps them. A row of
    terms has W = K × hidden numbers. A row of inputs has the base's logit and then the F signals.
    """

    def __init__(self, heads: Heads) -> None:
        weight, bias = (each.flatten(0, 1) for each in heads.stacked(0))
        for_query, for_item, for_signals = weight.split(heads.input_widths, dim=1)
        # The standardisers are linear, so they are folded into the first layer.
        for_query = for_query * heads.query_input.scale
        for_item = for_item * heads.item_input.scale
        centres = for_query @ heads.query_input.centre + for_item @ heads.item_input.centre
        self._first_bias = _copied(bias - centres)
        self._for_query, self._for_item = _copied(for_query), _copied(for_item)
        self._for_signals = _copied(for_signals.T)
        (second, second_bias), (last, last_bias) = heads.stacked(1), heads.stacked(2)
        self._second, self._second_bias = _copied(second.mT), _copied(second_bias[:, None])
        self._last, self._last_bias = _copied(last), _copied(last_bias)
        # (K, 1 + F)
        self.linear_weights = _copied(heads.linear_weights)

    def __len__(self) -> int:
        return len(self.linear_weights)

    def query_terms(self, queries: Singles) -> Singles:
        """Returns the first layer's (L, W) terms for (L, d) queries."""
        return queries @ self._for_query.T + self._first_bias

    def item_terms(self, items: Singles) -> Singles:
        """Returns the first layer's (U, W) terms for (U, d) items."""
        return items @ self._for_item.T

    def scores(self, inputs: Singles, terms: Singles) -> Singles:
        """Returns (K, C) scores. `terms` is (C, W): each candidate's term plus its query's."""
        lower = self._first_layer(inputs, terms)
        upper = self._second_layer(np.maximum(lower, 0, out=lower))
        residual = np.maximum(upper, 0, out=upper) @ self._last.mT
        return np.asarray(self.linear_weights @ inputs.T + residual[..., 0] + self._last_bias)

    def mean_slopes(
        self, ours: tuple[Singles, Singles], reference: tuple[Singles, Singles]
    ) -> tuple[Singles, Singles]:
        """Returns the mean score's (C, 1 + F) and (C, W) multipliers on its inputs and its terms.

        Times their distances from the reference's, they add up to the scores' distance.
        """
        firsts = [self._first_layer(*each) for each in (ours, reference)]
        seconds = [self._second_layer(np.maximum(each, 0)) for each in firsts]
        by_first = (_relu_slopes(*seconds) * self._last) @ self._second.mT
        by_terms = np.hstack(list(by_first)) * _relu_slopes(*firsts) / np.float32(len(self))
        by_inputs = np.pad(by_terms @ self._for_signals.T, ((0, 0), (1, 0)))
        return by_inputs + self.linear_weights.mean(axis=0), by_terms

    def _first_layer(self, inputs: Singles, terms: Singles) -> Singles:
        sums = inputs[:, 1:] @ self._for_signals
        sums += terms
        return sums

    def _second_layer(self, lower: Singles) -> Singles:
        """Returns (K, C, hidden) sums from the (C, W) outputs of the first ReLU."""
        sums = lower.reshape(len(lower), len(self), -1).swapaxes(0, 1) @ self._second
        sums += self._second_bias
        return sums


def _relu_slopes(ours: Singles, theirs: Singles) -> Singles:
    """Returns a ReLU's mean slope between two inputs."""
    rises, slopes = np.maximum(ours, 0) - np.maximum(theirs, 0), (ours > 0).astype(np.float32)
    np.divide(rises, ours - theirs, out=slopes, where=ours != theirs)
    return slopes


def _copied(weights: Tensor) -> Singles:
    return weights.detach().numpy().copy()
