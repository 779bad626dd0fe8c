"""Items that come as fields: a catalogue's rows, and Metarank's item events."""

import re
from collections.abc import Iterable
from typing import Any

from pickrank.data.builder import DimCheck
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Content, Contents, content_of
from pickrank.data.problems import Problems
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.files import Row
from pickrank.errors import InputError, quote
from pickrank.schema.fields import as_id
from pickrank.schema.parsing import Context, parse
from pickrank.schema.records import Item
from pickrank.settings import Limits

_PARTS = ("text", "image", "embedding")
_TITLES = ("name", "title")
# In a CSV file every cell is a string, but these are not text.
_NUMBER_OR_FLAG = re.compile(r"[-+\d.,\s]*|true|false", re.IGNORECASE)


def item_of_fields(fields: dict[str, Any], rename: Renamer) -> dict[str, Any]:
    """Returns an item's `text`, `image` or `embedding`, or else its string fields as a text."""
    names = {part: part if part in fields else None for part in _PARTS}
    names |= {part: name for part in _PARTS if (name := rename.field(part, fields))}
    if any(names.values()):
        return {part: fields[name] for part, name in names.items() if name}
    # An order of our own, so that the order of the columns cannot matter.
    values: list[Any] = []
    for name in sorted(fields, key=lambda name: (name not in _TITLES, name)):
        values += fields[name] if isinstance(fields[name], list) else [fields[name]]
    texts = [v for v in values if isinstance(v, str) and not _NUMBER_OR_FLAG.fullmatch(v)]
    return {"text": " ".join(texts)} if texts else {}


def catalogue_of(
    rows: Iterable[Row], rename: Renamer, problems: Problems, limits: Limits
) -> Catalogue:
    """Reads a catalogue, which has one item in each row."""
    entries: dict[str, Content] = {}
    dims = DimCheck(None)
    for place, cells, folder in rows:
        # A catalogue may share its log's column names.
        fields = {"text" if name == "candidate" else name: value for name, value in cells.items()}
        fields = {name.removeprefix("candidate_"): value for name, value in fields.items()}
        if "id" not in fields:
            raise InputError(f"{place}: a catalogue needs an `id`; name it with --column id=NAME")
        try:
            id_ = as_id(fields.pop("id"), place, "id")
            item = parse(Item, item_of_fields(fields, rename), place, Context(limits, folder))
            dims.accept({"item": item.embedding} if item.embedding else {}, place)
            if entries.setdefault(id_, content_of(item)) != content_of(item):
                raise InputError(f"{place}: an earlier item has the id {quote(id_)}; keep one")
        except InputError as error:
            problems.broken(error, cells)
    if not entries:
        raise InputError("the catalogue holds no items")
    return Catalogue(objects(entries), Contents.of(list(entries.values())))
