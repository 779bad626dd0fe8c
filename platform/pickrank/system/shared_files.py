"""Large files that the processes of one machine map, and so hold in memory only once."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa

from pickrank.settings import home, is_writable
from pickrank.system.storage import Location

PIECE_BYTES = 2**25
# A file that is removed stays whole for those who have mapped it.
_MOST_KEPT = 4

Content = bytes | memoryview


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(PIECE_BYTES), b"")


def shared(sha256: str, read: Callable[[], Iterable[Content]]) -> Content:
    """Returns the content that has that hash. It calls `read` only if this machine has no copy.

    It maps a copy, and never the original, which its owner may overwrite.
    """
    path = home() / "mapped" / bytes.fromhex(sha256).hex()
    with suppress(OSError, ValueError):
        return _checked(_mapped(path), sha256)
    rest = iter(read())
    if len(first := next(rest, b"")) < PIECE_BYTES or not is_writable(path):
        return _checked(b"".join([first, *rest]), sha256)
    with Location.of(path).create() as file:
        for piece in chain([first], rest):
            file.write(piece)
    content = _mapped(path)
    with suppress(OSError):  # Another process may be doing the same.
        copies = sorted(path.parent.glob("[!.]*"), key=lambda each: each.stat().st_mtime)
        for old in copies[:-_MOST_KEPT]:
            old.unlink()
    return _checked(content, sha256)


def _mapped(path: Path) -> memoryview:
    with pa.memory_map(str(path)) as file:
        path.touch()
        return memoryview(file.read_buffer()).cast("B")


def _checked(content: Content, sha256: str) -> Content:
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError("its checksum is not the expected one")
    return content
