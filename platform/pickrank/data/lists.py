"""`Lists`: the one form in memory of what was logged or requested."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.columns import (
    FLOAT32,
    FLOAT64,
    TEXT,
    Column,
    Indices,
    compacted,
    declared_on,
    members_of,
)
from pickrank.data.contents import Contents
from pickrank.data.hashing import Hashes, id_hashes, mix
from pickrank.data.item_lists import HISTORIES, UNSHOWN
from pickrank.data.typed_features import FEATURES, Features
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES
from pickrank.schema.parsing import at
from pickrank.schema.records import ShownList
from pickrank.system.cached import cached_property

# A list without candidates gets every item of the catalogue, or those that retrieval finds.
WHOLE, RETRIEVED = 1, 2


class Outcome(IntEnum):
    """What came of showing a list."""

    # Some candidate was preferred to another, so the list teaches something.
    PICKED = 0
    NO_PICK = 1
    # Every candidate was picked, or all got the same grade above 0.
    TIE = 2
    # It is a request, or an impression of which nothing was reported.
    NOT_KNOWN = 3


def _seconds(record: ShownList) -> float | None:
    return record.timestamp.timestamp() if record.timestamp else None


@dataclass(frozen=True)
class Lists:
    """L lists with C candidates in all, packed end to end in the order shown.

    Each distinct query and item is held once, and the lists point to it. A column of the level
    "list" is (L,), and one of the level "candidate" is (C,). Some contents may have no vector yet,
    so whatever computes with vectors takes `EmbeddedLists`.
    """

    # Which file and line each list came from, for messages.
    places = Column("list", TEXT, default="")
    query_ids = Column("list", TEXT, "query_id")
    groups = Column("list", TEXT, "group", is_logged=True)
    # In seconds since 1970.
    timestamps = Column("list", FLOAT64, "timestamp", read=_seconds)
    # The shown candidates' share of the base's probability. It is below 1 if `top_n` cut others.
    shown_shares = Column("list", FLOAT32, "shown_share", default=1, is_logged=True)
    # Where the candidates were left out: `WHOLE` or `RETRIEVED`. They are in no order shown.
    whole_catalogue = Column("list", FLOAT32, read=lambda r: r.is_whole_catalogue, default=0)
    # A request's `Wishes`, as JSON.
    wishes = Column("list", TEXT)
    # What the user had picked before.
    histories = Column("list", HISTORIES, "served_history", lambda r: r.history, is_logged=True)
    # The features of the candidates that `top_n` cut, which the others were compared with.
    unshown_features = Column("list", UNSHOWN)
    # 1 for an impression of which nothing was reported in time. Its labels are NaN.
    silent = Column("list", FLOAT32, default=0)
    # 1 for a list that was labelled because a model was unsure of it. It is no sample of the
    # traffic, so it only trains.
    selected = Column("list", FLOAT32, default=0)
    # In training, which picks the list's signals may be made of; see `folds.py`.
    folds = Column("list", FLOAT32)
    # In training, the head that does not train on the list; see `ledger.py`.
    head_folds = Column("list", FLOAT32)
    # How many items in 20 are to look new, so that training learns to rank new items.
    hides_items = Column("list", FLOAT32, default=0)

    ids = Column("candidate", TEXT, "id", read=lambda record: record.ids, is_logged=True)
    labels = Column("candidate", FLOAT32, "label", read=lambda record: record.labels)
    base_scores = Column("candidate", FLOAT64, "base_score", is_logged=True)
    # The chance that the logging ranker showed the candidate first.
    propensities = Column("candidate", FLOAT64, "propensity", is_logged=True)
    # The mean log of its position from 1, over all the orders in which that ranker shows it.
    mean_log_positions = Column("candidate", FLOAT64, "mean_log_position", is_logged=True)
    # The candidate's own features. Its item may have more.
    features = Column("candidate", FEATURES, "features", is_logged=True)
    # A cross-encoder's logits, where that is the base ranker.
    pair_scores = Column("candidate", FLOAT64)
    # 1 for a candidate that cannot be a result: a pick that retrieval missed, or one that its
    # request rules out. It has no signals, and ranks last.
    withheld = Column("candidate", FLOAT32, default=0)
    # Log-odds that are added to the heads' own.
    boosts = Column("candidate", FLOAT32, default=0)

    queries: Contents
    items: Contents
    # (L,) each list's row in `queries`, and (C,) each candidate's row in `items`.
    query_of: Indices
    item_of: Indices
    # (L,) each list's number of candidates.
    lengths: Indices
    # The values of the columns above, by name. One that is left out gets its default.
    columns: Mapping[str, Any]
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None

    def __post_init__(self) -> None:
        if len(self.columns) < len(LIST_COLUMNS):
            count = {"list": len(self.lengths), "candidate": len(self.item_of)}
            left_out = (column for column in LIST_COLUMNS if column.name not in self.columns)
            defaults = {column.name: column.defaults(count[column.level]) for column in left_out}
            object.__setattr__(self, "columns", {**self.columns, **defaults})
        self.__dict__.update(self.columns)

    @classmethod
    def of(cls, lists: "Lists", **changes: Any) -> Self:
        """Returns the same lists as this class, with some fields changed."""
        same = {name: getattr(lists, name) for name in cls.__dataclass_fields__}
        return cls(**same | changes)._with_hashes_of(lists)

    @classmethod
    def joined(cls, parts: Sequence["Lists"]) -> Self:
        if len(parts) == 1:
            return cls.of(parts[0])
        queries, query_rows = Contents.merged([part.queries for part in parts])
        items, item_rows = Contents.merged([part.items for part in parts])
        query_of = [rows[part.query_of] for rows, part in zip(query_rows, parts, strict=True)]
        item_of = [rows[part.item_of] for rows, part in zip(item_rows, parts, strict=True)]
        columns = {}
        for column in LIST_COLUMNS:
            columns[column.name] = column.kind.joined([part.columns[column.name] for part in parts])
        return cls(
            queries=queries,
            items=items,
            query_of=np.concatenate(query_of),
            item_of=np.concatenate(item_of),
            lengths=np.concatenate([part.lengths for part in parts]),
            columns=columns,
            encoder=next((part.encoder for part in parts if part.encoder), None),
        )

    def __getstate__(self) -> dict[str, Any]:
        """Of what is derived, a copy keeps only the hashes, which are slow to compute."""
        kept = {*self.__dataclass_fields__, *self.columns, "id_hashes"}
        return {name: value for name, value in self.__dict__.items() if name in kept}

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def dim(self) -> int:
        """The length of the vectors, or 0 if there are none."""
        return self.queries.dim or self.items.dim

    @cached_property
    def starts(self) -> Indices:
        """(L,) where each list's candidates begin."""
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @cached_property
    def list_of(self) -> Indices:
        """(C,) each candidate's list."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def positions(self) -> Indices:
        """(C,) where each candidate was shown, from 0."""
        return np.arange(len(self.list_of)) - self.starts[self.list_of]

    @cached_property
    def outcomes(self) -> Indices:
        """(L,) each list's `Outcome`."""
        lowest = np.minimum.reduceat(self.labels, self.starts)
        highest = np.maximum.reduceat(self.labels, self.starts)
        return np.select(
            [highest > lowest, highest == 0, highest > 0],
            [Outcome.PICKED, Outcome.NO_PICK, Outcome.TIE],
            Outcome.NOT_KNOWN,
        )

    @property
    def offers_choice(self) -> NDArray[np.bool_]:
        """(L,) whether the list prefers some candidate to another, and so teaches something."""
        return np.asarray(self.outcomes == Outcome.PICKED)

    @cached_property
    def is_no_pick(self) -> NDArray[np.bool_]:
        """(L,) whether the list offered different candidates, and none was picked.

        Had the only candidate of a list been picked, that would be a tie, which is not counted. So
        counting such a list when it is not picked would make no-picks look too common.
        """
        is_no_pick = self.outcomes == Outcome.NO_PICK
        if is_no_pick.any():  # Prepared data of format 1 has a tie as equal, unpicked items.
            keys = mix(self.item_of, self.features.hashes())
            differs = keys != keys[self.starts][self.list_of]
            is_no_pick &= np.logical_or.reduceat(differs, self.starts) | self.has_own_ids
        return np.asarray(is_no_pick & (self.lengths > 1))

    @cached_property
    def picked(self) -> NDArray[np.bool_]:
        """(C,) whether a candidate was picked. With grades, that is having its list's best."""
        highest = np.maximum.reduceat(self.labels, self.starts)
        return np.asarray((self.labels > 0) & (self.labels == highest[self.list_of]))

    @cached_property
    def id_hashes(self) -> Hashes:
        """(C,) a hash of each candidate's id."""
        return id_hashes(self.ids.tolist())

    @cached_property
    def content_keys(self) -> Hashes:
        """(C,) a hash of each candidate's content."""
        return self.items.keys()[self.item_of]

    @cached_property
    def has_own_ids(self) -> NDArray[np.bool_]:
        """(L,) whether the candidates' ids are more than their positions, "0", "1" and so on."""
        if "0" not in self.ids[self.starts].tolist():
            return np.ones(len(self), bool)
        position_hashes = id_hashes(map(str, range(self.lengths.max())))
        is_own_id = self.id_hashes != position_hashes[self.positions]
        return np.asarray(np.logical_or.reduceat(is_own_id, self.starts) | self.is_whole_catalogue)

    @cached_property
    def query_features(self) -> Features:
        """The features of each list's query."""
        return self.queries.features[self.query_of]

    @cached_property
    def candidate_features(self) -> Features:
        """Each candidate's features: its item's, with its own added."""
        return self.items.features[self.item_of].overlaid(self.features)

    @property
    def has_history(self) -> NDArray[np.bool_]:
        """(L,) whether the user is known to have picked something before."""
        return np.asarray(self.histories.sizes > 0)

    @property
    def has_query(self) -> NDArray[np.bool_]:
        """(L,) whether the query has some content or some feature."""
        return np.asarray(~self.queries.is_empty | self.queries.features.has_any)[self.query_of]

    @property
    def is_whole_catalogue(self) -> NDArray[np.bool_]:
        """(L,) whether the list came without candidates, and so is of the whole catalogue."""
        return np.asarray(self.whole_catalogue > 0)

    @property
    def is_newcomer(self) -> NDArray[np.bool_]:
        """(L,) whether a list is retrieved with neither a history nor a query."""
        if not self.is_retrieved.any():
            return self.is_retrieved
        has_query = ~self.queries.is_empty[self.query_of]
        has_query |= np.logical_or.reduceat(self.boosts != 0, self.starts)
        return self.is_retrieved & ~self.has_history & ~has_query

    @property
    def is_retrieved(self) -> NDArray[np.bool_]:
        return np.asarray(self.whole_catalogue == RETRIEVED)

    @property
    def has_offered(self) -> NDArray[np.bool_]:
        """(L,) whether some candidate is not withheld."""
        return np.asarray(np.logical_or.reduceat(self.withheld == 0, self.starts))

    @property
    def offered_members(self) -> Indices:
        """The candidates that are not withheld, and the first of each list that has none such."""
        is_kept = self.withheld == 0
        is_kept[self.starts[~self.has_offered]] = True
        return np.flatnonzero(is_kept)

    def offered(self) -> Self:
        return self.with_only(self.offered_members) if self.withheld.any() else self

    def with_only(self, members: Indices) -> Self:
        """Returns the lists with those candidates, which must be in order and leave each one."""
        lengths = np.bincount(self.list_of[members], minlength=len(self))
        return self.of(self, lengths=lengths).reordered(members)

    @property
    def identifies_list(self) -> NDArray[np.bool_]:
        """(C,) whether a candidate counts towards its list's identity.

        Of the whole catalogue only the picks do, so that a list keeps its split as that grows.
        """
        return np.asarray(~self.is_whole_catalogue[self.list_of] | (self.labels > 0))

    @property
    def has_propensities(self) -> NDArray[np.bool_]:
        """(L,) whether the ranker that showed the list logged its chances."""
        return ~np.isnan(self.propensities[self.starts])

    def __getitem__(self, rows: Indices) -> Self:
        """Returns those lists, with only the contents that they use."""
        return self._selected(rows, members_of(self.starts[rows], self.lengths[rows]))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return self if keep.all() else self[np.flatnonzero(keep)]

    def with_choice(self) -> Self:
        return self.where(self.offers_choice)

    def with_silence_as_no_pick(self) -> Self:
        """Returns the lists as they are if clients report every pick."""
        is_unpicked = (self.silent == 1)[self.list_of] & np.isnan(self.labels)
        return self.with_columns(labels=np.where(is_unpicked, np.float32(0), self.labels))

    def reordered(self, order: Indices) -> Self:
        """Returns the lists with their candidates in that (C,) order, each within its own list."""
        return self._selected(np.arange(len(self)), order)

    def with_columns(self, **values: Any) -> Self:
        return self.of(self, columns={**self.columns, **values})

    def text_pairs(self) -> list[tuple[str, str]]:
        """Returns each candidate's text after its query's."""
        queries = self.queries.texts[self.query_of[self.list_of]]
        return list(zip(queries, self.items.texts[self.item_of], strict=True))

    def places_among_lowest(self, scores: NDArray[np.float32]) -> Indices:
        """Ranks, from 0, the candidates that have their list's lowest label. The others get −1."""
        is_lowest = self.labels == np.minimum.reduceat(self.labels, self.starts)[self.list_of]
        places = np.empty(len(scores), np.int64)
        places[np.lexsort((-scores, ~is_lowest, self.list_of))] = self.positions
        return np.where(is_lowest, places, -1)

    def require(self, column: Column[Any], why: str) -> None:
        """Raises an InputError for the first list, query or candidate that lacks the column."""
        if column.level == "content":
            self.refuse_contents(
                lambda side: column.kind.is_missing(side.columns[column.name]), why
            )
            return
        is_missing = column.kind.is_missing(self.columns[column.name])
        if column.level == "candidate":
            self._refuse_candidate(is_missing, why)
        elif is_missing.any():
            raise InputError(at(self.places[is_missing.argmax()], why))

    def refuse_contents(self, mark: Callable[[Contents], NDArray[np.bool_]], why: str) -> None:
        """Raises an InputError for the first query that `mark` marks, or else candidate."""
        is_marked = mark(self.queries)[self.query_of]
        if is_marked.any():
            raise InputError(at(self.places[is_marked.argmax()], f"query: {why}"))
        self._refuse_candidate(mark(self.items)[self.item_of], why)

    def content_hashes(self) -> Hashes:
        """Returns (L,) hashes of the query, and of the candidates and their labels in any order."""
        names = self.content_keys
        if self.is_retrieved.any():  # Their picks are only ids until they are written out.
            names = np.where(self.is_retrieved[self.list_of], self.id_hashes, names)
        candidates = mix(names, self.labels.astype(np.float64))
        candidates[~self.identifies_list] = 0
        return mix(self.queries.keys()[self.query_of], np.add.reduceat(candidates, self.starts))

    def hashes(self) -> Hashes:
        """Returns (L,) hashes of all that training sees of each list, whatever its format was."""
        scores = np.nan_to_num(self.base_scores, nan=np.inf)
        shown = mix(self.content_keys, self.positions, scores)
        # Left out where there are none, so that older runs keep their fingerprints.
        for features, rows in (
            (self.features, slice(None)),
            (self.items.features, self.item_of),
            (self.queries.features, self.query_of[self.list_of]),
        ):
            if features.columns:
                with_features = mix(shown, features.stable_hashes()[rows])
                shown = np.where(features.has_any[rows], with_features, shown)
        return mix(
            self.content_hashes(),
            np.add.reduceat(shown, self.starts),
            id_hashes(group or "" for group in self.groups),
            np.nan_to_num(self.timestamps, nan=np.inf),
        )

    def _selected(self, rows: Indices, members: Indices) -> Self:
        used_queries, query_of = compacted(self.query_of[rows], len(self.queries))
        used_items, item_of = compacted(self.item_of[members], len(self.items))
        kept = {"list": rows, "candidate": members}
        some = replace(
            self,
            queries=self.queries[used_queries],
            items=self.items[used_items],
            query_of=query_of,
            item_of=item_of,
            lengths=self.lengths[rows],
            columns={c.name: self.columns[c.name][kept[c.level]] for c in LIST_COLUMNS},
        )
        if "id_hashes" in self.__dict__:
            some.__dict__["id_hashes"] = self.id_hashes[members]
        return some

    def _with_hashes_of(self, other: "Lists") -> Self:
        if "id_hashes" in other.__dict__ and self.ids is other.ids:
            self.__dict__["id_hashes"] = other.id_hashes
        return self

    def _refuse_candidate(self, is_marked: NDArray[np.bool_], why: str) -> None:
        if is_marked.any():
            first = is_marked.argmax()
            place = self.places[self.list_of[first]]
            raise InputError(at(place, f"candidates[{self.positions[first]}]: {why}"))


LIST_COLUMNS = declared_on(Lists)
AnyLists = TypeVar("AnyLists", bound=Lists)


class EmbeddedLists(Lists):
    """Lists in which every query and every item has a vector."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.queries.is_embedded and self.items.is_embedded):
            raise ValueError("these lists have not been embedded")

    @cached_property
    def cosines(self) -> Tensor:
        """(C,) the cosine between each candidate's vector and its query's."""
        queries, items = self.queries.matrix(), self.items.matrix()
        query_of, cosines = self.query_of[self.list_of], np.empty(len(self.item_of), np.float32)
        # A few at a time, since (C, d) at once could take gigabytes.
        for start in range(0, len(cosines), MICRO_BATCH_CANDIDATES):
            some = slice(start, start + MICRO_BATCH_CANDIDATES)
            own = queries if len(queries) == 1 else queries.take(query_of[some], axis=0)
            cosines[some] = np.vecdot(own, items.take(self.item_of[some], axis=0))
        return torch.from_numpy(cosines)
