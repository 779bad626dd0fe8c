"""What pickrank's stored folders share: a versioned manifest, and all-or-nothing writing."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from pickrank.errors import InputError, first_line


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists; remove it, or choose another folder")


@contextmanager
def writing_folder(folder: Path) -> Iterator[Path]:
    """Gives a scratch folder that becomes `folder` only if the block ends without an error."""
    check_free(folder)
    folder = folder.resolve()
    (scratch := _scratch_beside(folder)).mkdir()
    try:
        yield scratch
        scratch.replace(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def writing_file(path: Path) -> Iterator[TextIO]:
    """Gives a text file that replaces `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():
        # A pipe or a device cannot be replaced.
        with path.open("w", encoding="utf-8") as file:
            yield file
        return
    scratch = _scratch_beside(path := path.resolve())
    try:
        with scratch.open("w", encoding="utf-8") as file:
            yield file
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def read_manifest(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = manifest["format_version"] > newest_version
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is missing or damaged ({first_line(error)})") from error
    if is_newer:
        raise InputError(
            f"{path}: has format version {manifest['format_version']}, and this pickrank reads "
            f"up to {newest_version}; upgrade pickrank"
        )
    return manifest
