"""What every step of reading shares: the user's flags, the model's knowledge, and the problems."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.feature_cleaning import KnownFeatures
from pickrank.errors import InputError
from pickrank.ingest.column_names import Renamer
from pickrank.ingest.options import Purpose, Reading
from pickrank.ingest.problems import Problems
from pickrank.settings import Limits
from pickrank.system.storage import Location

# A place is one number: the index of its origin, times this, plus the line's number.
LINES = 2**40


@dataclass
class Job:
    """One command's reading. `known`, `dim` and at first `catalogue` may be a model's."""

    reading: Reading
    rename: Renamer
    problems: Problems
    limits: Limits
    purpose: Purpose
    known: KnownFeatures
    dim: int | None
    catalogue: Catalogue | None
    # The columns that `--feature` names, and those of them that some file had.
    features: list[str]
    found_features: set[str] = field(default_factory=set)
    # Such as "picks.csv line", and the folder of each.
    origins: list[str] = field(default_factory=list)
    folders: dict[int, Location] = field(default_factory=dict)
    # Where `dim` comes from, if it is known.
    dim_source: str = "the model takes"

    def places(self, origin: str, numbers: ArrayLike) -> Indices:
        if origin not in self.origins[-1:]:
            self.origins.append(origin)
        return np.asarray((len(self.origins) - 1) * LINES + np.asarray(numbers, np.int64))

    def where(self, place: int) -> str:
        """Returns a place as a message names it, such as "picks.csv line 7"."""
        origin, number = divmod(int(place), LINES)
        return f"{self.origins[origin]} {number}"

    def note(self, kind: str, places: ArrayLike) -> None:
        """Counts a problem for each of those places."""
        self.problems.note_many(kind, np.size(places), map(self.where, np.asarray(places)))

    def broken(self, place: int, problem: object, record: Any) -> None:
        self.problems.broken(InputError(f"{self.where(place)}: {problem}"), record)
