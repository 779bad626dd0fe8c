"""The `pickrank` program: its log, its signals, and its one-line errors."""

import io
import logging
import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

import typer

from pickrank.cli.app import app
from pickrank.credentials import redact, redact_record
from pickrank.errors import PickrankError, first_line
from pickrank.system.progress import log
from pickrank.system.terminal import TerminalHandler

_INTERRUPTED = 130


def main() -> NoReturn:
    """Runs the command on the command line, and exits with its status."""
    # --debug is taken out here, so that it works before and after the command's name.
    debug = "--debug" in sys.argv[1:]
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    # Results quote the user's texts, which a terminal's encoding may not hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Read as torch is imported. Threads that spin while they wait starve a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    log.addHandler(terminal := TerminalHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if logging.lastResort:  # It prints the warnings of libraries that have no handler.
        logging.lastResort.addFilter(redact_record)
    # SIGINT too, which a script's background job would otherwise ignore.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        try:
            sys.exit(app(arguments or ["--help"], prog_name="pickrank", standalone_mode=False))
        finally:
            terminal.end_bar()
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
    except Exception as error:
        if debug:
            print(redact(traceback.format_exc()), end="", file=sys.stderr)
        message, status = _explain(error)
        print(f"error: {' '.join(redact(message).splitlines())}", file=sys.stderr)
        sys.exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    """Returns the message to print for an error, and the exit status."""
    if isinstance(error, PickrankError):
        return str(error), error.exit_status
    if hasattr(error, "format_message"):  # A usage error from typer's private copy of click.
        return f"{error.format_message()} See `pickrank --help`.", 2
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}", 1
    return f"{type(error).__name__}: {first_line(error)} (--debug shows where)", 1


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raises KeyboardInterrupt on a signal, so that SIGTERM cleans up as Ctrl-C does."""
    raise KeyboardInterrupt
