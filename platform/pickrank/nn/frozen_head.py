"""`FrozenHead`: a trained head's weights, arranged for scoring with the fewest steps.

It computes in NumPy, in which an operation on a request's few rows costs a third of torch's.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pickrank.nn.head import SIGNAL_GAIN_RATE, ResidualHead

Singles = NDArray[np.float32]


class FrozenHead:
    """Gives the scores of a `ResidualHead` that no longer learns, and their gradients.

    The first layer is a sum of one term for the query, one for the item and one for the signals.
    The first two depend on nothing else, so a caller computes them once and keeps them. If the
    head's network has learned nothing, `is_linear` is true, and no term is needed.
    """

    def __init__(self, head: ResidualHead) -> None:
        first, second, last = head.layers
        for_query, for_item, for_signals = first.weight.split(head.input_widths, dim=1)
        # The standardisers are linear, so they are folded into the first layer.
        for_query = for_query * head.query_input.scale
        for_item = for_item * head.item_input.scale
        centres = for_query @ head.query_input.centre + for_item @ head.item_input.centre
        self._first_bias = _copied(first.bias - centres)
        self._for_query, self._for_item = _copied(for_query), _copied(for_item)
        self._for_signals = _copied(for_signals)
        self._second, self._second_bias = _copied(second.weight), _copied(second.bias)
        self._last, self._last_bias = _copied(last.weight[0]), _copied(last.bias)

        self.is_linear = head.is_linear
        self.base_weight = head.base_weight.item()
        self.signal_weights = np.zeros(head.input_widths[-1], np.float32)
        if head.signal_gains is not None:
            self.signal_weights = _copied(SIGNAL_GAIN_RATE * head.signal_gains)

    def query_terms(self, queries: Singles) -> Singles:
        """Returns the first layer's (L, hidden) terms for (L, d) queries."""
        return queries @ self._for_query.T

    def item_terms(self, items: Singles) -> Singles:
        """Returns the first layer's (U, hidden) terms for (U, d) items."""
        return items @ self._for_item.T

    def scores(self, base_logits: Singles, signals: Singles, terms: Singles | None) -> Singles:
        """Returns (..., C) scores from (..., C) logits and (..., C, F) signals.

        `terms` is (C, hidden): each candidate's term plus its query's. Leading dimensions give
        the same candidates with other signals.
        """
        scores: Singles = signals @ self.signal_weights + self.base_weight * base_logits
        if terms is not None:
            _, upper = self._activations(signals, terms)
            scores += (upper @ self._last + self._last_bias).reshape(scores.shape)
        return scores

    def gradients(self, signals: Singles, terms: Singles) -> tuple[Singles, Singles, Singles]:
        """Returns the gradient of each candidate's score by each of its three inputs.

        They are (C, d) by its query, (C, d) by its own vector and (C, F) by its signals. They are
        worked out by hand, because autograd would need a copy of the query for each candidate.
        """
        lower, upper = self._activations(signals, terms)
        # A ReLU's slope is 1 where its output is above 0.
        by_first_layer = ((upper > 0) * self._last) @ self._second
        by_first_layer *= lower > 0
        by_signals = by_first_layer @ self._for_signals + self.signal_weights
        return by_first_layer @ self._for_query, by_first_layer @ self._for_item, by_signals

    def mean_slopes(
        self, inputs: tuple[Singles, Singles], reference: tuple[Singles, Singles]
    ) -> tuple[Singles, Singles]:
        """Returns the network's (C, F) and (C, hidden) multipliers on its signals and its terms.

        Times the inputs' distances from the reference's, they add up to the outputs' distance.
        Both are a pair of (C, F) signals and (C, hidden) terms.
        """
        firsts = [
            s @ self._for_signals.T + terms + self._first_bias for s, terms in (inputs, reference)
        ]
        seconds = [np.maximum(each, 0) @ self._second.T + self._second_bias for each in firsts]
        by_terms = (_relu_slopes(*seconds) * self._last) @ self._second * _relu_slopes(*firsts)
        return by_terms @ self._for_signals, by_terms

    def _activations(self, signals: Singles, terms: Singles) -> tuple[Singles, Singles]:
        """Returns the outputs of the two ReLUs, with a row for each row of the signals."""
        lower = signals @ self._for_signals.T
        lower += terms + self._first_bias
        lower = np.maximum(lower, 0, out=lower).reshape(-1, lower.shape[-1])
        upper = lower @ self._second.T
        upper += self._second_bias
        return lower, np.maximum(upper, 0, out=upper)


def _relu_slopes(ours: Singles, theirs: Singles) -> Singles:
    """Returns a ReLU's mean slope between two inputs."""
    rises, slopes = np.maximum(ours, 0) - np.maximum(theirs, 0), (ours > 0).astype(np.float32)
    np.divide(rises, ours - theirs, out=slopes, where=ours != theirs)
    return slopes


def _copied(weights: Tensor) -> Singles:
    return weights.detach().numpy().copy()
