"""Handing each file's sheets to the module of its format."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

from pickrank.ingest.column_names import format_of, unknown_format
from pickrank.ingest.draft import Draft
from pickrank.ingest.files.sheets import sheets_of
from pickrank.ingest.formats.clicks import Clicks, report_faults
from pickrank.ingest.formats.interactions import Interactions, are_interactions
from pickrank.ingest.formats.labels import Labels, is_labelled
from pickrank.ingest.formats.listed import Format, Records
from pickrank.ingest.formats.metarank import Metarank
from pickrank.ingest.formats.table import Letor, Table
from pickrank.ingest.formats.triplets import Triplets
from pickrank.ingest.formats.trl import Judged, Pairs, is_unpaired
from pickrank.ingest.formats.ubi import Ubi
from pickrank.ingest.job import LINES, Job
from pickrank.ingest.options import Data
from pickrank.ingest.sheet import Sheet
from pickrank.schema.fields import is_sequence

_FORMATS: dict[str, Callable[[Job, str], Format]] = {
    "records": Records,
    "labels": Labels,
    "interactions": Interactions,
    "table": Table,
    "letor": Letor,
    "trl": Pairs,
    "triplets": Triplets,
}
EVENT_LOGS = {"metarank": Metarank, "ubi": Ubi}


@contextmanager
def _without_collections() -> Iterator[None]:
    """Parsed JSON has no cycles, and looking for some would take as long as parsing it does."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collections()
def drafts_of(sources: list[Data], job: Job) -> list[tuple[Format, Draft]]:
    """Reads some DATA, whose lists of one format make one draft, and joins any clicks to them."""
    clicks, formats = Clicks(job), dict[tuple[str, bool], Format]()

    def add(sheet: Sheet, name: str) -> None:
        key = name, name == "trl" and is_unpaired(sheet)
        if key not in formats and name in EVENT_LOGS:
            formats[key] = EVENT_LOGS[name](job, name, clicks)
        elif key not in formats:
            formats[key] = (Judged if key[1] else _FORMATS[name])(job, name)
        formats[key].delimiter = formats[key].delimiter or sheet.delimiter
        job.folders[int(sheet.places[0]) // LINES] = sheet.folder
        job.found_features.update(sheet.columns.keys() & job.features)
        formats[key].add(sheet)

    beside = [job.reading.get("clicks"), job.reading.get("catalogue")]
    for source in sources:
        for file in sheets_of(
            source, job, job.rename, [each for each in beside if each is not None]
        ):
            name = (job.reading.get("format") or "").lower()
            for sheet in _with_columns(file, job):
                name = name or _format_of(sheet, job)
                add(sheet, name)
    if (table := beside[0]) is not None:
        for sheet in _with_columns(chain.from_iterable(sheets_of(table, job, job.rename)), job):
            if (name := format_of(sheet.columns) or "") in EVENT_LOGS:
                add(sheet, name)
            else:
                clicks.add_table(sheet)

    drafts = {each: each.draft() for each in formats.values()}
    joined = [each for each in drafts if table is not None or each.name in EVENT_LOGS]
    drafts |= zip(joined, clicks.joined([drafts[each] for each in joined]), strict=True)
    return list(drafts.items())


def _with_columns(sheets: Iterator[Sheet], job: Job) -> Iterator[Sheet]:
    """Leaves out the sheets in which no row could be parsed, as those show no format."""
    for sheet in filter(len, sheets):
        if len(sheet.faults) == len(sheet) and not sheet.columns:
            report_faults(sheet, job)
        else:
            yield sheet


def _are_requests(sheet: Sheet) -> bool:
    """Whether rows without candidates have what only a request has, and a row of labels lacks."""
    if "query" not in sheet and is_labelled(sheet.columns, needs_category=False):
        return False
    has_objects = dict in set(map(type, sheet.cells("query")))
    has_wishes = bool(sheet.columns.keys() & {"exclude", "filter"})
    return has_objects or has_wishes or ("query" not in sheet and "history" in sheet)


def _format_of(sheet: Sheet, job: Job) -> str:
    name = format_of(sheet.columns)
    if name in (None, "metarank") and are_interactions(sheet, job):
        return "interactions"
    if name:
        return name
    if job.purpose == "rank" and job.catalogue and _are_requests(sheet):
        return "records"
    if job.features and "query_id" in sheet and "query" not in sheet:
        return "table"  # Its candidates have only features.
    if is_labelled(sheet.columns, needs_category=job.purpose != "rank"):
        is_record = "query" in sheet and any(map(is_sequence, sheet.nested("chosen")))
        return "records" if is_record and job.catalogue else "labels"
    raise unknown_format([sheet.theirs[name] for name in sheet.columns], job.where(sheet.places[0]))
