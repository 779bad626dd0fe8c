"""The `trl` format holds preference data as Hugging Face's TRL library lays it out.

A paired row has `prompt`, `chosen` and `rejected`. An unpaired row has `prompt`, `completion` and
a yes-or-no `label`. Prompts and completions are texts, or conversations (lists of messages).
"""

import math
import re
from os.path import commonprefix
from typing import Any

from pickrank.errors import quote
from pickrank.ingest.field_use import as_named
from pickrank.ingest.formats.listed import Format, Records, mapped_rows
from pickrank.ingest.formats.preferences import COPIED_COLUMNS, preference_record
from pickrank.ingest.formats.table import Table, picks_in
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Row, Sheet, as_json
from pickrank.schema.conversations import (
    MESSAGE_FIELDS,
    conversation_text,
    is_conversation,
    is_message,
    turns_of,
)
from pickrank.schema.fields import values_in
from pickrank.schema.unused import names_within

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


def is_unpaired(sheet: Sheet) -> bool:
    return "completion" in sheet and "chosen" not in sheet


class Pairs(Records):
    """A paired row is a list of two. Its prompt may be implicit: the start that both share."""

    def as_records(self, sheet: Sheet) -> Sheet:
        roles = as_named("chosen", "rejected", *COPIED_COLUMNS)
        return mapped_rows(_with_conversations(self, sheet, roles), self._as_record, self.job)

    def _as_record(self, row: Row, place: int) -> Row:
        columns, chosen, rejected = _prompt_columns(row), row.get("chosen"), row.get("rejected")
        if chosen is None or rejected is None:
            raise ValueError("needs both `chosen` and `rejected`")
        prompt = [turn for name in columns for turn in _turns(row, name)]
        if is_conversation(chosen) and is_conversation(rejected):
            chosen, rejected = _turns(row, "chosen"), _turns(row, "rejected")
            # Each side keeps its last turn, even if they are the same.
            shared = list(commonprefix([chosen[:-1], rejected[:-1]]))
            if not prompt and not _has_question(row["chosen"][: len(shared)]):
                self._check_no_column_is_the_prompt(row, "\n".join(shared))
            prompt = shared if _repeats(prompt, shared, row) else prompt + shared
            chosen, rejected = "\n".join(chosen[len(shared) :]), "\n".join(rejected[len(shared) :])
        elif columns != ["prompt"] and isinstance(chosen, str) and isinstance(rejected, str):
            start, *rests = _split_prompt(chosen, rejected)
            if not prompt:
                self._check_no_column_is_the_prompt(row, start)
            if all(isinstance(turn, str) and turn.strip() in start for turn in prompt):
                prompt, (chosen, rejected) = [start], rests
        else:
            if not prompt:
                self._check_no_column_is_the_prompt(row, "")
            chosen, rejected = _joined(_turns(row, "chosen")), _joined(_turns(row, "rejected"))

        query = _query(prompt)
        if isinstance(query, str) and not query and chosen != rejected:
            raise ValueError("has no `prompt`, and its sides share no start; add one")
        return preference_record(row, query, [chosen], [rejected], place, self.job)

    def _check_no_column_is_the_prompt(self, row: Row, shared_start: str) -> None:
        """Refuses to take the sides' shared start for the prompt, while a column could be that."""
        if self.job.rename.theirs.get("prompt") == "":
            return
        for name, value in row.items():
            if (
                name in ("chosen", "rejected", *COPIED_COLUMNS, *self.job.features)
                or name.endswith("(set aside)")
                or (_ABOUT_THE_ROW.fullmatch(name) and str(value).count(" ") < 2)
            ):
                continue
            is_text = isinstance(value, str) and any(map(str.isalpha, value))
            if (is_text and value.strip() not in shared_start) or is_conversation(value):
                raise LayoutError(
                    f"has no `prompt`, but its column {quote(name)} could be one; add "
                    "--column prompt=NAME, or a bare --column prompt= if both sides start with it"
                )


class Judged(Table):
    """Unpaired rows are a table, in which all of a prompt's completions form one list."""

    def add(self, sheet: Sheet) -> None:
        def as_row(row: Row, _: int) -> Row:
            prompt = _query([turn for name in _prompt_columns(row) for turn in _turns(row, name)])
            key = prompt if isinstance(prompt, str) else as_json(prompt)
            return {
                "query_id": key or None,
                "query": prompt,
                "candidate": _joined(_turns(row, "completion")),
            }

        sheet = _with_conversations(self, sheet, {"completion": "candidate", "label": "chosen"})
        more = {name: sheet.column(name) for name in self.job.features if name in sheet}
        more["chosen"] = picks_in(sheet, "label").fill_null(False)
        self.add_rows(mapped_rows(sheet, as_row, self.job).with_columns(more), self.job.features)


def _with_conversations(reader: Format, sheet: Sheet, roles: dict[str, str]) -> Sheet:
    """Notes which fields are used, and refuses the rows whose prompt is not all in their text."""
    has_prompts = all(cell is not None for cell in sheet.cells("prompt"))
    roles |= dict.fromkeys(["prompt", *(() if has_prompts else _PROMPT_COLUMNS)], "query")
    reader.job.problems.fields.note_rows(reader.name, len(sheet), sheet.columns, roles)
    texts = {
        name: sheet.nested(name) for name in sheet.columns.keys() & roles.keys() - {"timestamp"}
    }
    for name, cells in texts.items():
        messages = [each for cell in cells for each in values_in(cell) if is_message(each)]
        reader.note(names_within(messages), _MESSAGE_ROLES, f"{name}[].")
    for name in _MEDIA_COLUMNS:
        sheet.refuse(
            list(map(_is_filled, sheet.cells(name))),
            f"has `{name}` beside its prompt, but a query is one text or one image; write records "
            "with the image as their query, or remove the column",
        )
    return sheet.with_columns(texts)


def _prompt_columns(row: Row) -> list[str]:
    return ["prompt"] if "prompt" in row else [n for n in _PROMPT_COLUMNS if _is_filled(row.get(n))]


def _repeats(prompt: list[Any], shared: list[str], row: Row) -> bool:
    """Whether both sides start with the prompt again, as some data sets have it."""
    if not _has_question(row["chosen"][: len(shared)]):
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
    value = row.get(column)
    if not (is_message(value) or is_conversation(value)):
        return [value]
    try:
        return turns_of(values_in(value))
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def _joined(turns: list[Any]) -> Any:
    return turns[0] if len(turns) == 1 else "\n".join(turns)


def _query(prompt: list[Any]) -> Any:
    """Returns the prompt's turns as a query, in which the last ones are sure to count."""
    if not all(isinstance(turn, str) for turn in prompt):
        if len(prompt) > 1:
            raise ValueError("its prompt has several parts, which must be texts")
        return prompt[0]
    if len(prompt) == 1:
        reordered = conversation_text(turns := _TURN_START.split(prompt[0]))
        return prompt[0] if reordered == "\n".join(turns) else reordered
    return conversation_text(prompt)


def _is_filled(value: Any) -> bool:
    if hasattr(value, "__len__"):
        return len(value) > 0
    return bool(value) and not (isinstance(value, float) and math.isnan(value))
