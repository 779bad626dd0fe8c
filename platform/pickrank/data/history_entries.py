"""A list's history as it is stored: JSON, with one entry for each earlier pick, oldest first.

An entry is `[id, content hash]`, of which either may be null. If the user gave the item's content,
a third part holds its `text`, `embedding` and `features`.
"""

import base64
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from pickrank.data.contents import Contents, content_of
from pickrank.schema.records import ServedRecord, ShownList

# How many of a user's newest picks count.
HISTORY_LENGTH = 200

Entry = list[Any]


def entry_json(id_: str | None, content_hash: int | None) -> str:
    return to_json([id_, content_hash]).decode()


def history_json(entries: Iterable[str]) -> str:
    """Joins entries that are each JSON already."""
    return f"[{','.join(entries)}]"


def entries_in(history: str | None) -> list[Entry]:
    return list(from_json(history)) if history else []


def history_of(record: ShownList) -> str | None:
    """Returns the history that a record or a request gives, or None if it gives none."""
    if isinstance(record, ServedRecord):
        return record.served_history
    if record.history is None:
        return None
    entries: list[Entry] = []
    for item in record.history[-HISTORY_LENGTH:]:
        if item.is_bare and item.features is None:
            entries.append([item.id, None])
            continue
        embedding = item.embedding and base64.b64encode(item.embedding).decode()
        content = {"text": item.text, "embedding": embedding, "features": item.features}
        entries.append([item.id, int(Contents.of([content_of(item)]).keys()[0]), content])
    return to_json(entries).decode()
