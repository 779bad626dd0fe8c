"""The commands, in the order that `--help` lists them."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

import pickrank
from pickrank.cli.data_commands import check, evaluate, prepare, rank, train
from pickrank.cli.live_commands import compare, import_, review
from pickrank.cli.model_commands import models, promote, register, rollback
from pickrank.cli.server_commands import demo, forget, prune, serve, ui
from pickrank.cli.submit_command import submit

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def pickrank_program(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
    debug: Annotated[bool, Option("--debug", help="Add the traceback to an error.")] = False,
) -> None:
    """Learn from what people pick, and serve rankings that say how sure they are."""
    if version:
        print(pickrank.__version__)
        raise typer.Exit


_COMMANDS: list[Callable[..., None]] = [demo, check, prepare, train, submit, evaluate, rank]
_COMMANDS += [
    register,
    models,
    promote,
    rollback,
    serve,
    import_,
    compare,
    review,
    prune,
    forget,
    ui,
]
for command in _COMMANDS:
    # `submit` passes the flags that it does not know on to the command that it runs.
    settings = {"ignore_unknown_options": command is submit}
    app.command(command.__name__.rstrip("_"), context_settings=settings)(command)
