"""Conversations, which are lists of messages, as the one text that an encoder reads."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pickrank.errors import quote
from pickrank.schema.fields import is_sequence, values_in

# The fields of a message in the layouts of OpenAI and TRL, and of ShareGPT (`from` and `value`).
MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls", "function_call", "from", "value"})

# About what the default encoder reads, which is 256 tokens, with a margin for the estimate below.
_TOKENS_READ = 240
_ROUGH_TOKEN = re.compile(r"[A-Za-z]{1,7}|\S")
_CHARACTERS_LOOKED_AT = 20 * _TOKENS_READ


def is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and not MESSAGE_FIELDS.isdisjoint(value)


def is_conversation(value: Any) -> bool:
    return is_sequence(value) and is_message(next(iter(value), None))


def turns_of(messages: Sequence[Any]) -> list[str]:
    """Returns each message as a text. Raises a ValueError for a part that no text can hold."""
    return [_turn(message) for message in messages]


def conversation_text(turns: Sequence[str]) -> str:
    """Writes one turn a line. A long conversation starts with its newest turn, and goes backwards.

    An encoder cuts off the end of a long text, and the newest turns matter most.
    """
    text = "\n".join(turns)
    is_long = len(_ROUGH_TOKEN.findall(text, 0, _CHARACTERS_LOOKED_AT)) > _TOKENS_READ
    return "\n".join(reversed(turns)) if is_long else text


def _turn(message: Any) -> str:
    if not is_message(message):
        raise ValueError("each message needs its text as `content` or `value`")
    content = message.get("content", message.get("value"))
    calls = [*values_in(message.get("tool_calls")), *values_in(message.get("function_call"))]
    if content is None and not calls:
        raise ValueError("each message needs its text as `content` or `value`")
    texts = [*map(_part, values_in(content)), *map(_call, calls)]
    return "\n".join(filter(None, texts))


def _part(part: Any) -> str:
    """Returns one part of a message's content, which is a text or an object with a `type`."""
    match part:
        case str():
            return part
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "tool_use"}:
            return _call(part)
        case {"type": "tool_result", "content": content}:
            return "\n".join(map(_part, values_in(content)))
        case {"type": kind}:
            raise ValueError(
                f"a message has a part of the type {quote(kind)}, and pickrank reads only the "
                "texts and the tool calls of a conversation"
            )
    raise ValueError("a message's `content` must be a text, or parts that each have a `type`")


def _call(call: Any) -> str:
    """Writes a call of a tool as its name and its arguments: track_order {"order": "55"}."""
    function = (call.get("function") or call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not function.get("name"):
        raise ValueError("each of a message's `tool_calls` needs a `name`")
    arguments = function.get("arguments") or function.get("input") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=str)
    return f"{function['name']} {arguments}".strip()
