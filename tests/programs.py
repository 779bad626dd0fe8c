"""Running `pickrank` as a process of its own, as a user does."""

import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import psutil

# It only ends a test that hangs, so it is several times what a slow, busy machine needs.
SECONDS = int(os.environ.get("TEST_SECONDS", 600))


class Program:
    def __init__(self, folder, arguments, wrapper=(), unset=()):
        self._mark = uuid.uuid4().hex
        self._out, self._err = (folder / f"{self._mark}.{name}" for name in ("out", "err"))
        environment = {key: value for key, value in os.environ.items() if key not in unset}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*map(str, [*wrapper, sys.executable, "-m", "pickrank", *arguments])],
                stdout=out,
                stderr=err,
                # Ray writes its process titles over the start of the environment.
                env=environment | {"PADDING": "x" * 4096, "TEST_MARK": self._mark},
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, pattern, seconds=SECONDS):
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self.err)):
            assert self.process.poll() is None, self.err
            assert time.monotonic() < deadline, self.err
            time.sleep(0.2)
        return match

    def wait(self):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=SECONDS)
        return self.process.returncode

    def descendants(self):
        """Every live process that the program started, orphans included."""
        processes = psutil.process_iter(["environ", "name"])
        return [p for p in processes if (p.info["environ"] or {}).get("TEST_MARK") == self._mark]


@contextmanager
def started(folder, *arguments, **options):
    program = Program(folder, arguments, **options)
    try:
        yield program
    finally:
        for process in program.descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        program.process.wait()


def is_sealed():
    interfaces = psutil.net_if_stats().items()
    return sys.platform == "linux" and [name for name, state in interfaces if state.isup] == ["lo"]
