"""The `trl` format holds preference data as Hugging Face's TRL library lays it out.

A paired row has `prompt`, `chosen` and `rejected`. An unpaired row has `prompt`, `completion` and
a yes-or-no `label`. Prompts and completions are texts, or conversations (lists of messages).
"""

import re
from os.path import commonprefix
from typing import Any

from pickrank.data.problems import Problems
from pickrank.data.readers.files import Row
from pickrank.data.readers.preferences import preference_record
from pickrank.data.readers.table import is_pick
from pickrank.errors import InputError

# Scripts without spaces break at their full-width punctuation.
_WORD_BREAK = re.compile(r"[\s。？！：，]")


def is_unpaired(row: Row) -> bool:
    return "completion" in row.cells and "chosen" not in row.cells


def record_of_row(row: Row, problems: Problems) -> Row:
    """Turns a paired row into a record with two candidates.

    The prompt may be implicit, which means that it is the start that both sides share.
    """
    prompt = row.cells.get("prompt")
    chosen = row.cells.get("chosen")
    rejected = row.cells.get("rejected")
    if chosen is None or rejected is None:
        raise InputError(f"{row.place}: needs both `chosen` and `rejected`")

    if isinstance(chosen, list) and isinstance(rejected, list):
        # Some data sets give the prompt, and repeat it as the first messages of both sides.
        shared = _count_prompt_messages(chosen, rejected, row)
        if shared:
            prompt, chosen, rejected = chosen[:shared], chosen[shared:], rejected[shared:]
    elif prompt is None and isinstance(chosen, str) and isinstance(rejected, str):
        prompt, chosen, rejected = _split_prompt(chosen, rejected)
    if not prompt and chosen != rejected:
        raise InputError(f"{row.place}: has no `prompt`, and its sides share no start; add one")

    query = _text(prompt or "", row)
    return preference_record(row, query, [_text(chosen, row)], [_text(rejected, row)], problems)


def as_table_row(row: Row) -> Row:
    """Turns an unpaired row into a row of the `table` format.

    The prompt serves as the query id, so that all of a prompt's completions form one list.
    """
    prompt = _text(row.cells.get("prompt"), row)
    cells = {
        "query_id": prompt,
        "query": prompt,
        "candidate": _text(row.cells.get("completion"), row),
        "chosen": is_pick(row, "label"),
    }
    return row._replace(cells=cells)


def _count_prompt_messages(chosen: list[Any], rejected: list[Any], row: Row) -> int:
    """Counts the opening messages that two conversations share, leaving each its last one."""
    shared = commonprefix([_messages(chosen, row), _messages(rejected, row)])
    shortest = min(len(chosen), len(rejected))
    return max(0, min(len(shared), shortest - 1))


def _split_prompt(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Splits two texts into the prompt that they share and the completion of each.

    The cut is at the last shared break between words that leaves both sides some text.
    """
    shared = commonprefix([chosen.rstrip(), rejected.rstrip()])
    breaks = [match.end() for match in _WORD_BREAK.finditer(shared)]
    shortest = min(len(chosen.rstrip()), len(rejected.rstrip()))
    cut = max((end for end in breaks if end < shortest), default=0)
    return chosen[:cut].strip(), chosen[cut:].strip(), rejected[cut:].strip()


def _text(value: Any, row: Row) -> Any:
    """Writes a conversation as one message a line. Any other value stays as it is."""
    return "\n".join(_messages(value, row)) if isinstance(value, list) else value


def _messages(conversation: list[Any], row: Row) -> list[str]:
    texts = []
    for message in conversation:
        content = message.get("content") if isinstance(message, dict) else None
        if not isinstance(content, str):
            raise InputError(f"{row.place}: each message needs a text as its `content`")
        texts.append(str(content))
    return texts
