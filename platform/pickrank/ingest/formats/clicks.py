"""Clicks, which are joined to the lists that were shown by their query id.

Events may come in any order and may be repeated, as they are in real logs.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from pickrank.errors import quote
from pickrank.ingest.column_names import normalize_name
from pickrank.ingest.draft import QUERY, Draft, Spool, column_of, with_fault
from pickrank.ingest.field_use import as_named
from pickrank.ingest.formats.table import picks_in
from pickrank.ingest.job import Job
from pickrank.ingest.options import PICK_ACTIONS
from pickrank.ingest.problems import EXAMPLES, LayoutError
from pickrank.ingest.sheet import Sheet
from pickrank.ingest.values.ids import with_ids

_ROLES = as_named("query_id", "candidate_id", "chosen")


class Clicks:
    """The clicks of one source, from its event logs and from `--clicks`."""

    def __init__(self, job: Job) -> None:
        self._job, self._clicks, self._is_text = job, Spool(), False
        self._clicks.add(
            pl.DataFrame(schema={"query_id": pl.String, "id": pl.String, "place": pl.Int64})
        )
        actions: Collection[str] = job.reading.get("pick_actions") or PICK_ACTIONS
        self._pick_actions = set(map(normalize_name, actions))

    def is_pick(self, action: object) -> bool:
        return normalize_name(str(action)) in self._pick_actions

    def add_table(self, sheet: Sheet) -> None:
        if not {"query_id", "candidate_id"} <= sheet.columns.keys():
            raise LayoutError(
                f"{self._job.where(sheet.places[0])}: clicks need the columns query_id and "
                "candidate_id; --column ours=theirs names yours"
            )
        self._job.problems.fields.note_rows("clicks", len(sheet), sheet.columns, _ROLES)
        self._is_text |= bool(sheet.delimiter)
        is_pick = picks_in(sheet, "chosen").fill_null(False) if "chosen" in sheet else True
        self._add(sheet, pl.lit(is_pick))

    def add_actions(self, sheet: Sheet) -> None:
        """Takes an `action` beside the two ids. One that is no pick is counted and left out."""
        actions = sheet.cells("action")
        is_pick = np.array(list(map(self.is_pick, actions)), bool)
        others = np.flatnonzero(~is_pick).tolist()
        examples = (f"{self._job.where(sheet.places[n])} ({quote(actions[n])})" for n in others)
        self._job.problems.note_many("not_a_pick", len(others), examples)
        self._add(sheet, pl.lit(pl.Series(is_pick)))

    def _add(self, sheet: Sheet, is_pick: pl.Expr) -> None:
        ids = {
            "query_id": sheet.texts("query_id").replace("", None),
            "id": sheet.texts("candidate_id"),
        }
        clicks = pl.DataFrame(ids | {"place": sheet.places})
        is_sound = pl.Series(report_faults(sheet, self._job))
        clicks = clicks.filter(is_pick & is_sound)
        is_unjoined = pl.col("query_id").is_null() | pl.col("id").is_null()
        self._job.note("unjoined", clicks.filter(is_unjoined)["place"].to_numpy())
        self._clicks.add(clicks.filter(~is_unjoined))

    def joined(self, drafts: list[Draft]) -> list[Draft]:
        """Returns the drafts with each list once, and with the clicks."""
        clicks = with_ids(self._clicks.whole(), "query_id", "id", is_text=self._is_text)
        ids = pl.concat(
            [pl.Series([], dtype=pl.String), *(column_of(d.lists, "query_id") for d in drafts)]
        )
        unknown = clicks.filter(~pl.col("query_id").is_in(ids.implode()))
        first = unknown.head(EXAMPLES).select("place", "query_id").rows()
        examples = (f"{self._job.where(place)} (list {quote(id_)})" for place, id_ in first)
        self._job.problems.note_many("unknown_list", len(unknown), examples)
        return [
            replace(d, lists=self._each_once(d), clicks=clicks) if len(d.lists) else d
            for d in drafts
        ]

    def _each_once(self, draft: Draft) -> pl.DataFrame:
        """Drops the lists that repeat an earlier one. Two that differ may not share an id."""
        lists = draft.lists.with_columns(column_of(draft.lists, "query_id"))
        lists = with_fault(
            lists, pl.col("query_id").is_null(), pl.lit("query_id is missing; fill it")
        )
        shared = lists.filter(pl.col("query_id").is_duplicated() & pl.col("query_id").is_not_null())
        if not len(shared):
            return lists
        shown = (
            draft.candidates_of(shared).select(pl.exclude("place", "raw")).hash_rows().to_numpy()
        )
        lengths = shared["length"].to_numpy()
        starts = lengths.cumsum() - lengths
        positions = (1 + np.arange(len(shown)) - starts.repeat(lengths)).astype(np.uint64)
        queries = [name for name in shared.columns if name.startswith(QUERY)]
        keys = shared.select(*queries, shown=np.add.reduceat(shown * positions, starts)).hash_rows()
        shared = shared.with_columns(key=keys)
        is_mixed = pl.col("key").n_unique().over("query_id") > 1
        mixed, later = (
            shared.filter(is_mixed),
            shared.filter(~pl.col("query_id").is_first_distinct()),
        )
        self._job.note(
            "repeated_event",
            later.filter(~pl.col("query_id").is_in(mixed["query_id"].implode()))[
                "place"
            ].to_numpy(),
        )
        lists = lists.filter(~pl.col("start").is_in(later["start"].implode()))
        why = pl.lit("another list has the same id; give each list its own")
        return with_fault(lists, pl.col("query_id").is_in(mixed["query_id"].implode()), why)


def report_faults(sheet: Sheet, job: Job) -> np.ndarray:
    """Reports the rows that cannot be read, where they are no lists. Marks the others."""
    is_sound = np.ones(len(sheet), bool)
    is_sound[list(sheet.faults)] = False
    for row, record in sheet.broken_rows():
        job.broken(sheet.places[row], sheet.faults[row], record)
    return is_sound


def in_order_of_time(draft: Draft, seconds: pl.Series) -> Draft:
    """Sorts an event log's lists by time and then by id, so that the log's order cannot matter."""
    if not seconds.count():
        return draft
    return replace(
        draft, lists=draft.lists.sort(seconds.fill_null(0), "query_id", maintain_order=True)
    )
