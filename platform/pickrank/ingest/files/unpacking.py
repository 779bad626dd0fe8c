"""A file's content, unpacked within the limits, since a small file can stand for gigabytes."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from pickrank.errors import InputError
from pickrank.ingest.files.finding import HIDDEN, kind_of
from pickrank.ingest.problems import LayoutError
from pickrank.settings import Limits
from pickrank.system.storage import Location

# Up to this size once unpacked, a file may expand by any factor.
_ALWAYS_UNPACKED_BYTES = 2**28
_BLOCK = 2**22


@dataclass(frozen=True)
class Content:
    """An open file, or the one file in an open archive."""

    file: Location
    kind: str
    stream: IO[bytes]
    limits: Limits
    # How many of the file's own bytes have been read, or None if it is not packed.
    packed_bytes: Callable[[], int] | None

    def check_expansion(self, unpacked: int, packed: int) -> None:
        if unpacked > max(_ALWAYS_UNPACKED_BYTES, self.limits.expansion * packed):
            raise LayoutError(
                f"{self.file}: unpacks to over {self.limits.expansion:,} times its size; give "
                "repeated texts once in a --catalogue, or raise PICKRANK_MAX_EXPANSION"
            )

    def blocks(self, encoding: str | None) -> Iterator[str]:
        """Gives the text, a few megabytes at a time, with \\n at the end of each line."""
        return self._read(io.TextIOWrapper(self.stream, encoding or "utf-8-sig"))

    def seekable(self) -> IO[bytes]:
        """Returns the content for a reader that must seek, which an unpacking stream cannot."""
        if not self.packed_bytes:
            return self.stream
        return io.BytesIO(b"".join(self.as_one(self._read(self.stream), "packed inside it")))

    def as_one(self, blocks: Iterable[Any], what: str) -> Iterator[Any]:
        """Passes on the blocks of something that is parsed at once, unless they are too many."""
        size = 0
        for block in blocks:
            size += len(block)
            self.limits.check("json_bytes", size, f"or more bytes in {self.file}, {what},")
            yield block

    def whole_lines(self, blocks: Iterable[str]) -> Iterator[str]:
        """Gives blocks that end with a line. An overlong line is refused before it fills memory."""
        rest, number = "", 1
        for block in blocks:
            lines, end, after = block.rpartition("\n")
            size = len(rest) + (block.find("\n") if end else len(block))
            self.limits.check("body_bytes", size, f"or more bytes in {self.file} line {number}")
            if end:
                yield rest + lines + end
                rest, number = "", number + block.count("\n")
            rest += after
        if rest:
            yield rest + "\n"

    def _read(self, stream: IO[Any]) -> Iterator[Any]:
        unpacked = 0
        while block := stream.read(min(_BLOCK, self.limits.body_bytes)):
            unpacked += len(block)
            if self.packed_bytes:
                self.check_expansion(unpacked, self.packed_bytes())
            yield block


@contextmanager
def opened(file: Location, limits: Limits) -> Iterator[Content]:
    kind, compression = kind_of(file.name)
    with file.open() as raw:
        # A pipe cannot say how much of it was read.
        position = raw.tell if raw.seekable() else lambda: 2**62
        if compression:
            stream = io.BufferedReader(pa.CompressedInputStream(raw, compression))
            yield Content(file, kind, stream, limits, position)
        elif kind == "zip":
            archive = zipfile.ZipFile(raw)
            names = [n for n in archive.namelist() if not (n.endswith("/") or HIDDEN.search(n))]
            if len(names) != 1 or kind_of(names[0])[1] or kind_of(names[0])[0] == "zip":
                raise InputError(f"{file}: must hold just one file, which is no archive; unpack it")
            with archive.open(names[0]) as member:
                content = Content(file, kind_of(names[0])[0], member, limits, position)
                about = archive.getinfo(names[0])
                content.check_expansion(about.file_size, about.compress_size)
                yield content
        else:
            yield Content(
                file, kind, raw if raw.seekable() else io.BufferedReader(raw), limits, None
            )
