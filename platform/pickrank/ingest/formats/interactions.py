"""The `interactions` format has one row for each pick: who picked what, and when.

A user's rows of one time are one list. It has no candidates, so retrieval will give it some.
"""

import numpy as np
import polars as pl

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents
from pickrank.data.lists import RETRIEVED
from pickrank.errors import quote
from pickrank.ingest.column_names import normalize_name
from pickrank.ingest.draft import QUERY, Draft, Spool, column_of, with_fault
from pickrank.ingest.formats.item_events import EVENT_TYPES
from pickrank.ingest.formats.labels import is_labelled
from pickrank.ingest.formats.listed import Format, timestamps_in
from pickrank.ingest.item_columns import feature_columns
from pickrank.ingest.job import Job
from pickrank.ingest.options import PICK_ACTIONS
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Sheet
from pickrank.ingest.values.ids import with_ids
from pickrank.ingest.values.numbers import is_missing
from pickrank.ingest.values.typed import Types, as_objects
from pickrank.schema.fields import is_sequence

# Each column's usual names, without their underscores. The first that a file has counts.
_NAMES = {
    "group": "group userid user customerid customer visitorid sessionid",
    "chosen": "chosen itemid item productid product movieid articleid trackid stockcode sku",
    "timestamp": "timestamp time datetime date createdat eventtime orderdate invoicedate",
    "query": "query",
    "text": "text title itemname productname description name",
    "event": "event eventtype action",
    "value": "value quantity qty",
}
_NEEDED = "group", "chosen", "timestamp"
# An item has about one text, and a category has many.
_MOST_TEXTS_OF_ITEM, _FEWEST_OF_CATEGORY = 1.5, 3
_MORE_PICKS = "buy", "order", "transaction", "addtocart", "play", "rate"


def roles_in(sheet: Sheet, job: Job) -> dict[str, str]:
    """Returns what each column is read as."""
    by_key = {name.replace("_", ""): name for name in sheet.columns if name not in job.features}
    roles = {}
    for ours, names in _NAMES.items():
        theirs = next(filter(None, map(by_key.get, names.split())), None)
        if theirs and job.rename.theirs.get(ours) != "":
            roles[theirs] = ours
    return roles


def are_interactions(sheet: Sheet, job: Job) -> bool:
    """Whether a sheet that is no table of candidates has users, items and times."""
    rows = sheet.renamed(roles_in(sheet, job))
    if not all(name in rows for name in _NEEDED) or any(map(is_sequence, rows.nested("chosen"))):
        return False
    if not set(map(str, rows.cells("event"))).isdisjoint(EVENT_TYPES):
        return False
    if not is_labelled(sheet.columns, needs_category=True):
        return True
    if "text" not in rows and "chosen" not in sheet:
        return "query" in rows
    items, texts = (list(map(str, rows.cells(name))) for name in ("chosen", "text"))
    count, pairs = len(set(items)), len(set(zip(items, texts, strict=True)))
    # Where the rows all differ, one text for each item shows nothing.
    if "text" not in rows or pairs >= _FEWEST_OF_CATEGORY * count or pairs == len(items) > count:
        return False
    if pairs <= _MOST_TEXTS_OF_ITEM * count and len(items) >= _MOST_TEXTS_OF_ITEM * pairs:
        return True
    raise LayoutError(
        f"{job.where(sheet.places[0])}: each row could be a user's pick of an item, or a text with "
        "its category; add --format interactions or --format labels"
    )


