"""The `trl` format holds preference data as Hugging Face's TRL library lays it out.

A paired row has `prompt`, `chosen` and `rejected`. An unpaired row has `prompt`, `completion` and
a yes-or-no `label`. Prompts and completions are texts, or conversations (lists of messages).
"""

import math
import re
from os.path import commonprefix
from typing import Any

from pickrank.data.field_use import as_named
from pickrank.data.problems import LayoutError, Problems
from pickrank.data.readers.column_names import Renamer
from pickrank.data.readers.files import Row
from pickrank.data.readers.preferences import COPIED_COLUMNS, preference_record
from pickrank.data.readers.table import is_pick
from pickrank.errors import InputError, quote
from pickrank.schema.conversations import (
    MESSAGE_FIELDS,
    conversation_text,
    is_conversation,
    is_message,
    turns_of,
)
from pickrank.schema.fields import values_in
from pickrank.schema.unused import names_within

_PART = "trl"
# Where there is no `prompt`, these columns make it, in this order.
_PROMPT_COLUMNS = ("conversations", "conversation", "instruction", "input", "query", "question")
_MEDIA_COLUMNS = ("images", "image", "videos", "video", "audios", "audio")
# Columns that say where a row came from, and are not its prompt if they hold a word or two.
_ABOUT_THE_ROW = re.compile(
    r"(.*_)?(id|uuid|source|origin|dataset|subset|split|model|lang|language|category|type|task"
    r"|domain|topic|status|license|date|time|score|rating|chosen|rejected)"
)
# Scripts without spaces break at their full-width punctuation.
_WORD_BREAK = re.compile(r"[\s。？！：，]")
# Where a turn starts, in a conversation that is already written as one text.
_TURN_START = re.compile(
    r"\n(?=(?:#+ *)?(?:Human|User|Assistant|System) *:)"
    r"|(?=<\|(?:im_start|start_header_id|user)\|>)",
    re.IGNORECASE,
)
_MESSAGE_ROLES = as_named(*MESSAGE_FIELDS)


def is_unpaired(row: Row) -> bool:
    return "completion" in row.cells and "chosen" not in row.cells


def record_of_row(row: Row, rename: Renamer, problems: Problems) -> Row:
    """Turns a paired row into a record with two candidates.

    The prompt may be implicit, which means that it is the start that both sides share.
    """
    columns = _prompt_columns(row)
    roles = as_named("chosen", "rejected", *COPIED_COLUMNS) | dict.fromkeys(columns, "query")
    _note_fields(row, roles, problems)
    chosen, rejected = row.cells.get("chosen"), row.cells.get("rejected")
    if chosen is None or rejected is None:
        raise InputError(f"{row.place}: needs both `chosen` and `rejected`")

    prompt = [turn for name in columns for turn in _turns(row, name)]
    if is_conversation(chosen) and is_conversation(rejected):
        chosen, rejected = _turns(row, "chosen"), _turns(row, "rejected")
        # Each side keeps its last turn, even if they are the same.
        shared = list(commonprefix([chosen[:-1], rejected[:-1]]))
        if not prompt and not _has_question(row.cells["chosen"][: len(shared)]):
            _check_no_column_is_the_prompt(row, roles, rename, problems, "\n".join(shared))
        prompt = shared if _repeats(prompt, shared, row) else prompt + shared
        chosen, rejected = "\n".join(chosen[len(shared) :]), "\n".join(rejected[len(shared) :])
    elif columns != ["prompt"] and isinstance(chosen, str) and isinstance(rejected, str):
        start, *rests = _split_prompt(chosen, rejected)
        if not prompt:
            _check_no_column_is_the_prompt(row, roles, rename, problems, start)
        if all(isinstance(turn, str) and turn.strip() in start for turn in prompt):
            prompt, (chosen, rejected) = [start], rests
    else:
        if not prompt:
            _check_no_column_is_the_prompt(row, roles, rename, problems, "")
        chosen, rejected = _joined(_turns(row, "chosen")), _joined(_turns(row, "rejected"))

    query = _query(prompt, row)
    if isinstance(query, str) and not query and chosen != rejected:
        raise InputError(f"{row.place}: has no `prompt`, and its sides share no start; add one")
    return preference_record(row, query, [chosen], [rejected], problems)


