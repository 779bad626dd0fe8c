"""From a draft to shards of `Lists`. A list that breaks a rule is left out whole, and reported."""

import math
import pickle
from collections.abc import Callable, Iterator
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from pydantic_core import from_json

from pickrank.data import packing
from pickrank.data.columns import Indices, Marks, objects
from pickrank.data.contents import Contents
from pickrank.data.item_lists import HISTORIES, ItemLists
from pickrank.data.lists import Lists
from pickrank.data.packing import UNLISTED, catalogue_rows, check_dim, packed, unknown_id
from pickrank.errors import InputError, quote
from pickrank.ingest.draft import NUMBERS, QUERY, Draft, column_of
from pickrank.ingest.job import LINES, Job
from pickrank.ingest.unknown_items import UnknownItems
from pickrank.ingest.values.numbers import is_missing
from pickrank.ingest.values.times import NO_TIME
from pickrank.ingest.values.typed import Types, as_objects, factorised
from pickrank.schema.parsing import Context, parse
from pickrank.schema.records import NO_CONTENT, SOME_LABELS, History, pick_not_shown, repeated_id
from pickrank.system.progress import with_lines

# The least and the greatest value of a candidate's numbers, as `Candidate` has them.
_RANGES = {"propensity": (0, 1), "mean_log_position": (0, math.inf), "label": (0, 1e30)}


class _WithHistory(BaseModel):
    history: History


def shards_of(draft: Draft, types: Types, job: Job, unknown: UnknownItems) -> Iterator[Lists]:
    for lists in with_lines(_parts(draft), "Checked {:,} lists".format, len):
        if len(whole := _Part(draft, lists, types, job, unknown).as_lists()):
            yield from packing.in_shards(whole)


def _parts(draft: Draft) -> Iterator[pl.DataFrame]:
    """Cuts the lists into parts that each fit in memory, even if no item of theirs recurs."""
    of_list, of_candidate = (_bytes_per_row(frame) for frame in (draft.lists, draft.candidates))
    lengths = draft.lists["length"].to_numpy()
    by_bytes = (of_list + lengths * of_candidate) / (2 * packing.SHARD_BYTES)
    loads = np.maximum(
        np.maximum(by_bytes, lengths / packing.SHARD_CANDIDATES), 1 / packing.SHARD_LISTS
    )
    ends, count = loads.cumsum(), math.ceil(loads.sum() - 1e-6)
    cuts = [0, *ends.searchsorted(np.arange(1, count) * ends[-1] / count, "right"), len(ends)]
    return (draft.lists[a:b] for a, b in pairwise(cuts) if a < b)


