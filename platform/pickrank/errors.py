"""The errors that pickrank raises on purpose. Each message names the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches

from pickrank.credentials import LONGEST, redact


class PickrankError(Exception):
    """The base of all of pickrank's errors. It means that a job could not be done."""

    exit_status = 1

    def __init__(self, message: str = "") -> None:
        super().__init__(redact(message))


class InputError(PickrankError, ValueError):
    """The data, request, recipe or model name is wrong."""

    exit_status = 2


class TrainingError(PickrankError):
    """Training stopped without a model, and nothing was registered."""


class GateRefusedError(PickrankError):
    """The promotion gate kept the alias where it was."""

    exit_status = 3


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for a word that is not among the choices: the closest one, or all of them."""
    choices = list(choices)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def quote(value: object, limit: int = 60) -> str:
    """Formats a user's value for a message: escaped, on one line, and cut at `limit` characters."""
    text = redact(repr(value)[: limit + LONGEST])
    return text if len(text) <= limit else f"{text[:limit]}…"


def first_line(error: object) -> str:
    """Returns the first line of another library's error, short enough to fit in one of ours."""
    lines = str(error).strip().splitlines()
    return redact(lines[0][:LONGEST])[:300] if lines else type(error).__name__
