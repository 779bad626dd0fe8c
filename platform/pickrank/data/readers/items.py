"""A catalogue's file, which has one item in each row."""

from collections.abc import Iterable
from typing import Any

from pickrank.data.builder import DimCheck
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Content, Contents, content_of
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import CATEGORY_NAMES, Renamer
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.descriptions import describe, may_be_feature
from pickrank.data.readers.files import Row
from pickrank.data.readers.item_events import (
    EVENT_TYPES,
    ITEM_EVENT_ROLES,
    ITEM_EVENTS,
    ItemHistory,
    event_type,
)
from pickrank.errors import InputError, quote
from pickrank.schema.features import as_mapping
from pickrank.schema.fields import as_id
from pickrank.schema.parsing import Context, parse
from pickrank.schema.records import Item
from pickrank.settings import Limits

_PART = "catalogue"
# A catalogue may share its log's column names.
_SHARED_NAMES = {"candidate": "text"} | {
    f"candidate_{name}": name for name in ("id", "text", "image", "embedding")
}


class CatalogueBuilder:
    """Collects items, and checks that their ids are distinct and their vectors of one length."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._entries: dict[str, Content] = {}
        self._dims = DimCheck(None)

    def add(self, id_: str, described: Row) -> None:
        place, cells, folder = described
        item = parse(Item, cells, place, Context(self._limits, folder))
        self._dims.accept({"item": item.embedding} if item.embedding else {}, place)
        if self._entries.setdefault(id_, content_of(item)) != content_of(item):
            raise InputError(
                f"{place}: an earlier item has the id {quote(id_)}; keep one, or name another "
                "column with --column id=NAME"
            )

    def add_history(self, history: ItemHistory, problems: Problems) -> None:
        """Adds the items of an event log as they are at its end."""
        for id_, described in history.latest():
            try:
                self.add(id_, described)
            except InputError as error:
                problems.note("undescribed_item", str(error))

    def build(self) -> Catalogue | None:
        if not self._entries:
            return None
        return Catalogue(objects(self._entries), Contents.of(list(self._entries.values())))


def catalogue_of(
    rows: Iterable[Row], rename: Renamer, problems: Problems, limits: Limits
) -> Catalogue:
    """Reads a catalogue, whose rows are items or else Metarank's events."""
    builder = CatalogueBuilder(limits)
    history = ItemHistory(rename, problems, Dates(None), _PART)
    for row in rows:
        try:
            if event_type(row) in ITEM_EVENTS:
                problems.fields.note_row(_PART, row.cells, ITEM_EVENT_ROLES)
                history.add(row)
            elif event_type(row) in EVENT_TYPES:
                problems.fields.note_row(_PART, row.cells, {})
            else:
                _add_item(builder, row, rename, problems)
        except InputError as error:
            problems.broken(error, row.cells)
    builder.add_history(history, problems)
    if not (catalogue := builder.build()):
        cure = "give each a `text`, or name the column with --column text=NAME"
        raise InputError(f"the catalogue holds no items that anything describes; {cure}")
    return catalogue


def is_catalogue_feature(column: str) -> bool:
    is_name = column.endswith(("name", "title"))
    return column not in _SHARED_NAMES and not is_name and may_be_feature(column)


def _add_item(builder: CatalogueBuilder, row: Row, rename: Renamer, problems: Problems) -> None:
    fields = {_SHARED_NAMES.get(name, name): value for name, value in row.cells.items()}
    id_name = _id_column(fields, rename, row.place)
    id_ = as_id(fields.pop(id_name), row.place, "id")
    given = fields.pop("features", None)
    description = describe(fields, rename)
    item = description.whole
    if given is not None:
        item["features"] = description.features | as_mapping(given, row.place)
    roles = description.roles | {id_name: "id", "features": "features"}
    used = {
        name: roles[ours] for name in row.cells if (ours := _SHARED_NAMES.get(name, name)) in roles
    }
    problems.fields.note_row(_PART, row.cells, used)
    if item:
        builder.add(id_, row._replace(cells=item))
    else:
        problems.note("undescribed_item", f"{row.place} ({quote(id_)})")


def _id_column(fields: dict[str, Any], rename: Renamer, place: str) -> str:
    """Returns `id`, or else the column of categories, since those are a labels file's items."""
    for name in ("id", rename.of_data("chosen"), *CATEGORY_NAMES):
        if name in fields:
            return name
    raise LayoutError(f"{place}: a catalogue needs an `id`; name it with --column id=NAME")
