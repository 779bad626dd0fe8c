"""The README's example and the tutorials are run as they are written."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from programs import started
from servers import free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorials/*.md"))]
SHARE = re.compile(r"(?<![\d.])(?:\d\.\d+|\d+%)")


def share(text):
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def assert_shows(output, expected):
    """Each expected line is in the output, in order, but for what `…` hides."""
    output = re.sub(r"[ \t]+", " ", output)
    for line in expected.splitlines():
        if (words := " ".join(line.split())) == "…":
            continue
        parts = (SHARE.split(part) for part in words.split("…"))
        pattern = ".*?".join(f"({SHARE.pattern})".join(map(re.escape, each)) for each in parts)
        # Another machine's rounding trains a slightly different model.
        written = [*map(share, SHARE.findall(words))]
        near = pytest.approx(written, abs=0.06)
        matches = (m for m in re.finditer(pattern, output) if [*map(share, m.groups())] == near)
        found = next(matches, None)
        assert found, f"{line!r} is not in:\n{output}"
        output = output[found.end() :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_command_prints_what_the_page_says(page, mlflow_client, cli, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "*")
    port, output, checked = free_port(), "", 0
    text = page.read_text().replace(":8000", f":{port}")
    with ExitStack() as stack:
        for block in re.finditer(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", text, re.S):
            file, kind, content = block.groups()
            if kind == "python" and file:
                Path(file).write_text(content)
            elif kind == "text":
                assert_shows(output, content)
                checked += 1
            elif kind == "sh" and not content.startswith("make"):
                program, *arguments = shlex.split(content.replace("\\\n", " "), comments=True)
                if arguments[0] == "serve":
                    server = stack.enter_context(started(tmp_path, *arguments, f"--port={port}"))
                    server.wait_for("Ready at")
                    output = server.err
                elif program == "pickrank":
                    finished = cli(*arguments)
                    assert finished.status == 0, finished.err
                    output = finished.out
                else:
                    command = [sys.executable if program == "python" else program, *arguments]
                    output = subprocess.check_output(command, text=True)
    assert checked >= 3


def test_the_examples_are_what_their_script_writes(tmp_path):
    for folder in ("shop", "rag"):
        (tmp_path / folder).mkdir()
    (tmp_path / "make.py").write_text((ROOT / "examples/make_data.py").read_text())
    subprocess.run([sys.executable, tmp_path / "make.py"], check=True)
    for made in [*tmp_path.rglob("*.csv"), *tmp_path.rglob("*.jsonl")]:
        assert made.read_bytes() == (ROOT / "examples" / made.relative_to(tmp_path)).read_bytes()
