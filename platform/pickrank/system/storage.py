"""Files on this machine or in an object store, written all or nothing."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self, TextIO

import pyarrow as pa
from pyarrow import fs

from pickrank.credentials import without_credentials
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.settings import make_folder


class UnreachableError(PickrankError):
    """An object store failed. Another try may work."""


@dataclass(frozen=True, order=True)
class Location:
    """A file or folder, named by a local path or by a URI such as s3://bucket/key."""

    uri: str

    @classmethod
    def of(cls, place: "str | PathLike[str] | Location") -> Self:
        """Makes a location from a path or URI, expanding `~` and dropping a trailing slash."""
        text = str(place).removeprefix("file://")
        if (bare := without_credentials(text)) != text:
            # It would be copied into logs, jobs and runs, and pyarrow takes it for part of a name.
            raise InputError(
                f"{bare}: a URI may hold no user, password or signature; give those in the "
                "environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser()))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        """Joins a name to this location. As with paths, an absolute name stands for itself."""
        if "://" in name or Path(name).is_absolute():
            return Location.of(name)
        return Location.of(f"{self.uri}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return Path(self.uri).name

    @property
    def parent(self) -> "Location":
        return Location(str(Path(self.uri).parent) if self.is_local else self.uri.rsplit("/", 1)[0])

    def absolute(self) -> "Location":
        return Location(str(Path(self.uri).resolve())) if self.is_local else self

    def exists(self) -> bool:
        return bool(self._info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info().type == fs.FileType.Directory)

    def size(self) -> int | None:
        """Returns the size in bytes, or None if this is not a plain file."""
        size: int | None = self._info().size
        return size

    def files(self) -> list[str]:
        """Returns the sorted names of all files below this folder, relative to it."""
        system, path = self._resolved()
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return sorted(info.path[len(path) :].lstrip("/") for info in found if info.is_file)

    def open(self, compression: str | None = None) -> pa.NativeFile:
        """Opens the file for reading. A plain file opened without compression can seek."""
        system, path = self._resolved()
        if self.is_local and self.size() is None:  # A pipe, which pyarrow would try to seek in.
            return pa.input_stream(Path(self.uri).open("rb"), compression)
        if compression:
            return system.open_input_stream(path, compression)
        return system.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Yields a file to write. Readers see the old file or the whole new one, never a part."""
        system, path = self._resolved()
        committing = _replacing(Path(path)) if self.is_local else _uploading(system, path)
        with committing as scratch, pa.OSFile(str(scratch), "wb") as file:
            yield file

    def write_bytes(self, content: bytes | memoryview) -> None:
        with self.create() as file:
            file.write(content)

    def remove_folder(self) -> None:
        """Removes the folder with all that it holds, and ignores a failure to do so."""
        system, path = self._resolved()
        with suppress(OSError):
            system.delete_dir(path)

    def _info(self) -> fs.FileInfo:
        system, path = self._resolved()
        try:
            return system.get_file_info(path)
        except OSError as error:
            if self.is_local:  # Such as a name that is too long to be a file's.
                return fs.FileInfo(path, fs.FileType.NotFound)
            raise UnreachableError(f"{self}: cannot be reached ({first_line(error)})") from error

    def _resolved(self) -> tuple[fs.FileSystem, str]:
        """Returns pyarrow's file system for this location, and the path within it."""
        if self.is_local:
            return fs.LocalFileSystem(), str(Path(self.uri).absolute())
        scheme, _, path = self.uri.partition("://")
        bucket = path.partition("/")[0]
        return _file_system(f"{scheme}://{bucket}"), path


Place = str | PathLike[str] | Location


@lru_cache
def _file_system(bucket: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(bucket)[0]
    except (OSError, pa.ArrowException) as error:
        kind = UnreachableError if isinstance(error, OSError) else InputError
        raise kind(f"{bucket}: cannot be reached ({first_line(error)})") from error


def check_free(folder: Location) -> None:
    """Raises InputError unless the folder is missing or holds no files."""
    if folder.exists() and (not folder.is_folder() or folder.files()):
        raise InputError(f"{folder}: already exists; remove it, or choose another folder")


@contextmanager
def writing_folder(folder: Location) -> Iterator[Location]:
    """Yields a scratch folder that becomes `folder` only if the block ends without an error.

    An object store cannot rename, so there the block writes straight into `folder`. Write the
    manifest last: a folder without one is not read.
    """
    check_free(folder)
    folder = folder.absolute()
    scratch = Location.of(_scratch_beside(Path(folder.uri))) if folder.is_local else folder
    try:
        yield scratch
        if folder.is_local:
            Path(scratch.uri).replace(folder.uri)
    except BaseException:
        scratch.remove_folder()
        raise


@contextmanager
def writing_text(target: Location) -> Iterator[TextIO]:
    """Yields a text file that replaces `target` only if the block ends without an error."""
    if target.is_local and Path(target.uri).exists() and not Path(target.uri).is_file():
        # A pipe or a device cannot be replaced.
        with Path(target.uri).open("w", encoding="utf-8") as device:
            yield device
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8") as scratch:
        yield scratch
        scratch.seek(0)
        with target.absolute().create() as file:
            shutil.copyfileobj(scratch.buffer, file)  # type: ignore[type-var]


@contextmanager
def scratch_folder() -> Iterator[Location]:
    with tempfile.TemporaryDirectory(prefix="pickrank-") as folder:
        yield Location(folder)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file that takes the path's place if the block ends without an error."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _uploading(system: fs.FileSystem, path: str) -> Iterator[Path]:
    """Yields a scratch file that is uploaded if the block ends without an error.

    Writing straight to the object store could leave part of a file there: pyarrow's stream commits
    what it has whenever it is closed, even by an error.
    """

    def upload(scratch: Path) -> None:
        # Not `fs.copy_files`, which ignores an error at the end of the upload.
        with pa.memory_map(str(scratch)) as source:
            content = source.read_buffer()
            with system.open_output_stream(path, compression=None) as target:
                target.write(content)

    with scratch_folder() as folder, ThreadPoolExecutor(1) as thread:
        scratch = Path(folder.uri, "upload")
        yield scratch
        # Ctrl-C interrupts only the main thread, so it cannot close the stream early.
        thread.submit(upload, scratch).result()


def _scratch_beside(path: Path) -> Path:
    """Returns a new hidden name in the path's folder, and makes that folder if need be."""
    make_folder(path.parent)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def read_manifest(path: str, read: Callable[[], bytes], newest_version: int) -> dict[str, Any]:
    """Parses the JSON manifest that `read` returns, and refuses one that is damaged or too new.

    `path` only names the file in errors.
    """
    try:
        manifest: dict[str, Any] = json.loads(read())
        version = int(manifest["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is missing or damaged ({first_line(error)})") from error
    check_format_version(path, version, newest_version)
    return manifest


def check_format_version(what: str, version: int, newest_version: int) -> None:
    """Raises InputError if `what` is stored in a newer format than this pickrank can read."""
    if version > newest_version:
        raise InputError(
            f"{what}: has format version {version}, and this pickrank reads up to "
            f"{newest_version}; upgrade pickrank"
        )
