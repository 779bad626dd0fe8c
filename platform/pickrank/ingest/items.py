"""A catalogue's file, which has one item in each row, or else Metarank's events."""

import re
from itertools import chain

import numpy as np
import polars as pl

from pickrank.data.catalogue import Catalogue
from pickrank.data.packing import has_no_content
from pickrank.errors import InputError, quote
from pickrank.ingest.column_names import CATEGORY_NAMES
from pickrank.ingest.descriptions import described
from pickrank.ingest.draft import Spool, column_of, with_fault
from pickrank.ingest.files.sheets import sheets_of
from pickrank.ingest.formats.clicks import report_faults
from pickrank.ingest.formats.item_events import (
    EVENT_TYPES,
    ITEM_EVENT_ROLES,
    ITEM_EVENTS,
    ItemEvents,
    of_kinds,
)
from pickrank.ingest.item_columns import PARTS
from pickrank.ingest.job import Job
from pickrank.ingest.options import Data
from pickrank.ingest.problems import EXAMPLES, LayoutError
from pickrank.ingest.shards import contents_of
from pickrank.ingest.sheet import Sheet
from pickrank.ingest.values.ids import with_ids
from pickrank.ingest.values.typed import Types, as_objects

_PART = "catalogue"
# A catalogue may share its log's column names.
_SHARED_NAMES = {"candidate": "text"} | {f"candidate_{name}": name for name in ("id", *PARTS)}
_LIKE_AN_ID = re.compile(r".*(id|handle|sku|code|key|slug)")


class CatalogueFile:
    """The items of `--catalogue`."""

    def __init__(self, data: Data, job: Job) -> None:
        self._job, self._rename = job, job.rename.for_items()
        # If its ids are a column of categories, the error for data that has none.
        self.unless_labels: LayoutError | None = None
        rows, events, delimiter = Spool(), ItemEvents(job, self._rename, _PART), ""
        for sheet in filter(len, chain.from_iterable(sheets_of(data, job, self._rename))):
            delimiter = delimiter or sheet.delimiter
            if "event" in sheet and len(of_kinds(sheet, *EVENT_TYPES)):
                job.problems.fields.note_rows(_PART, len(sheet), sheet.columns, ITEM_EVENT_ROLES)
                events.add(of_kinds(sheet[np.flatnonzero(report_faults(sheet, job))], *ITEM_EVENTS))
            elif sheet.columns:
                rows.add(self._items(sheet))
            else:
                report_faults(sheet, job)
        items = with_ids(rows.whole(), "id", is_text=bool(delimiter))
        parts = [
            catalogue_of(self._each_once(items), job, delimiter),
            latest(events.versions(), job),
        ]
        if not (found := list(filter(None, parts))):
            cure = "give each a `text`, or name the column with --column text=NAME"
            raise InputError(f"the catalogue holds no items that anything describes; {cure}")
        self.catalogue = Catalogue.joined(found) if found[1:] else found[0]

    def _items(self, sheet: Sheet) -> pl.DataFrame:
        ours = {name: _SHARED_NAMES.get(name, name) for name in sheet.columns}
        fields = sheet.renamed(ours)
        id_name = self._id_column(fields)
        ids = fields.texts(id_name).replace("", None)
        sheet.refuse(ids.is_null(), "id is missing; fill it, or name its column with --column")
        columns, roles = described(fields.without([id_name]), self._job, self._rename)
        roles[id_name] = "id"
        used = {name: roles[own] for name, own in ours.items() if own in roles}
        self._job.problems.fields.note_rows(_PART, len(sheet), sheet.columns, used)
        items = pl.DataFrame(columns | {"id": ids, "place": sheet.places})
        return items.filter(report_faults(sheet, self._job))

    def _id_column(self, fields: Sheet) -> str:
        """Returns `id`, or else the column of categories, since those are a labels file's items."""
        if "id" in fields:
            return "id"
        likely = next(filter(_LIKE_AN_ID.fullmatch, fields.columns), "")
        cure = f"--column id={fields.theirs.get(likely, 'NAME')}"
        error = LayoutError(
            f"{self._job.where(fields.places[0])}: a catalogue needs an `id`; name it with {cure}"
        )
        singular = (name for name in CATEGORY_NAMES if not name.endswith("s") or name == "class")
        for name in (self._rename.of_data("chosen"), *singular):
            if name in fields:
                self.unless_labels = error
                return name
        raise error

    def _each_once(self, items: pl.DataFrame) -> pl.DataFrame:
        """Keeps an id's first row. A shop's export repeats the id, with no title, for a variant."""
        if not len(items):
            return items
        items = (
            items.filter(pl.struct(pl.exclude("place")).is_first_distinct())
            if items["id"].is_duplicated().any()
            else items
        )
        is_later = ~pl.col("id").is_first_distinct()
        is_variant = is_later & ~pl.col("is_explicit") & pl.col("is_explicit").first().over("id")
        self._job.note("variant_row", items.filter(is_variant)["place"].to_numpy())
        why = "an earlier item has the id '{}'; keep one, or name the ids with --column id=NAME"
        return with_fault(items.filter(~is_variant), is_later, pl.format(why, "id"))


def latest(versions: pl.DataFrame, job: Job) -> Catalogue | None:
    """Returns the items of an event log as they are at its end."""
    return catalogue_of(versions.filter(pl.col("id").is_last_distinct()), job, "")


def catalogue_of(items: pl.DataFrame, job: Job, delimiter: str) -> Catalogue | None:
    """Returns the items that something describes. Their ids must be distinct."""
    if not len(items):
        return None
    dims = column_of(items, "embedding", pl.Binary).bin.size() // 4
    if dims.count():
        first = dims.drop_nulls()[0]
        why = "embedding: has {} numbers, but the first has {}; all vectors must have one length"
        items = with_fault(items, dims != first, pl.format(why, dims, pl.lit(first)))
    for item in items.filter(column_of(items, "fault").is_not_null()).iter_rows(named=True):
        job.broken(item.pop("place"), item.pop("fault"), item)
    items = items.filter(column_of(items, "fault").is_null())
    contents = contents_of(items, Types(job, delimiter, _PART, items))
    is_bare = has_no_content(contents)
    is_void = is_bare & ~contents.features.has_any
    first_void = items.filter(is_void).head(EXAMPLES).select("place", "id").rows()
    examples = (f"{job.where(place)} ({quote(id_)})" for place, id_ in first_void)
    job.problems.note_many("undescribed_item", int(is_void.sum()), examples)
    contents = contents.with_columns(texts=np.where(is_bare, "", contents.texts))
    return Catalogue(as_objects(items["id"]), contents)[np.flatnonzero(~is_void)] or None
