"""Assembly turns rows of any format into records, which hold one list of candidates each."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from pickrank.data.catalogue import Catalogue
from pickrank.data.field_use import as_named
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers import labels, metarank, table, triplets, trl
from pickrank.data.readers.clicks import ClickJoin
from pickrank.data.readers.column_names import FORMATS, Renamer, format_of, unknown_format
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.events import EventLog
from pickrank.data.readers.files import Row
from pickrank.data.readers.item_events import ItemHistory
from pickrank.data.readers.named_features import KnownFeatures, NamedFeatures
from pickrank.data.readers.options import PICK_ACTIONS, Purpose, Reading
from pickrank.data.readers.ubi import UbiReader
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.fields import is_sequence
from pickrank.schema.records import Candidate, Item, NamedItem, Record
from pickrank.schema.unused import names_within

# How many rows may go by before one shows the format. JSON rows often leave out a blank field.
_ROWS_TO_RECOGNISE = 100
_RECORD_ROLES = as_named(*Record.model_fields)
_QUERY_ROLES = as_named(*Item.model_fields)
_CANDIDATE_ROLES = as_named(*Candidate.model_fields)
_PICK_ROLES = as_named(*NamedItem.model_fields)
_CLICK_ROLES = as_named("query_id", "candidate_id", "chosen")


class Assembler:
    """An assembler hands each row to the module of its format, and yields the records they make.

    A row that holds a whole list becomes a record at once. Tables and event logs spread a list
    over rows that may come in any order, so their records follow after the last row.
    """

    def __init__(
        self,
        reading: Reading,
        rename: Renamer,
        features: NamedFeatures,
        problems: Problems,
        catalogue: Catalogue | None,
        purpose: Purpose,
        known: KnownFeatures,
    ) -> None:
        self._forced_format = (reading.get("format") or "").lower()
        if self._forced_format and self._forced_format not in FORMATS:
            cure = suggest(self._forced_format, FORMATS)
            raise InputError(f"--format cannot be {quote(self._forced_format)}; {cure}")
        self._last_format: str | None = None
        self._rename = rename
        self._features = features
        self._problems = problems
        self._catalogue = catalogue
        self._purpose = purpose
        self._known = known
        self.dates = Dates(reading.get("dates"))
        self.items = ItemHistory(rename, problems, self.dates, metarank.PART)
        self.has_events = False

        self._table = table.TableReader(rename, features, problems, self.dates)
        self._labels = labels.LabelsReader(
            features.roles, problems, is_forced=bool(self._forced_format)
        )
        self._join = ClickJoin(problems)
        pick_actions = reading.get("pick_actions") or PICK_ACTIONS
        log = EventLog(self._join, problems, self.dates, pick_actions)
        users = ItemHistory(rename, problems, self.dates, metarank.PART, of="user")
        self._metarank = metarank.MetarankReader(log, self.items, users, rename, problems)
        self._ubi = UbiReader(log, problems)
        self._event_formats: dict[str, Callable[[Row], None]] = {
            "metarank": self._metarank.add,
            "ubi": self._ubi.add,
        }

    def records(self, rows: Iterable[Row], clicks: Iterable[Row] | None) -> Iterator[Row]:
        """Yields the records in `rows`, joined to the rows of `--clicks` if there are any."""
        with closing(self._table), closing(self._ubi), closing(self._join):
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
            self._ubi.finish()
            known_ids = self._catalogue.row_of if self._catalogue else {}
            for record in self._join.records():
                yield (
                    self._metarank.with_item_content(record, known_ids)
                    if self.has_events
                    else record
                )

    def _records_before_join(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields the records of every format but the event logs, whose rows go into the join."""
        for row, format_name in self._with_formats(rows):
            try:
                record = self._add(row, format_name)
                if record is not None and self._features.names:
                    record = self._features.added_to_query(record, row)
            except InputError as error:
                self._problems.broken(error, row.cells)
                continue
            if record is not None:
                yield record
        self._labels.finish()
        yield from self._table.records()

    def _with_formats(self, rows: Iterable[Row]) -> Iterator[tuple[Row, str]]:
        """Gives each row with its format. If the first rows fit none, that is one error for all."""
        waiting: list[Row] = []
        for row in rows:
            waiting.append(row)
            if format_name := self._format_of(row):
                yield from ((each, format_name) for each in waiting)
                waiting.clear()
            elif len(waiting) == _ROWS_TO_RECOGNISE:
                break
        if waiting:
            raise unknown_format(
                [self._rename.of_data(n) for n in waiting[0].cells], waiting[0].place
            )

    def _format_of(self, row: Row) -> str | None:
        if self._forced_format:
            return self._forced_format
        # A row that lacks a column is better explained as a broken row of the format before it.
        self._last_format = format_of(tuple(row.cells)) or self._last_format
        if (
            self._last_format is None
            and self._features.names
            and "query_id" in row.cells
            and "query" not in row.cells
        ):
            self._last_format = "table"  # Its candidates have only features.
        if self._last_format is None and labels.is_labelled(row.cells, self._purpose != "rank"):
            is_record = "query" in row.cells and is_sequence(row.cells.get("chosen"))
            self._last_format = "records" if is_record and self._catalogue else "labels"
        may_be_mixed = self._last_format == "records" and self._catalogue
        if (first := self._labels.first_row) and self._last_format != "labels" and not may_be_mixed:
            raise LayoutError(
                f"{first.place}: has no candidates, unlike {row.place}; mend it, or give each "
                "format as a DATA of its own"
            )
        return self._last_format

    def _add(self, row: Row, format_name: str) -> Row | None:
        """Returns the row's record, or None if the row is only part of a list and must wait."""
        match format_name:
            case "records":
                row = self._known.gathered(row)
                self._problems.fields.note_row(format_name, row.cells, _RECORD_ROLES)
                self._note_items(format_name, row, "candidates")
                self._problems.fields.note(
                    format_name, names_within(row.cells.get("history")), _PICK_ROLES, "history[]."
                )
                return row if row.cells.get("candidates") is not None else self._of_catalogue(row)
            case "labels":
                self._note_items(format_name, row, candidates=None)
                return self._labels.record_of_row(row)
            case "trl" if trl.is_unpaired(row):
                self._table.add(trl.as_table_row(row, self._problems))
            case "trl":
                return trl.record_of_row(row, self._rename, self._problems)
            case "triplets":
                return triplets.record_of_row(row, self._problems)
            case "table":
                self._problems.fields.note_row(format_name, row.cells, table.ROLES)
                self._note_items(format_name, row, "candidate")
                self._table.add(row)
            case _:
                self.has_events = True
                self._event_formats[format_name](row)
        return None

    def _note_items(self, part: str, row: Row, candidates: str | None) -> None:
        """Notes the fields within the query and the column `candidates`, if they hold objects."""
        note = self._problems.fields.note
        if isinstance(value := row.cells.get("query"), dict):
            note(part, names_within(value), _QUERY_ROLES, "query.")
        if candidates and isinstance(value := row.cells.get(candidates), dict):
            note(part, names_within(value), _CANDIDATE_ROLES, f"{candidates}.")
        elif candidates == "candidates":
            note(part, names_within(value), _CANDIDATE_ROLES, f"{candidates}[].")

    def _of_catalogue(self, row: Row) -> Row:
        """Checks a record without candidates. Unlike a row of labels, it can add no item."""
        if not self._catalogue:
            cure = "give them, or add --catalogue to rank all its items"
            raise InputError(f"{row.place}: has no `candidates`; {cure}")
        picks = labels.categories_in(row.cells.get("chosen"), row.place)
        for pick in picks:
            if pick not in self._catalogue.row_of and self._purpose == "learn":
                raise InputError(
                    f"{row.place}: the pick {quote(pick)} is not in the catalogue; add it there, "
                    "or add --format labels if the picks are categories"
                )
        return row._replace(cells=row.cells | {"chosen": picks})

    def _add_click(self, row: Row) -> None:
        """Adds a row of `--clicks`, which is an event or a query id with a candidate id."""
        cells = row.cells
        format_name = format_of(tuple(cells))
        try:
            if format_name in self._event_formats:
                self._add(row, str(format_name))
                return
            if not {"query_id", "candidate_id"} <= cells.keys():
                raise LayoutError(
                    f"{row.place}: clicks need the columns query_id and candidate_id; "
                    "--column ours=theirs names yours"
                )
            self._problems.fields.note_row("clicks", cells, _CLICK_ROLES)
            if "chosen" not in cells or table.is_pick(row):
                self._join.add_click(row.place, cells["query_id"], cells["candidate_id"])
        except InputError as error:
            self._problems.broken(error, cells)
