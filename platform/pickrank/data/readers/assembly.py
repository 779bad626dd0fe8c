"""From rows of any format to records. Each row's columns say which format it has."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from pickrank.data.problems import Problems
from pickrank.data.readers import table, triplets
from pickrank.data.readers.clicks import ClickJoin
from pickrank.data.readers.column_names import FORMATS, Renamer, format_of, unknown_format
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.events import EventLog
from pickrank.data.readers.files import Row
from pickrank.data.readers.options import PICK_ACTIONS, Reading
from pickrank.data.readers.spill import Groups
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.records import as_id


class Assembler:
    """Records pass straight through. Tables and events wait until the last row is read."""

    def __init__(self, reading: Reading, rename: Renamer, problems: Problems) -> None:
        self._format = (reading.get("format") or "").lower()
        if self._format and self._format not in FORMATS:
            cure = suggest(self._format, FORMATS)
            raise InputError(f"--format cannot be {quote(self._format)}; {cure}")
        self._last_format: str | None = None
        self._problems = problems
        self.dates = Dates(reading.get("dates"))
        self._tables: Groups[Row] = Groups()
        self._join = ClickJoin(problems)
        actions = reading.get("pick_actions") or PICK_ACTIONS
        self._events = EventLog(self._join, problems, rename, self.dates, actions)

    def records(self, rows: Iterable[Row], clicks: Iterable[Row] | None) -> Iterator[Row]:
        with closing(self._tables), closing(self._join):
            for record in self._unjoined(rows):
                if clicks is None:
                    yield record
                    continue
                try:
                    self._join.shown(record)
                except InputError as error:
                    self._problems.broken(error, record.cells)
            for row in clicks or ():
                self._add_click(row)
            yield from map(self._events.with_items, self._join.records())

    def _unjoined(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            try:
                record = self._add(row)
            except InputError as error:
                self._problems.broken(error, row.cells)
            else:
                yield from [record] if record else []
        for query_id in self._tables:
            members = self._tables[query_id]
            try:
                record = table.record_of_rows(query_id, members, self._problems)
            except InputError as error:
                self._problems.broken(error, [member.cells for member in members])
            else:
                yield record

    def _add(self, row: Row) -> Row | None:
        cells = row.cells
        # A row that lacks a column is better explained as a broken row of the format before it.
        self._last_format = self._format or format_of(tuple(cells)) or self._last_format
        match self._last_format:
            case "records":
                return row
            case "trl" if "completion" in cells and "chosen" not in cells:
                self._add_to_table(triplets.unpaired_row(row))
            case "trl":
                return triplets.trl_record(row, self._problems)
            case "triplets":
                return triplets.triplet_record(row, self._problems)
            case "table":
                self._add_to_table(row)
            case "metarank":
                self._events.add_metarank(row)
            case "ubi":
                self._events.add_ubi(row)
            case _:
                raise unknown_format(cells, row.place)
        return None

    def _add_to_table(self, row: Row) -> None:
        self.dates.observe(row.cells.get("timestamp"))
        self._tables.add(as_id(row.cells.get("query_id"), row.place, "query_id"), row)

    def _add_click(self, row: Row) -> None:
        cells = row.cells
        is_event = format_of(tuple(cells)) in ("metarank", "ubi")
        if not is_event and not {"query_id", "candidate_id"} <= cells.keys():
            raise InputError(
                f"{row.place}: clicks need the columns query_id and candidate_id; "
                "--column ours=theirs names yours"
            )
        try:
            if is_event:
                self._add(row)
            elif "chosen" not in cells or table.is_pick(row):
                self._join.clicked(row.place, cells["query_id"], cells["candidate_id"])
        except InputError as error:
            self._problems.broken(error, cells)
