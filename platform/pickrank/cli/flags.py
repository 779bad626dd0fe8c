"""The arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from pickrank.errors import InputError, quote

DataArguments = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="A file, folder, glob, s3:// URI, prepared folder or feedback:NAME. "
        "Several are one data set.",
    ),
]
ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="NAME (its champion), NAME@alias, NAME/VERSION, a models:/ URI or a bundle folder.",
    ),
]
Name = Annotated[str, Argument(metavar="NAME")]
AnyName = Annotated[str | None, Argument(metavar="[NAME]", help="Default: all models.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Alias = Annotated[str, Option(help="The alias to move.")]
Encoder = Annotated[str | None, Option(help="A sentence-transformers name or folder.")]
Workers = Annotated[int, Option(min=1, help="Ray workers.")]
Gpu = Annotated[bool, Option("--gpu", help="Work on GPUs, one for each worker.")]
InProcess = Annotated[bool, Option("--in-process", help="Work without Ray.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on.")]


def _reading(kind: Any, flag: str, metavar: str | None, text: str) -> Any:
    """Returns the annotation for a flag that `--help` lists under "Reading data"."""
    return Annotated[kind, Option(flag, metavar=metavar, help=text, rich_help_panel="Reading data")]


_READING = {
    "format": _reading(
        str | None,
        "--format",
        "NAME",
        "records, labels, interactions, table, letor, trl, triplets, metarank or ubi.",
    ),
    "columns": _reading(list[str] | None, "--column", "OURS=THEIRS", "Names a column. Repeatable."),
    "features": _reading(
        list[str] | None, "--feature", "COLUMN", "Uses a column as a feature. Repeatable."
    ),
    "clicks": _reading(str | None, "--clicks", "FILE", "A table of clicks on the lists in DATA."),
    "catalogue": _reading(
        str | None, "--catalogue", "FILE", "Items: an id, a text, and any features."
    ),
    "pick_actions": _reading(list[str] | None, "--pick-action", "NAME", "An event that is a pick."),
    "dates": _reading(
        str | None, "--dates", "ORDER", "dmy or mdy, for 01/02/2026; unix, for seconds."
    ),
    "decimal": _reading(
        str | None, "--decimal", "MARK", "point or comma, for a number such as 1.259."
    ),
    "encoding": _reading(str | None, "--encoding", "NAME", "That of text files. Default: UTF-8."),
    "skip_bad": _reading(bool, "--skip-bad", None, "Write broken records to a file, and go on."),
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command with the flags for reading data.

    The command gets their values together, as a dict in its parameter `reading`.
    """

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in _READING}
        reading["columns"] = key_values("--column", reading["columns"])
        command(reading=reading, **arguments)

    # typer finds a command's flags in its signature, so the wrapper's must list them all.
    parameters = inspect.signature(command).parameters
    own = [parameter for name, parameter in parameters.items() if name != "reading"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if name == "skip_bad" else None,
            annotation=kind,
        )
        for name, kind in _READING.items()
    ]
    with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return with_flags


def key_values(flag: str, settings: list[str] | None) -> dict[str, str]:
    """Parses the KEY=VALUE settings of a repeatable flag. Only a prompt keeps its outer spaces."""
    pairs = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"{flag} {quote(setting)} has no value; write {flag} KEY=VALUE")
        pairs[key.strip()] = value if key.endswith("_prompt") else value.strip()
    return pairs


def recipe_keys(settings: list[str] | None) -> dict[str, str | None]:
    """Parses the `--set` flags into recipe keys. The values "null" and "none" become None."""
    pairs = key_values("--set", settings).items()
    return {key: None if value.lower() in ("null", "none") else value for key, value in pairs}
