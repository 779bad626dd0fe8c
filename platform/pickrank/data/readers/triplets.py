"""TRL's preference pairs and sentence-transformers' triplets."""

import re
from os.path import commonprefix
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.table import is_pick
from pickrank.errors import InputError

_KEPT = ("query_id", "group", "timestamp")


def trl_record(row: Row, problems: Problems) -> Row:
    prompt, chosen, rejected = map(row.cells.get, ("prompt", "chosen", "rejected"))
    if chosen is None or rejected is None:
        raise InputError(f"{row.place}: needs both `chosen` and `rejected`")
    if isinstance(chosen, list) and isinstance(rejected, list):
        # Some sets give the prompt, and repeat it as the first messages of both sides.
        shared = len(commonprefix([_messages(chosen, row), _messages(rejected, row)]))
        shared = max(0, min(shared, len(chosen) - 1, len(rejected) - 1))
        prompt, chosen, rejected = chosen[:shared] or prompt, chosen[shared:], rejected[shared:]
    elif prompt is None and isinstance(chosen, str) and isinstance(rejected, str):
        prompt, chosen, rejected = _split_prompt(chosen, rejected)
    if not prompt and chosen != rejected:
        raise InputError(f"{row.place}: has no `prompt`, and its sides share no start; add one")
    texts = [_text(value, row) for value in (prompt or "", chosen, rejected)]
    return _record(row, texts[0], texts[1:2], texts[2:], problems)


def unpaired_row(row: Row) -> Row:
    """A labelled completion, as a table's row of the list of its prompt."""
    prompt, completion = (_text(row.cells.get(name), row) for name in ("prompt", "completion"))
    cells = {"query_id": prompt, "query": prompt, "candidate": completion}
    return row._replace(cells=cells | {"chosen": is_pick(row, "label")})


def triplet_record(row: Row, problems: Problems) -> Row:
    cells = row.cells
    if (query := cells.get("anchor", cells.get("query"))) is None:
        raise InputError(f"{row.place}: has no `anchor`; add it, or --column anchor=NAME")
    negatives = [cells[name] for name in cells if re.fullmatch(r"negative(_\d+)?", name)]
    positives, negatives = _each([cells.get("positive")]), _each(negatives)
    if not positives or not negatives:
        raise InputError(f"{row.place}: needs both a `positive` and a `negative`")
    return _record(row, query, positives, negatives, problems)


def _each(values: list[Any]) -> list[Any]:
    """A cell may hold several texts."""
    several = [v if isinstance(v, list) and v and isinstance(v[0], str) else [v] for v in values]
    return [value for group in several for value in group if value is not None]


def _record(row: Row, query: Any, picked: list[Any], others: list[Any], problems: Problems) -> Row:
    is_tie = all(isinstance(other, str) and other in picked for other in others)
    if is_tie:
        problems.note("no_difference", row.place)
    record = {name: row.cells.get(name) for name in _KEPT}
    record |= {"query": query, "candidates": picked + others}
    return row._replace(cells=record | {"chosen": [] if is_tie else list(range(len(picked)))})


def _split_prompt(chosen: str, rejected: str) -> tuple[str, str, str]:
    """At the last break between words that both sides share, and that leaves each some text."""
    shared = commonprefix([chosen.rstrip(), rejected.rstrip()])
    # Scripts without spaces break at their full-width punctuation.
    breaks = [match.end() for match in re.finditer(r"[\s。？！：，]", shared)]
    shortest = min(len(chosen.rstrip()), len(rejected.rstrip()))
    cut = max((end for end in breaks if end < shortest), default=0)
    return chosen[:cut].strip(), chosen[cut:].strip(), rejected[cut:].strip()


def _text(value: Any, row: Row) -> Any:
    """A conversation is its messages, one a line."""
    return "\n".join(_messages(value, row)) if isinstance(value, list) else value


def _messages(conversation: list[Any], row: Row) -> list[str]:
    contents = [m.get("content") if isinstance(m, dict) else None for m in conversation]
    if not all(isinstance(content, str) for content in contents):
        raise InputError(f"{row.place}: each message needs a text as its `content`")
    return [str(content) for content in contents]
