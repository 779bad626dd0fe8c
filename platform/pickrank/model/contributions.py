"""How much each input adds to a candidate's score, by DeepLIFT with the rescale rule.

See Shrikumar, Greenside and Kundaje (2017), "Learning Important Features Through Propagating
Activation Differences". It agrees with integrated gradients on a linear model and on one layer,
takes one pass, and its parts add up exactly. Each candidate is compared with its list's average
candidate, so the parts sum to its score less that of the average, which is one constant a list.
"""

import numpy as np

from pickrank.data.columns import Indices
from pickrank.model.manifest import Manifest
from pickrank.model.scoring import Scored
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES
from pickrank.nn.frozen_heads import FrozenHeads, Singles
from pickrank.signals import SIGNALS
from pickrank.signals.signal import FIELD
from pickrank.system.pacing import paced

_BASE, _TEXT, _VECTOR = "base", "text", "vector"


class Contributions:
    """Sums the parts of a model's inputs into G named causes."""

    def __init__(self, manifest: Manifest, heads: FrozenHeads) -> None:
        content = _TEXT if manifest.encoder else _VECTOR
        taken = {_BASE, _TEXT, _VECTOR, *(signal.name for signal in SIGNALS)}

        def shown(cause: str | None) -> str | None:
            if cause and cause.startswith(FIELD) and cause.removeprefix(FIELD) not in taken:
                return cause.removeprefix(FIELD)
            return content if cause == _TEXT else cause

        columns = (shown(cause) for signal in manifest.signals for cause in signal.causes)
        of_inputs = [_BASE, *columns, content]
        self.names = list(dict.fromkeys(filter(None, [_BASE, content, *of_inputs])))
        # (2 + F, G) from the base's logit, the signals and the item's vector to their causes.
        self._cause_of = np.array(
            [[own == name for name in self.names] for own in of_inputs], np.float32
        )
        self._heads = heads

    def of(self, scored: Scored) -> Singles:
        """Returns the distinct candidates' (D, G) contributions."""
        list_of, inputs = scored.distinct.list_of, scored.inputs
        terms = scored.terms[0][list_of] + scored.terms[1][scored.distinct.item_of]
        average, average_terms = _list_means(inputs, list_of), _list_means(terms, list_of)
        parts = np.empty((len(inputs), inputs.shape[1] + 1), np.float32)
        for start in paced(range(0, len(inputs), MICRO_BATCH_CANDIDATES)):
            some = slice(start, start + MICRO_BATCH_CANDIDATES)
            by_inputs, by_terms = self._heads.mean_slopes(
                (inputs[some], terms[some]), (average[some], average_terms[some])
            )
            parts[some, :-1] = by_inputs * (inputs[some] - average[some])
            parts[some, -1] = np.vecdot(by_terms, terms[some] - average_terms[some])
        # What the floor adds to a rare item is the base's doing.
        parts[:, 0] += scored.scores - scored.outputs
        return parts @ self._cause_of


def _list_means(rows: Singles, list_of: Indices) -> Singles:
    """Returns, for each of (D, k) rows, the mean of its list's rows."""
    counts = np.bincount(list_of)
    sums = np.add.reduceat(rows, counts.cumsum() - counts, dtype=np.float64)
    return np.asarray((sums / counts[:, None])[list_of], np.float32)