class Interactions(Format):
    """It also collects the items, each with its commonest text."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__(job, name)
        self._rows, self._items = Spool(), pl.DataFrame()

    def add(self, sheet: Sheet) -> None:
        job, roles = self.job, roles_in(sheet, self.job)
        for name in (name for name in _NEEDED if name not in roles.values()):
            place = job.where(sheet.places[0])
            raise LayoutError(f"{place}: interactions need `{name}`; add --column {name}=NAME")
        job.problems.fields.note_rows(self.name, len(sheet), sheet.columns, roles)
        own = sheet.renamed(roles)
        texts = ("group", "chosen", "text", "event", "query")
        columns = {name: own.texts(name).replace("", None) for name in texts if name in own}
        columns |= feature_columns(sheet.renamed({n: n for n in job.features}), job, QUERY)
        if "value" in own:
            columns["value"] = own.untyped("value", str)
        columns |= {"timestamp": timestamps_in(own), "place": pl.Series(sheet.places)}
        self._rows.add(columns | sheet.fault_columns())

    def draft(self) -> Draft:
        rows = self._rows.whole().rename({"query": f"{QUERY}text"}, strict=False)
        rows = with_ids(rows, "group", "chosen", is_text=bool(self.delimiter))
        for name in ("chosen", "timestamp"):
            rows = with_fault(rows, pl.col(name).is_null(), pl.lit(f"{name} is missing; fill it"))
        rows = self._with_values(rows)
        is_broken = column_of(rows, "fault").is_not_null()
        for row in rows.filter(is_broken).iter_rows(named=True):
            self.job.broken(row.pop("place"), row.pop("fault"), row.get("raw") or row)
        rows = rows.filter(~is_broken).drop("fault", "raw", strict=False)
        self._items = self._described(rows)
        rows = self._without(rows, pl.col("group").is_null(), "no_user")
        rows = self._without(rows, column_of(rows, "value", pl.Float64) <= 0, "no_value")
        if "event" in rows:
            rows = self._without(rows, ~self._is_pick(rows["event"]), "other_event")

        keys = [name for name in ("group", "timestamp", f"{QUERY}text") if name in rows]
        described = (name for name in rows.columns if name.startswith(QUERY) and name not in keys)
        lists = rows.group_by(keys, maintain_order=True).agg(
            pl.col("place", *described).first(), pl.col("chosen").unique(maintain_order=True)
        )
        # The picks, and then one candidate for all the other items; see `whole_catalogue.py`.
        ids = lists.select(id=pl.concat_list("chosen", pl.lit("")).explode())
        length = pl.col("chosen").list.len().cast(pl.Int64) + 1
        lists = lists.with_columns(
            length=length, start=length.cum_sum() - length, is_whole=RETRIEVED
        )
        return Draft(lists, ids.with_columns(text=pl.lit("")))

    @property
    def item_ids(self) -> list[str]:
        return self._items["chosen"].to_list()

    def catalogue(self, known: Catalogue | None) -> Catalogue | None:
        """Returns the items that the `known` catalogue lacks. It may say more of the others."""
        items = self._items
        if known:
            items = items.filter(
                pl.Series([i not in known.row_of for i in self.item_ids], dtype=pl.Boolean)
            )
        texts = as_objects(items["text"].fill_null(""))
        return Catalogue(as_objects(items["chosen"]), Contents.from_columns(texts=texts)) or None

    def _with_values(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "value" not in rows:
            return rows
        cells = rows["value"]
        numbers = Types(self.job, self.delimiter, self.name, rows.select("value"))(cells)
        is_bad = pl.Series(np.isnan(numbers)) & ~is_missing(cells)
        rows = with_fault(rows, is_bad, pl.format("value: '{}' is not a number", "value"))
        return rows.with_columns(value=pl.Series(numbers).fill_nan(None))

    def _described(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns each item that someone picked with its commonest text. A return's is a remark."""
        rows = rows.filter((column_of(rows, "value", pl.Float64) > 0).fill_null(True))
        texts = rows.select("chosen", "place", column_of(rows, "text").str.strip_chars())
        counts = texts.group_by("chosen", "text").agg(pl.len(), pl.col("place").min())
        order = pl.col("text").is_not_null(), "len", "place"
        counts = counts.sort("chosen", *order, descending=[False, True, True, False])
        is_first = pl.col("chosen").is_first_distinct()
        others = counts.filter(~is_first & pl.col("text").is_not_null())
        self.job.note("other_description", others["place"].sort().to_numpy())
        return counts.filter(is_first)

    def _without(self, rows: pl.DataFrame, marks: pl.Expr | pl.Series, why: str) -> pl.DataFrame:
        is_left_out = rows.select(marks).to_series().fill_null(False)
        self.job.note(why, rows["place"].filter(is_left_out).to_numpy())
        return rows.filter(~is_left_out)

    def _is_pick(self, events: pl.Series) -> pl.Series:
        actions = self.job.reading.get("pick_actions") or (*PICK_ACTIONS, *_MORE_PICKS)
        names, wanted = events.unique().drop_nulls().sort(), set(map(normalize_name, actions))
        if not (picks := [name for name in names if normalize_name(name) in wanted]) and len(names):
            raise LayoutError(
                f"none of the events {quote(names.to_list(), 200)} is a pick; name those that are "
                "with --pick-action"
            )
        return events.is_in(picks)