def _bytes_per_row(frame: pl.DataFrame) -> float:
    some = frame.gather_every(1 + len(frame) // 1_000)
    sizes = (
        c.bin.size() if c.dtype == pl.Binary else c.str.len_bytes()
        for c in some
        if c.dtype in (pl.Binary, pl.String)
    )
    return 8 * frame.width + sum(float(each.sum()) for each in sizes) / len(some)


class _Part:
    """L lists of a draft with their C candidates, and why some cannot be read."""

    def __init__(
        self, draft: Draft, lists: pl.DataFrame, types: Types, job: Job, unknown: UnknownItems
    ) -> None:
        self._job, self._types, self._unknown, self._clicks = job, types, unknown, draft.clicks
        self.lists, self.shown = lists, draft.candidates_of(lists)
        self.lengths = lists["length"].to_numpy(writable=True)
        self.starts = self.lengths.cumsum() - self.lengths
        self.list_of = np.arange(len(lists)).repeat(self.lengths)
        self.positions = np.arange(len(self.shown)) - self.starts[self.list_of]
        self.places = _places(lists, job)
        # Each list's first fault, and the kind of problem that it counts as.
        self.faults: dict[int, tuple[str, str]] = {}

    def as_lists(self) -> Lists:
        lists, shown = self.lists, self.shown
        if "fault" in shown:
            self._refuse_candidates(shown["fault"].is_not_null().to_numpy(), shown["fault"].item)
        if "fault" in lists:
            self._refuse(lists["fault"].is_not_null().to_numpy(), lists["fault"].item)
        self._refuse(self.lengths > self._job.limits.candidates, self._too_long)
        columns = {NUMBERS[name].name: self._numbers(name) for name in NUMBERS if name in shown}
        queries, items = contents_of(lists, self._types, QUERY), contents_of(shown, self._types)
        queries = queries.with_columns(
            texts=np.where(packing.has_no_content(queries), "", queries.texts)
        )
        given_ids = as_objects(shown["id"])
        ids = (
            pl.select(
                pl.coalesce(shown["id"], pl.Series(self.positions).cast(pl.String))
            ).to_series()
            if shown["id"].null_count()
            else shown["id"]
        )
        is_void = packing.has_no_content(items) & ~items.features.has_any
        is_void &= ~column_of(shown, "has_features", pl.Boolean).fill_null(False).to_numpy()
        self._refuse_candidates(is_void & shown["id"].is_null().to_numpy(), lambda _: NO_CONTENT)
        distinct, id_of = factorised(ids)
        self._refuse_repeats(distinct, id_of)
        columns |= self._outcomes(ids, columns.get(Lists.labels.name))
        columns |= self._of_lists() | {Lists.ids.name: given_ids}
        self._check_dims()

        is_unknown = np.zeros(len(shown), bool)
        if is_void.any():
            is_unknown = (
                is_void & (catalogue_rows(distinct, self._job.catalogue) == UNLISTED)[id_of]
            )
        if (
            self._job.purpose == "rank"
        ):  # Every list gets a reply for all its candidates, or an error.
            self._refuse_candidates(is_unknown, lambda at: unknown_id(ids[at], self._job.catalogue))
        is_kept = self._report()
        whole = packed(queries, items, self.lengths, columns, self._job.catalogue)
        whole = whole.with_columns(ids=distinct[id_of])
        if is_unknown.any():
            return self._unknown.without(whole.where(is_kept), is_unknown[is_kept[self.list_of]])
        self._unknown.candidates += int(self.lengths[is_kept].sum())
        return whole.where(is_kept)

    def _refuse(self, marks: Marks, why: Callable[[int], str], kind: str = "broken_record") -> None:
        for row in np.flatnonzero(marks).tolist():
            if row not in self.faults:
                self.faults[row] = f"{self.places[row]}: {why(row)}", kind

    def _refuse_candidates(self, marks: Marks, why: Callable[[int], str]) -> None:
        for member in np.flatnonzero(marks).tolist():
            if (row := int(self.list_of[member])) in self.faults:
                continue
            place = f"{self.places[row]}: candidates[{self.positions[member]}]"
            if "place" in self.shown:
                place = self._job.where(self.shown["place"][member])
            self.faults[row] = f"{place}: {why(member)}", "broken_record"

    def _too_long(self, row: int) -> str:
        return _cause(lambda: self._job.limits.check("candidates", self.lengths[row], "candidates"))

    def _numbers(self, name: str) -> np.ndarray:
        cells, (least, most) = self.shown[name], _RANGES.get(name, (-math.inf, math.inf))
        numbers = self._types(cells)
        is_bad = ~(np.isfinite(numbers) & (numbers >= least) & (numbers <= most))
        if len(blank := np.flatnonzero(np.isnan(numbers))):
            is_bad[blank] = ~is_missing(cells[blank]).to_numpy()
        bounds = f" from {least} to {most}" if most == 1 else " of 0 or more" if least == 0 else ""
        self._refuse_candidates(
            is_bad, lambda at: f"{name}: {quote(cells[at])} is not a finite number{bounds}"
        )
        return np.where(is_bad, np.nan, numbers)

    def _refuse_repeats(self, distinct: np.ndarray, id_of: Indices) -> None:
        keys = np.sort(self.list_of * len(distinct) + id_of)
        repeated = dict(
            map(divmod, keys[1:][keys[1:] == keys[:-1]].tolist(), repeat(len(distinct)))
        )
        marks = np.isin(np.arange(len(self.lists)), list(repeated))
        self._refuse(marks, lambda row: repeated_id(distinct[repeated[row]]), "duplicate_id")

    def _outcomes(self, ids: pl.Series, grades: np.ndarray | None) -> dict[str, np.ndarray]:
        """Returns the labels, by the rules of `Record.labels`, and which lists are silent."""
        lists, job = self.lists, self._job
        picked = (
            column_of(self.shown, "picked", pl.Boolean).fill_null(False).to_numpy(writable=True)
        )
        is_answered = column_of(lists, "is_answered", pl.Boolean).fill_null(False).to_numpy()
        is_silent = column_of(lists, "is_silent", pl.Boolean).fill_null(False).to_numpy()
        if "chosen" in lists:
            is_answered = lists["chosen"].is_not_null().to_numpy()
            chosen = (
                lists.select(list=pl.int_range(pl.len()), id="chosen").explode("id").drop_nulls()
            )
            chosen = self._with_members(chosen, ids)
            picked[chosen["member"].drop_nulls().to_numpy()] = True
            lost = dict(chosen.filter(pl.col("member").is_null()).select("list", "id").rows())
            marks = np.isin(np.arange(len(lists)), list(lost))
            self._refuse(
                marks,
                lambda row: pick_not_shown(lost[row], ids[int(self.starts[row])]),
                "pick_not_shown",
            )
        if self._clicks is not None:
            rows = lists.select("query_id", list=pl.int_range(pl.len()))
            clicks = self._with_members(
                self._clicks.join(rows, "query_id", maintain_order="left"), ids
            )
            stray, clicks = clicks.filter(pl.col("member").is_null()), clicks.drop_nulls("member")
            examples = (
                f"{job.where(p)} (item {quote(i)})"
                for p, i in stray.select("place", "id").iter_rows()
            )
            job.problems.note_many("pick_not_shown", len(stray), examples)
            job.note(
                "repeated_event",
                clicks.filter(~pl.col("member").is_first_distinct())["place"].to_numpy(),
            )
            picked[clicks["member"].to_numpy()] = True
            is_answered = is_answered | np.logical_or.reduceat(picked, self.starts)
            is_silent = ~is_answered
        labels = np.where(is_answered[self.list_of], picked, np.nan)
        if grades is not None:
            counts = np.add.reduceat(~np.isnan(grades), self.starts, dtype=np.int64)
            self._refuse((counts > 0) & (counts < self.lengths), lambda _: SOME_LABELS)
            least, most = (each.reduceat(grades, self.starts) for each in (np.minimum, np.maximum))
            has_pick = np.logical_or.reduceat(picked, self.starts)
            count = (counts == self.lengths) & ((most > least) | ~has_pick)
            labels = np.where(count[self.list_of], grades, labels)
            lower = np.flatnonzero(
                picked & count[self.list_of] & (grades < most[self.list_of])
            ).tolist()
            examples = (f"{self.places[self.list_of[at]]} (item {quote(ids[at])})" for at in lower)
            job.problems.note_many("overridden_pick", len(lower), examples)
        return {"labels": labels.astype(np.float32), "silent": is_silent.astype(np.float32)}

    def _with_members(self, picks: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
        """Adds to each `list` and `id` where that candidate stands, or null if it is not shown."""
        shown = pl.DataFrame({"list": self.list_of, "id": ids}).with_row_index("member")
        return picks.join(shown, ["list", "id"], "left", maintain_order="left")

    def _of_lists(self) -> dict[str, Any]:
        lists = self.lists
        columns: dict[str, Any] = {"places": self.places}
        columns |= {f"{n}s": as_objects(lists[n]) for n in ("query_id", "group") if n in lists}
        if "selected" in lists:
            columns["selected"] = lists["selected"].fill_null(False).to_numpy().astype(np.float32)
        if "wishes" in lists:
            columns["wishes"] = as_objects(lists["wishes"])
        if "is_whole" in lists:
            columns["whole_catalogue"] = lists["is_whole"].cast(pl.Float32).to_numpy(writable=True)
        if "timestamp" in lists:
            cells = lists["timestamp"]
            columns["timestamps"] = times = np.array(self._types(cells))
            is_bad = np.isnan(times)
            is_bad[is_bad] = ~is_missing(cells.filter(is_bad)).to_numpy()
            self._refuse(is_bad, lambda row: NO_TIME.format(quote(cells[row])))
        if "history" in lists:
            columns["histories"] = self._histories(lists["history"])
        return columns

    def _histories(self, cells: pl.Series) -> ItemLists:
        limits, histories = self._job.limits, list[Any]()
        for row, cell in enumerate(cells):
            histories.append(cell and from_json(cell))
            given = histories[row]
            is_plain = (
                type(given) is list
                and len(given) <= limits.history
                and set(map(type, given)) <= {str}
            )
            try:
                if not (given is None or is_plain):
                    context = Context(limits, self._job.folders[self.lists["place"][row] // LINES])
                    histories[row] = parse(_WithHistory, {"history": given}, "", context).history
            except InputError as error:
                histories[row] = None
                self.faults.setdefault(row, (f"{self.places[row]}: {error}", "broken_record"))
        return HISTORIES.array(histories)

    def _check_dims(self) -> None:
        """Refuses the vectors that differ in length from the model's, or else from the first."""
        job, sides = self._job, [(self.lists, f"{QUERY}embedding"), (self.shown, "embedding")]
        cells = [column_of(frame, name, pl.Binary) for frame, name in sides]
        dims = [(each.bin.size().fill_null(0) // 4).to_numpy() for each in cells]
        if not (dims[0].any() or dims[1].any()):
            return
        if not job.dim:
            of_lists = np.where(dims[0], dims[0], np.maximum.reduceat(dims[1], self.starts))
            of_lists[list(self.faults)] = 0
            first = int((of_lists > 0).argmax())
            job.dim, job.dim_source = (
                int(of_lists[first]),
                f"the first vector ({self.places[first]}) has",
            )

        def why(name: str, vector: bytes) -> str:
            return _cause(lambda: check_dim(name, vector, job.dim or 0, job.dim_source))

        self._refuse((dims[0] > 0) & (dims[0] != job.dim), lambda row: why("query", cells[0][row]))
        self._refuse_candidates(
            (dims[1] > 0) & (dims[1] != job.dim), lambda at: why("", cells[1][at])
        )

    def _report(self) -> Marks:
        """Reports the lists that cannot be read, and marks the others."""
        is_kept = np.ones(len(self.lists), bool)
        for row, (fault, kind) in sorted(self.faults.items()):
            is_kept[row] = False
            self._job.problems.broken(InputError(fault), lambda: self._as_record(row), kind)  # noqa: B023
        return is_kept

    def _as_record(self, row: int) -> Any:
        """Returns a list as it was written, for the file of skipped records."""
        own, shown = self.lists[row], self.shown.slice(self.starts[row], self.lengths[row])
        if "raw" in own and own["raw"][0]:
            return from_json(own["raw"][0])
        (record,), candidates = map(_as_written, (own, shown))
        return record | {"candidates": candidates}


def contents_of(frame: pl.DataFrame, types: Types, prefix: str = "") -> Contents:
    """Returns the queries or the items of a frame. One with no content has None throughout."""
    columns: dict[str, Any] = {"features": types.features(frame, prefix)}
    for column in (Contents.texts, Contents.embeddings):
        if (name := f"{prefix}{column.field}") in frame:
            columns[column.name] = as_objects(frame[name])
    if f"{prefix}image" in frame:
        distinct, row_of = factorised(frame[f"{prefix}image"])
        columns["images"] = objects(each and pickle.loads(each) for each in distinct)[row_of]
    return Contents.from_columns(**columns)


def _places(lists: pl.DataFrame, job: Job) -> np.ndarray:
    """Returns each list's place as a message names it, with its id."""
    ids, place = column_of(lists, "query_id"), pl.col("place")
    origins = pl.Series(job.origins)[lists["place"] // LINES]
    is_odd = ~ids.str.contains(r"^[^'\\\p{C}]{1,50}$")
    quoted = ("'" + ids + "'").scatter(
        is_odd.arg_true(), pl.Series(map(quote, ids.filter(is_odd)), dtype=pl.String)
    )
    named = (" (query_id " + quoted + ")").fill_null("")
    return (
        lists.select(pl.format("{} {}{}", origins, place % LINES, named))
        .to_series()
        .to_numpy(writable=True)
    )


def _as_written(frame: pl.DataFrame) -> list[dict[str, Any]]:
    own = {"place", "start", "length", "list", "fault", "is_answered", "is_whole", "is_silent"}
    rows = frame.select(
        n for n in frame.columns if n not in own and not n.endswith(("image", "has_features"))
    )
    return [
        from_json(row["raw"]) if row.get("raw") else {n: v for n, v in row.items() if v is not None}
        for row in rows.iter_rows(named=True)
    ]


def _cause(check: Callable[[], None]) -> str:
    """Returns the message of a check that is known to fail."""
    try:
        check()
    except InputError as error:
        return str(error)
    raise AssertionError("the check passed")