def as_table_row(row: Row, problems: Problems) -> Row:
    """Turns an unpaired row into a row of the `table` format.

    The prompt serves as the query id, so that all of a prompt's completions form one list.
    """
    columns = _prompt_columns(row)
    roles = {"completion": "candidate", "label": "chosen"} | dict.fromkeys(columns, "query")
    _note_fields(row, roles, problems)
    prompt = _query([turn for name in columns for turn in _turns(row, name)], row)
    cells = {
        "query_id": prompt,
        "query": prompt,
        "candidate": _joined(_turns(row, "completion")),
        "chosen": is_pick(row, "label"),
    }
    return row._replace(cells=cells)


def _prompt_columns(row: Row) -> list[str]:
    if row.cells.get("prompt") is not None:
        return ["prompt"]
    return [name for name in _PROMPT_COLUMNS if _is_filled(row.cells.get(name))]


def _note_fields(row: Row, roles: dict[str, str], problems: Problems) -> None:
    """Notes which fields are used, and refuses a row whose prompt is not all in its text."""
    problems.fields.note_row(_PART, row.cells, roles)
    for name in roles:
        if is_conversation(messages := values_in(row.cells.get(name))):
            problems.fields.note(_PART, names_within(messages), _MESSAGE_ROLES, f"{name}[].")
    for name in _MEDIA_COLUMNS:
        if _is_filled(row.cells.get(name)):
            raise InputError(
                f"{row.place}: has `{name}` beside its prompt, but a query is one text or one "
                "image; write records with the image as their query, or remove the column"
            )


def _check_no_column_is_the_prompt(
    row: Row, roles: dict[str, str], rename: Renamer, problems: Problems, shared_start: str
) -> None:
    """Refuses to take the sides' shared start for the prompt, while some column could be that."""
    if rename.theirs.get("prompt") == "":
        return
    for name, value in row.cells.items():
        if (
            name in roles
            or name in problems.fields.always_used
            or name.endswith("(set aside)")
            or (_ABOUT_THE_ROW.fullmatch(name) and str(value).count(" ") < 2)
        ):
            continue
        is_text = isinstance(value, str) and any(map(str.isalpha, value))
        if (is_text and value.strip() not in shared_start) or is_conversation(value):
            raise LayoutError(
                f"{row.place}: has no `prompt`, but its column {quote(name)} could be one; add "
                f"--column prompt=NAME, or a bare --column prompt= if both sides start with it"
            )


def _repeats(prompt: list[Any], shared: list[str], row: Row) -> bool:
    """Whether both sides start with the prompt again, as some data sets have it."""
    if not _has_question(row.cells["chosen"][: len(shared)]):
        return False
    given, start = "\n".join(map(str, prompt)).strip(), "\n".join(shared).strip()
    # The prompt may also be the same turns within a chat template.
    return given in start or (start in given and len(start) > len(given) / 3)


def _has_question(messages: Any) -> bool:
    speakers = (str(message.get("role") or message.get("from")).lower() for message in messages)
    return not {"user", "human"}.isdisjoint(speakers)


def _split_prompt(chosen: str, rejected: str) -> tuple[str, str, str]:
    """Splits two texts into the prompt that they share and the completion of each.

    The cut is at the last shared break between words that leaves both sides some text.
    """
    shared = commonprefix([chosen.rstrip(), rejected.rstrip()])
    breaks = [match.end() for match in _WORD_BREAK.finditer(shared)]
    shortest = min(len(chosen.rstrip()), len(rejected.rstrip()))
    cut = max((end for end in breaks if end < shortest), default=0)
    return chosen[:cut].strip(), chosen[cut:].strip(), rejected[cut:].strip()


def _turns(row: Row, column: str) -> list[Any]:
    """Returns a cell's turns. A text or an item is one."""
    value = row.cells.get(column)
    if not (is_message(value) or is_conversation(value)):
        return [value]
    try:
        return turns_of(values_in(value))
    except ValueError as error:
        raise InputError(f"{row.place}: {column}: {error}") from None


def _joined(turns: list[Any]) -> Any:
    return turns[0] if len(turns) == 1 else "\n".join(turns)


def _query(prompt: list[Any], row: Row) -> Any:
    """Returns the prompt's turns as a query, in which the last ones are sure to count."""
    if not all(isinstance(turn, str) for turn in prompt):
        if len(prompt) > 1:
            raise InputError(f"{row.place}: its prompt has several parts, which must be texts")
        return prompt[0]
    if len(prompt) == 1:
        reordered = conversation_text(turns := _TURN_START.split(prompt[0]))
        return prompt[0] if reordered == "\n".join(turns) else reordered
    return conversation_text(prompt)


def _is_filled(value: Any) -> bool:
    if hasattr(value, "__len__"):
        return len(value) > 0
    return bool(value) and not (isinstance(value, float) and math.isnan(value))
