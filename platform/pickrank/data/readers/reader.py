"""Reading data of any format into shards of `Lists`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from pickrank.data.builder import ListsBuilder
from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset
from pickrank.data.holding import hold_shards
from pickrank.data.lists import Lists
from pickrank.data.prepared import is_prepared, load_prepared
from pickrank.data.problems import Problems
from pickrank.data.readers.assembly import Assembler
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.files import Row, RowReader
from pickrank.data.readers.items import catalogue_of
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.sources import merged, sources_of
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.parsing import Context, parse
from pickrank.schema.records import Record, ServedRecord
from pickrank.settings import Limits
from pickrank.system.storage import Location

_HERE = Location(".")


@dataclass(frozen=True)
class EncodedRecords:
    """Records whose vectors are known to come from one encoder."""

    records: Iterable[dict[str, Any]]
    encoder: EncoderPin | None
    name: str

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.records)


class Reader:
    """Reads one job's data. `dim` and `catalogue` are a model's, if the data is for one."""

    def __init__(
        self,
        reading: Reading | None = None,
        dim: int | None = None,
        catalogue: Catalogue | None = None,
        problems: Problems | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._reading = reading = reading or {}
        for name in reading.keys() - Reading.__annotations__.keys():
            raise TypeError(f"unknown argument {name!r}; {suggest(name, Reading.__annotations__)}")
        self._dim = dim
        self.problems = problems or Problems("skip" if reading.get("skip_bad") else "stop")
        self._rename = Renamer(reading.get("columns"))
        self.limits = limits or Limits.from_environment()
        self._rows = RowReader(self._rename, self.problems, self.limits)
        self.catalogue = catalogue
        if (items := reading.get("catalogue")) is not None:
            rows = self._rows.rows(items)
            self.catalogue = catalogue_of(rows, self._rename, self.problems, self.limits)
            if dim and (length := self.catalogue.contents.dim) not in (0, dim):
                raise InputError(f"the catalogue's vectors have {length} numbers, not {dim}")

    def dataset(self, data: Data, spill: Location) -> Dataset:
        """Reads and checks all the data. If it is large, it lies in `spill` while the job runs."""
        sources = sources_of(data)
        catalogue = self._catalogue_for(sources)
        if len(sources) == 1 and (prepared := _prepared(sources[0])):
            return replace(prepared, catalogue=catalogue)
        dataset = hold_shards(
            self._shards(sources, catalogue, may_be_empty=False), spill, catalogue
        )
        self.problems.warn()
        return dataset

    def shards(self, data: Data) -> Iterator[Lists]:
        """Reads the data once through, and keeps none of it."""
        sources = sources_of(data)
        return self._shards(sources, self._catalogue_for(sources), may_be_empty=True)

    def _catalogue_for(self, sources: list[Data]) -> Catalogue | None:
        """Returns the one that was named, else those of prepared data, else the model's.

        Among several DATA, a prepared folder is usually a model's first data, and the model has
        newer items. So those count too, and last.
        """
        if self._reading.get("catalogue") is not None:
            return self.catalogue
        found = [each.catalogue for each in map(_prepared, sources) if each and each.catalogue]
        ours = self.catalogue
        if found and len(sources) > 1 and ours and ours.encoder == found[0].encoder:
            found.append(ours)
        return Catalogue.joined(found) if len(found) > 1 else next(iter(found), self.catalogue)

    def _shards(
        self, sources: list[Data], catalogue: Catalogue | None, may_be_empty: bool
    ) -> Iterator[Lists]:
        files = [s for s in sources if not isinstance(s, EncodedRecords) and not _prepared(s)]
        # Each is read by itself, with its own format and dates, unless all share a table of clicks.
        shares_clicks = self._reading.get("clicks") is not None

        def shards_of(source: Data) -> Iterable[Lists]:
            if isinstance(source, EncodedRecords):
                return self._read_encoded(source, catalogue)
            together = files if shares_clicks else [source]
            return _prepared(source) or self._read(together, catalogue)

        def each_source() -> Iterator[Lists]:
            for source in sources:
                if shares_clicks and any(source is later for later in files[1:]):
                    continue
                is_empty = True
                for lists in shards_of(source):
                    is_empty = False
                    yield lists
                if is_empty and not may_be_empty:
                    self._rename.check_all_used()
                    raise self._empty(source)
            if files:
                self._rename.check_all_used()

        return merged(each_source()) if len(sources) > 1 else each_source()

    def _read(self, files: list[Data], catalogue: Catalogue | None) -> Iterator[Lists]:
        clicks, items = self._reading.get("clicks"), self._reading.get("catalogue")
        others = [other for other in (clicks, items) if other is not None]
        rows = (row for data in files for row in self._rows.rows(data, others))
        assembler = Assembler(self._reading, self._rename, self.problems)
        records = assembler.records(rows, None if clicks is None else self._rows.rows(clicks))
        return self._built(records, Record, assembler.dates, catalogue)

    def _read_encoded(self, data: EncodedRecords, catalogue: Catalogue | None) -> Iterator[Lists]:
        """Reads records that pickrank wrote itself, so the flags for users' files do not apply."""
        rows = (Row(f"{data.name} record {n}", cells, _HERE) for n, cells in enumerate(data, 1))
        for lists in self._built(rows, ServedRecord, Dates(None), catalogue):
            yield replace(lists, encoder=data.encoder)

    def _built(
        self, records: Iterable[Row], kind: type[Record], dates: Dates, catalogue: Catalogue | None
    ) -> Iterator[Lists]:
        builder = ListsBuilder(self.limits, self._dim, catalogue)
        for place, cells, folder in records:
            if (query_id := cells.get("query_id")) is not None:
                place = f"{place} (query_id {quote(query_id)})"
            try:
                moment = dates.read(cells.get("timestamp"), place)
                context = Context(self.limits, folder)
                builder.add(parse(kind, cells | {"timestamp": moment}, place, context), place)
            except InputError as error:
                self.problems.broken(error, cells)
            if builder.is_full:
                yield builder.build()
        if len(builder):
            yield builder.build()

    def _empty(self, data: Data) -> InputError:
        found = "; ".join(self.problems.lines())
        source = data if isinstance(data, str | PathLike) else "the data"
        source = data.name if isinstance(data, EncodedRecords) else source
        return InputError(f"{source}: holds no records{found and ' of lists, but '}{found}")


def _prepared(data: Data) -> Dataset | None:
    if isinstance(data, str | PathLike) and is_prepared(folder := Location.of(data)):
        return load_prepared(folder)
    return None
