"""Reading data of any format into shards of `Lists`."""

import io
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset, Source
from pickrank.data.feature_cleaning import KnownFeatures
from pickrank.data.holding import dealt, hold_shards
from pickrank.data.lists import WHOLE, Lists
from pickrank.data.packing import merged, with_listed_features
from pickrank.data.prepared import is_prepared, load_prepared
from pickrank.data.whole_catalogue import (
    in_retrieved_shards,
    to_rank_whole,
    to_retrieve,
    written_out_in_shards,
)
from pickrank.errors import InputError, quote, suggest
from pickrank.ingest.catalogues import Catalogues
from pickrank.ingest.categories import Categories
from pickrank.ingest.column_names import FORMATS, OURS, Renamer, normalize_name
from pickrank.ingest.drafting import EVENT_LOGS, drafts_of
from pickrank.ingest.echoes import LoggedPicks
from pickrank.ingest.files.finding import sources_of
from pickrank.ingest.formats.interactions import Interactions
from pickrank.ingest.formats.metarank import Metarank
from pickrank.ingest.items import CatalogueFile, latest
from pickrank.ingest.job import Job
from pickrank.ingest.options import Data, Purpose, Reading
from pickrank.ingest.problems import Problems
from pickrank.ingest.shards import shards_of
from pickrank.ingest.unknown_items import UnknownItems
from pickrank.ingest.values.numbers import MARKS
from pickrank.ingest.values.typed import Types
from pickrank.settings import Limits
from pickrank.system.storage import Location

