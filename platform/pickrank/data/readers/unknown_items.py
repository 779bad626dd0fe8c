"""Candidates that are only an id which nothing describes, as a few are in any real log."""

from pickrank.data.builder import ListsBuilder
from pickrank.data.problems import Problems
from pickrank.errors import InputError, quote
from pickrank.schema.records import Record

_NAMED = 20
# If more of the candidates than this are unknown, the catalogue is probably the wrong one. An event
# log may lack more, since its items are described by separate events.
_TOLERATED_SHARE = 0.05
_TOLERATED_SHARE_OF_EVENTS = 0.5


class UnknownItems:
    """This leaves such candidates out of their lists, so that the rest of each still counts."""

    def __init__(self, builder: ListsBuilder, problems: Problems) -> None:
        self._builder = builder
        self._problems = problems
        self._ids: dict[str, None] = {}
        self._candidates = self._unknown = 0
        self._first_error: InputError | None = None

    def without_unknown(self, record: Record, place: str) -> Record | None:
        """Returns the record with only its known candidates, or None if no list is left of it."""
        self._candidates += len(record.candidates)
        if not (unknown := self._builder.unknown_ids(record)):
            return record
        self._unknown += len(unknown)
        self._ids.update(dict.fromkeys(unknown))
        if not self._first_error:
            self._first_error = self._builder.unknown_id_error(record, unknown[0], place)
        rest = record.without(set(unknown))
        # Without its pick, the list would say that nothing was picked.
        if not rest.candidates or (any(record.labels) and not any(rest.labels)):
            self._problems.note("lost_pick", place)
            return None
        return rest

    def finish(self, is_event_log: bool) -> None:
        """Counts and names the unknown items. If they are too many, they are an error."""
        if not self._first_error:
            return
        named = ", ".join(map(quote, list(self._ids)[:_NAMED]))
        others = f" and {len(self._ids) - _NAMED:,} more" if len(self._ids) > _NAMED else ""
        self._problems.note_many("unknown_item", self._unknown, [f"the ids {named}{others}"])
        tolerated_share = _TOLERATED_SHARE_OF_EVENTS if is_event_log else _TOLERATED_SHARE
        if self._unknown > tolerated_share * self._candidates:
            share = f"{self._unknown:,} of the {self._candidates:,} candidates are unknown"
            self._problems.broken(InputError(f"{self._first_error}; {share}"), list(self._ids))
