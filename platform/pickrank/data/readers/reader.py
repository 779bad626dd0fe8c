"""Reading data of any format into shards of `Lists`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from pickrank.data.builder import ListsBuilder
from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset
from pickrank.data.holding import dealt, hold_shards
from pickrank.data.lists import Lists
from pickrank.data.prepared import is_prepared, load_prepared
from pickrank.data.problems import Problems
from pickrank.data.readers.assembly import Assembler
from pickrank.data.readers.catalogues import Catalogues
from pickrank.data.readers.categories import Categories
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.dates import Dates
from pickrank.data.readers.files import Row, RowReader
from pickrank.data.readers.items import CatalogueBuilder, catalogue_of, is_catalogue_feature
from pickrank.data.readers.named_features import KnownFeatures, NamedFeatures
from pickrank.data.readers.options import Data, Purpose, Reading
from pickrank.data.readers.sources import merged, sources_of
from pickrank.data.readers.unknown_items import UnknownItems
from pickrank.data.whole_catalogue import whole_catalogue_within_limits, written_out_in_shards
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.parsing import Context, parse
from pickrank.schema.records import LoggedRecord, Record, ServedRecord
from pickrank.settings import Limits
from pickrank.system.progress import with_lines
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
    """Reads one job's data. `dim`, `catalogue` and `known` are a model's, if it is for one.

    Once the data has been read, `catalogue` also has the categories and the items that it brought.
    """

    def __init__(
        self,
        reading: Reading | None = None,
        dim: int | None = None,
        catalogue: Catalogue | None = None,
        problems: Problems | None = None,
        limits: Limits | None = None,
        purpose: Purpose = "learn",
        known: KnownFeatures | None = None,
    ) -> None:
        self._reading = reading = reading or {}
        for name in reading.keys() - Reading.__annotations__.keys():
            hint = suggest(name, Reading.__annotations__)
            raise TypeError(f"unknown argument {name!r}; if it is meant for reading data, {hint}")
        self._dim = dim
        self._purpose = purpose
        self._known = known or KnownFeatures()
        self.problems = problems or Problems("skip" if reading.get("skip_bad") else "stop")
        self._rename = Renamer(reading.get("columns"))
        self.problems.fields.theirs = self._rename.theirs
        self.limits = limits or Limits.from_environment()
        self._features = NamedFeatures(reading.get("features"))
        self.problems.fields.always_used = self._features.roles
        self._rows = RowReader(
            self._rename, self.problems, self.limits, self._features.names.__contains__
        )
        self._categories = Categories(self.problems, self.limits, purpose == "learn")
        named = None
        if (items := reading.get("catalogue")) is not None:
            rename = self._rename.for_items()
            rows = replace(self._rows, rename=rename, is_feature=is_catalogue_feature).rows(items)
            named = catalogue_of(rows, rename, self.problems, self.limits)
            if dim and (length := named.contents.dim) not in (0, dim):
                raise InputError(f"the catalogue's vectors have {length} numbers, not {dim}")
        self._catalogues = Catalogues(named, catalogue, purpose)
        self.catalogue = named.succeeding(catalogue) if named else catalogue

    def dataset(self, data: Data, spill: Location) -> Dataset:
        """Reads and checks all the data. If it is large, it lies in `spill` while the job runs."""
        sources = sources_of(data)
        prepared = _prepared(sources[0]) if len(sources) == 1 else None
        # Its lists of the whole catalogue are written out again if there is another catalogue.
        if prepared and not (prepared.info.has_whole_catalogue and self.catalogue):
            return replace(prepared, catalogue=self._catalogues.before_reading([prepared], False))
        dataset = hold_shards(self._shards(sources, may_be_empty=False), spill, None)
        if self._categories.first_place:
            # Vectors of several encoders cannot share a shard.
            may_mix = (
                self._purpose == "learn" and len({lists.encoder for lists in dataset} - {None}) < 2
            )
            short = dealt(dataset, spill / "dealt") if may_mix else dataset
            shards = (shard for lists in short for shard in self.written_out(lists))
            dataset = hold_shards(shards, spill / "whole", None)
            if not dataset.info.lists:
                raise self._empty(data)
        self.problems.warn()
        return replace(dataset, catalogue=self.catalogue)

    def shards(self, data: Data) -> Iterator[Lists]:
        """Reads the data once through, and keeps none of it.

        Lists of the whole catalogue come in short form, which `written_out` can undo afterwards.
        """
        return self._shards(sources_of(data), may_be_empty=True)

    def written_out(self, lists: Lists) -> Iterator[Lists]:
        """Gives the lists as shards, with the catalogue's items where candidates were left out."""
        if not (self.catalogue and lists.is_whole_catalogue.any()):
            return iter([lists])
        lists = self._categories.respelt(lists)
        if self._purpose != "rank":
            lists = self._categories.without_unknown(lists, self.catalogue.current)
        return written_out_in_shards(lists, self.catalogue, mixed=self._purpose == "learn")

    def _shards(self, sources: list[Data], may_be_empty: bool) -> Iterator[Lists]:
        prepared = list(filter(None, map(_prepared, sources)))
        self.catalogue = self._catalogues.before_reading(prepared, len(sources) > len(prepared))
        shards = self._each_source(sources, may_be_empty)
        for lists in merged(shards) if len(sources) > 1 else shards:
            self._categories.add(lists)
            yield lists
        has_labels = bool(prepared) or "labels" in self.problems.fields.rows
        self.catalogue = self._catalogues.after_reading(
            self.catalogue, self._categories, has_labels
        )
        if place := self._categories.first_place:
            if not self.catalogue and self._purpose == "learn":
                raise InputError(
                    f"{place}: no row has a category; name them with --column chosen=NAME"
                )
            whole_catalogue_within_limits(self.catalogue, self.limits, place)

    def _each_source(self, sources: list[Data], may_be_empty: bool) -> Iterator[Lists]:
        files = [s for s in sources if not isinstance(s, EncodedRecords) and not _prepared(s)]
        # Each is read by itself, with its own format and dates, unless all share a table of clicks.
        shares_clicks = self._reading.get("clicks") is not None
        for source in sources:
            if shares_clicks and any(source is later for later in files[1:]):
                continue
            is_empty = True
            for lists in self._stored(source) or self._read(files if shares_clicks else [source]):
                is_empty = False
                yield lists
            if is_empty and not may_be_empty:
                self._rename.check_all_used()
                raise self._empty(source)
        if files:
            self._rename.check_all_used()
            self._features.check_all_found()

    def _stored(self, source: Data) -> Iterable[Lists] | None:
        """Gives what pickrank wrote itself, to which the flags for users' files do not apply."""
        if isinstance(source, EncodedRecords):
            return self._read_encoded(source)
        if prepared := _prepared(source):
            self.problems.fields.rows["prepared"] += prepared.info.lists
        return prepared

    def _read(self, files: list[Data]) -> Iterator[Lists]:
        clicks, items = self._reading.get("clicks"), self._reading.get("catalogue")
        others = [other for other in (clicks, items) if other is not None]
        rows = (row for data in files for row in self._rows.rows(data, others))
        assembler = Assembler(
            self._reading,
            self._rename,
            self._features,
            self.problems,
            self.catalogue,
            self._purpose,
            self._known,
        )
        records = assembler.records(rows, None if clicks is None else self._rows.rows(clicks))
        builder = ListsBuilder(self.limits, self._dim, self.catalogue)
        unknown = UnknownItems(builder, self.problems)
        # Every list that is ranked gets a reply for all its candidates, or else an error.
        tolerant = None if self._purpose == "rank" else unknown
        yield from self._built(builder, records, LoggedRecord, assembler.dates, tolerant)
        unknown.finish(assembler.has_events)

        if self._purpose == "learn":
            logged_items = CatalogueBuilder(self.limits)
            logged_items.add_history(assembler.items, self.problems)
            self._catalogues.from_events += filter(None, [logged_items.build()])

    def _read_encoded(self, data: EncodedRecords) -> Iterator[Lists]:
        rows = (Row(f"{data.name} record {n}", cells, _HERE) for n, cells in enumerate(data, 1))
        builder = ListsBuilder(self.limits, self._dim, self.catalogue)
        for lists in self._built(builder, rows, ServedRecord, Dates("unix")):
            self.problems.fields.rows["feedback"] += len(lists)
            yield replace(lists, encoder=data.encoder)

    def _built(
        self,
        builder: ListsBuilder,
        records: Iterable[Row],
        kind: type[Record],
        dates: Dates,
        unknown: UnknownItems | None = None,
    ) -> Iterator[Lists]:
        for place, cells, folder in with_lines(records, "Checked {:,} lists".format):
            if (query_id := cells.get("query_id")) is not None:
                place = f"{place} (query_id {quote(query_id)})"
            try:
                moment = dates.read(cells.get("timestamp"), place)
                record = parse(
                    kind, cells | {"timestamp": moment}, place, Context(self.limits, folder)
                )
                overridden = [f"{place} (item {quote(id_)})" for id_ in record.overridden_picks]
                self.problems.note_many("overridden_pick", len(overridden), overridden)
                if kept := unknown.without_unknown(record, place) if unknown else record:
                    builder.add(kept, place)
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
        if self.problems.fields.rows.keys() & {"metarank", "ubi"}:
            found = f"{found or 'events'}; give the files of one log as one folder or glob"
        return InputError(f"{source}: holds no records{found and ' of lists, but '}{found}")


def _prepared(data: Data) -> Dataset | None:
    if isinstance(data, str | PathLike) and is_prepared(folder := Location.of(data)):
        return load_prepared(folder)
    return None