_CHOICES = {"format": FORMATS, "dates": ("dmy", "mdy", "unix"), "decimal": tuple(MARKS)}
_OUTCOMES = ("chosen", "label", "position")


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
        self._reading = reading = _checked(reading or {})
        self._purpose = purpose
        self.problems = problems or Problems("skip" if reading.get("skip_bad") else "stop")
        self.limits = limits or Limits.from_environment()
        rename, features = Renamer(reading.get("columns")), _feature_names(reading)
        self.problems.fields.theirs = rename.theirs
        self.problems.fields.always_used = dict.fromkeys(features, "feature")
        known = known or KnownFeatures()
        self._job = Job(
            reading, rename, self.problems, self.limits, purpose, known, dim, None, features
        )
        self._categories = Categories(self.problems, self.limits, purpose == "learn")
        items = reading.get("catalogue")
        self._items = None if items is None else CatalogueFile(items, self._job)
        named = self._items.catalogue if self._items else None
        if named and dim and (length := named.contents.dim) not in (0, dim):
            raise InputError(f"the catalogue's vectors have {length} numbers, not {dim}")
        # The ids in tables of interactions.
        self.picked_items: set[str] = set()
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
        if not (self.catalogue and (lists.whole_catalogue == WHOLE).any()):
            return iter([lists])
        lists = self._categories.respelt(lists)
        if self._purpose != "rank":
            lists = self._categories.without_unknown(lists, self.catalogue.current)
        if len(self.catalogue) > self.limits.candidates:
            return in_retrieved_shards(to_retrieve(lists))
        return written_out_in_shards(lists, self.catalogue, mixed=self._purpose == "learn")

    def _shards(self, sources: list[Data], may_be_empty: bool) -> Iterator[Lists]:
        prepared = list(filter(None, map(_prepared, sources)))
        self.catalogue = self._catalogues.before_reading(prepared, len(sources) > len(prepared))
        shards = self._each_source(sources, may_be_empty)
        for lists in merged(shards) if len(sources) > 1 else shards:
            self._categories.add(lists)
            yield from in_retrieved_shards(lists)
        has_labels = bool(prepared) or "labels" in self.problems.fields.rows
        self.catalogue = self._catalogues.after_reading(
            self.catalogue, self._categories, has_labels
        )
        if place := self._categories.first_place:
            if not self.catalogue and self._purpose == "learn":
                raise InputError(
                    f"{place}: no row has a category; name them with --column chosen=NAME"
                )
            to_rank_whole(self.catalogue, place)

    def _each_source(self, sources: list[Data], may_be_empty: bool) -> Iterator[Lists]:
        files = [s for s in sources if not isinstance(s, Source) and not _prepared(s)]
        # Each is read by itself, with its own format and dates, unless all share a table of clicks.
        shares_clicks, job = self._reading.get("clicks") is not None, self._job
        # Feedback comes last, as a shop's own table may have the very picks that it reported.
        logged = None
        if self._purpose != "rank" and len({isinstance(s, Source) for s in sources}) > 1:
            logged = LoggedPicks()
            sources = sorted(sources, key=lambda source: isinstance(source, Source))
        for source in sources:
            if shares_clicks and any(source is later for later in files[1:]):
                continue
            is_empty, is_file = True, any(source is each for each in files)
            for lists in (
                self._read(files if shares_clicks else [source])
                if is_file
                else self._stored(source)
            ):
                is_empty = False
                if logged and not isinstance(source, Source):
                    logged.add(lists)
                elif logged and (is_echo := logged.marks_echoes(lists)).any():
                    self.problems.note_many(
                        "echoed_pick", int(is_echo.sum()), lists.places[is_echo]
                    )
                    lists = lists.where(~is_echo)
                yield from filter(len, [lists])
            if is_empty and not may_be_empty:
                if self.problems.fields.rows.keys() - {"catalogue"}:
                    job.rename.check_all_used()
                raise self._empty(source)
        if files and not self.problems.fields.rows.keys() - {"catalogue"}:
            raise self._empty(files[0])
        if files:
            job.rename.check_all_used()
            for name in sorted(set(job.features) - job.found_features):
                raise InputError(f"--feature {quote(name)}: the data has no such column")

    def _stored(self, source: Data) -> Iterator[Lists]:
        if prepared := _prepared(source):
            self.problems.fields.rows["prepared"] += prepared.info.lists
            yield from prepared
            return
        assert isinstance(source, Source)
        for lists in source:
            self.problems.fields.rows["feedback"] += len(lists)
            yield with_listed_features(lists, self.catalogue)

    def _read(self, files: list[Data]) -> Iterator[Lists]:
        job = self._job
        job.catalogue, unknown = self.catalogue, UnknownItems(job)
        if not job.dim and self.catalogue and self.catalogue.contents.dim:
            job.dim, job.dim_source = self.catalogue.contents.dim, "the catalogue's have"
        drafts = drafts_of(files, job)
        for own, draft in drafts:
            if not len(draft.lists):
                continue
            is_whole = (
                "is_whole" in draft.lists and (draft.lists["is_whole"].cast(int) == WHOLE).all()
            )
            if self._items and self._items.unless_labels and not is_whole:
                raise self._items.unless_labels
            types = Types(job, own.delimiter, own.name, draft.lists, draft.candidates)
            yield from shards_of(draft, types, job, unknown)
        unknown.finish(is_event_log=any(own.name in EVENT_LOGS for own, _ in drafts))
        for own, _ in drafts if self._purpose == "learn" else ():
            if isinstance(own, Metarank):
                self._catalogues.from_events += filter(None, [latest(own.versions, job)])
            if isinstance(own, Interactions):
                self._catalogues.from_events += filter(None, [own.catalogue(self.catalogue)])
                self.picked_items.update(own.item_ids)

    def _empty(self, data: Data) -> InputError:
        found = "; ".join(self.problems.lines())
        source = data if isinstance(data, str | PathLike | Source) else "the data"
        if self.problems.fields.rows.keys() & EVENT_LOGS.keys():
            found = f"{found or 'events'}; give the files of one log as one folder or glob"
        why = f" of lists, but {found}" if found else ", as it has no rows"
        return InputError(f"{source}: holds no records{why}")


def _checked(reading: Reading) -> Reading:
    for name in reading.keys() - Reading.__annotations__.keys():
        hint = suggest(name, Reading.__annotations__)
        raise TypeError(f"unknown argument {name!r}; if it is meant for reading data, {hint}")
    for name, choices in _CHOICES.items():
        if (value := str(reading.get(name) or "").lower()) and value not in choices:
            raise InputError(f"--{name} cannot be {quote(value)}; {suggest(value, choices)}")
    try:
        io.TextIOWrapper(io.BytesIO(), reading.get("encoding") or "utf-8")
    except LookupError:
        raise InputError(f"--encoding cannot be {quote(reading['encoding'])}; try cp1252") from None
    return reading


def _feature_names(reading: Reading) -> list[str]:
    given = reading.get("features") or ()
    names = list(dict.fromkeys(map(normalize_name, [given] if isinstance(given, str) else given)))
    for name in names:
        if name in OURS and name not in ("id", "text", "image", "value"):
            why = "is not known before a list is ranked" if name in _OUTCOMES else "is used already"
            raise InputError(f"--feature {name}: that column {why}")
    return names


def _prepared(data: Data) -> Dataset | None:
    if isinstance(data, str | PathLike) and is_prepared(folder := Location.of(data)):
        return load_prepared(folder)
    return None
