import logging

import pytest

from pickrank.system.progress import log
from pickrank.system.terminal import TerminalHandler, progress_by_default


@pytest.mark.parametrize("is_terminal", [False, True])
def test_steps_are_a_bar_on_a_terminal_and_a_few_lines_elsewhere(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    handler = TerminalHandler()
    steps = [
        {"msg": f"{stage} epoch {n}", "stage": stage, "share_done": n / 60}
        for stage in ("head", "adapter")
        for n in range(30)
    ]
    for fields in (*steps, {"msg": "Calibrating"}):
        handler.handle(logging.makeLogRecord(fields))
    said = capsys.readouterr().err
    assert said.endswith("Calibrating\n")
    assert said.count("\n") <= 3
    assert ("━" in said, "adapter epoch 29" in said) == (is_terminal, is_terminal)


@pytest.mark.parametrize("level", [logging.NOTSET, logging.WARNING])
def test_python_shows_progress_unless_logging_is_set_up(capsys, monkeypatch, level):
    for name, value in {"handlers": [], "propagate": False, "level": level}.items():
        monkeypatch.setattr(log, name, value)
    log.setLevel(level)
    with progress_by_default():
        log.info("Calibrating")
    assert capsys.readouterr().err == ("" if level else "Calibrating\n")
    assert (log.handlers, log.level) == ([], level)
