"""Assembly turns rows of any format into records, which hold one list of candidates each."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from pickrank.data.problems import Problems
from pickrank.data.readers import table, triplets, trl
from pickrank.data.readers.clicks import ClickJoin
from pickrank.data.readers.column_names import FORMATS, Renamer, format_of, unknown_format
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.events import EventLog
from pickrank.data.readers.files import Row
from pickrank.data.readers.metarank import MetarankReader
from pickrank.data.readers.options import PICK_ACTIONS, Reading
from pickrank.data.readers.spill import Groups
from pickrank.data.readers.ubi import UbiReader
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.fields import as_id


class Assembler:
    """An assembler hands each row to the module of its format, and yields the records they make.

    A row that holds a whole list becomes a record at once. Tables and event logs spread a list
    over rows that may come in any order, so their records follow after the last row.
    """

    def __init__(self, reading: Reading, rename: Renamer, problems: Problems) -> None:
        self._forced_format = (reading.get("format") or "").lower()
        if self._forced_format and self._forced_format not in FORMATS:
            cure = suggest(self._forced_format, FORMATS)
            raise InputError(f"--format cannot be {quote(self._forced_format)}; {cure}")
        self._last_format: str | None = None
        self._problems = problems
        self.dates = Dates(reading.get("dates"))
        self._table_rows: Groups[Row] = Groups()
        self._join = ClickJoin(problems)

        pick_actions = reading.get("pick_actions") or PICK_ACTIONS
        log = EventLog(self._join, problems, self.dates, pick_actions)
        self._metarank = MetarankReader(log, rename, problems)
        self._event_formats: dict[str, Callable[[Row], None]] = {
            "metarank": self._metarank.add,
            "ubi": UbiReader(log).add,
        }

    def records(self, rows: Iterable[Row], clicks: Iterable[Row] | None) -> Iterator[Row]:
        """Yields the records in `rows`, joined to the rows of `--clicks` if there are any."""
        with closing(self._table_rows), closing(self._join):
            for record in self._records_before_join(rows):
                if clicks is None:
                    yield record
                    continue
                try:
                    self._join.add_impression(record)
                except InputError as error:
                    self._problems.broken(error, record.cells)
            for row in clicks or ():
                self._add_click(row)
            for record in self._join.records():
                yield self._metarank.with_item_content(record)

    def _records_before_join(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields the records of every format but the event logs, whose rows go into the join."""
        for row in rows:
            try:
                record = self._add(row)
            except InputError as error:
                self._problems.broken(error, row.cells)
                continue
            if record is not None:
                yield record
        for query_id in self._table_rows:
            list_rows = self._table_rows[query_id]
            try:
                record = table.record_of_rows(query_id, list_rows, self._problems)
            except InputError as error:
                self._problems.broken(error, [row.cells for row in list_rows])
                continue
            yield record

    def _add(self, row: Row) -> Row | None:
        """Returns the row's record, or None if the row is only part of a list and must wait."""
        match self._format_of(row):
            case "records":
                return row
            case "trl" if trl.is_unpaired(row):
                self._add_to_table(trl.as_table_row(row))
            case "trl":
                return trl.record_of_row(row, self._problems)
            case "triplets":
                return triplets.record_of_row(row, self._problems)
            case "table":
                self._add_to_table(row)
            case str(name) if name in self._event_formats:
                self._event_formats[name](row)
            case _:
                raise unknown_format(row.cells, row.place)
        return None

    def _format_of(self, row: Row) -> str | None:
        if self._forced_format:
            return self._forced_format
        # A row that lacks a column is better explained as a broken row of the format before it.
        self._last_format = format_of(tuple(row.cells)) or self._last_format
        return self._last_format

    def _add_to_table(self, row: Row) -> None:
        self.dates.observe(row.cells.get("timestamp"))
        query_id = as_id(row.cells.get("query_id"), row.place, "query_id")
        self._table_rows.add(query_id, row)

    def _add_click(self, row: Row) -> None:
        """Adds a row of `--clicks`, which is an event or a query id with a candidate id."""
        cells = row.cells
        is_event = format_of(tuple(cells)) in self._event_formats
        if not is_event and not {"query_id", "candidate_id"} <= cells.keys():
            raise InputError(
                f"{row.place}: clicks need the columns query_id and candidate_id; "
                "--column ours=theirs names yours"
            )
        try:
            if is_event:
                self._add(row)
            elif "chosen" not in cells or table.is_pick(row):
                self._join.add_click(row.place, cells["query_id"], cells["candidate_id"])
        except InputError as error:
            self._problems.broken(error, cells)
