"""The record of a preference, which TRL's pairs and sentence-transformers' triplets both state."""

from typing import Any

from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Row, as_json

COPIED_COLUMNS = ("query_id", "group", "timestamp")


def preference_record(
    cells: Row, query: Any, chosen: list[Any], rejected: list[Any], place: int, job: Job
) -> Row:
    """Builds a record that lists the chosen candidates, as picks, and then the rejected ones.

    A rejected candidate that is also a chosen one is dropped. If all are, the row prefers nothing,
    so it is a tie, in which every candidate is picked.
    """
    picks = set(map(_key, chosen))
    if not (losers := [each for each in rejected if _key(each) not in picks]):
        job.note("no_difference", [place])
        chosen = chosen + rejected
    elif len(losers) < len(rejected):
        job.note("pick_among_negatives", [place] * (len(rejected) - len(losers)))
    record = {name: cells[name] for name in COPIED_COLUMNS if name in cells}
    return record | {
        "query": query,
        "candidates": chosen + losers,
        "chosen": list(range(len(chosen))),
    }


def _key(candidate: Any) -> Any:
    return candidate.strip() if isinstance(candidate, str) else (as_json(candidate),)
