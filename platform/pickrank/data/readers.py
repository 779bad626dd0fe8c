"""Reading data of any format into shards of `Lists`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from pickrank.data.builder import ListsBuilder
from pickrank.data.catalogue import Catalogue
from pickrank.data.corpus import Corpus
from pickrank.data.encoders import EncoderPin
from pickrank.data.formats.assembly import Assembler
from pickrank.data.formats.columns import Renamer
from pickrank.data.formats.files import RowReader
from pickrank.data.formats.items import catalogue_of
from pickrank.data.formats.options import Data, Reading
from pickrank.data.lists import Lists
from pickrank.data.prepared import gather, is_prepared, load_prepared
from pickrank.data.problems import Problems
from pickrank.data.records import Record, parse
from pickrank.errors import InputError, quote, suggest
from pickrank.settings import Limits
from pickrank.storage import Location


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
    ) -> None:
        self._reading = reading = reading or {}
        for name in reading.keys() - Reading.__annotations__.keys():
            raise TypeError(f"unknown argument {name!r}; {suggest(name, Reading.__annotations__)}")
        self._dim = dim
        self.problems = problems or Problems("skip" if reading.get("skip_bad") else "stop")
        self._rename = Renamer(reading.get("columns"))
        self._rows = RowReader(self._rename, self.problems, Limits.from_environment())
        self.catalogue = catalogue
        if (items := reading.get("catalogue")) is not None:
            self.catalogue = catalogue_of(self._rows.rows(items), self._rename, self.problems)
            if dim and (length := self.catalogue.contents.dim) not in (0, dim):
                raise InputError(f"the catalogue's vectors have {length} numbers, not {dim}")

    def corpus(self, data: Data, spill: Location) -> Corpus:
        """All the data, checked. If it is large, it lies in `spill` while the job runs."""
        if prepared := _prepared(data):
            is_given = self._reading.get("catalogue") is not None
            catalogue = self.catalogue if is_given else prepared.catalogue or self.catalogue
            return replace(prepared, catalogue=catalogue)
        corpus = gather(self.shards(data), spill, self.catalogue)
        if not corpus.facts.lists:
            found = "; ".join(self.problems.lines())
            source = data if isinstance(data, str | PathLike) else "the data"
            source = data.name if isinstance(data, EncodedRecords) else source
            raise InputError(f"{source}: holds no records{found and ' of lists, but '}{found}")
        self.problems.warn()
        return corpus

    def shards(self, data: Data) -> Iterator[Lists]:
        if prepared := _prepared(data):
            yield from prepared
        elif isinstance(data, EncodedRecords):
            yield from (replace(lists, encoder=data.encoder) for lists in self._read(data))
        else:
            yield from self._read(data)

    def _read(self, data: Data) -> Iterator[Lists]:
        clicks, items = self._reading.get("clicks"), self._reading.get("catalogue")
        rows = self._rows.rows(data, [other for other in (clicks, items) if other is not None])
        assembler = Assembler(self._reading, self._rename, self.problems)
        builder = ListsBuilder(self._rows.limits, self._dim, self.catalogue)
        for place, cells, folder in assembler.records(
            rows, None if clicks is None else self._rows.rows(clicks)
        ):
            if (query_id := cells.get("query_id")) is not None:
                place = f"{place} (query_id {quote(query_id)})"
            try:
                moment = assembler.dates.read(cells.get("timestamp"), place)
                builder.add(parse(Record, cells | {"timestamp": moment}, place, folder), place)
            except InputError as error:
                self.problems.broken(error, cells)
            if builder.is_full:
                yield builder.build()
        self._rename.check_all_used()
        if len(builder):
            yield builder.build()


def _prepared(data: Data) -> Corpus | None:
    if isinstance(data, str | PathLike) and is_prepared(folder := Location.of(data)):
        return load_prepared(folder)
    return None
