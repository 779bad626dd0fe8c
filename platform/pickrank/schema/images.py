"""Images as queries or candidates: named by a hash of their bytes, and decoded only to embed."""

import base64
import hashlib
import io
import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import PIL.Image
import PIL.ImageOps

from pickrank.errors import InputError, first_line, quote
from pickrank.settings import Limits
from pickrank.system.storage import Location

# Pillow knows more formats, some of which it reads by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_LONGEST_PATH = 4096
# Encoders look at a few hundred pixels a side. Shrinking first keeps a batch of photos small.
_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Image:
    digest: str
    # Its path or its bytes. None where only its embedding was kept.
    source: str | bytes | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, value: Any, folder: Location | None) -> "Image":
        """A path is opened only if there is a `folder` for it, which a request never has."""
        if isinstance(value, Image):
            return value
        if isinstance(value, PIL.Image.Image):
            value.convert("RGB").save(packed := io.BytesIO(), "PNG")
            value = packed.getvalue()
        if isinstance(value, bytes):
            return cls._checked(value, value)
        if not isinstance(value, str | PathLike):
            raise ValueError("must be a path or base64")
        text = str(value)
        if folder and len(text) < _LONGEST_PATH and not text.startswith("data:"):
            path = (folder / text).absolute()
            if (size := path.size()) is not None:
                return _from_file(path, size, _changed_at(path))
        try:
            content = base64.b64decode(text.rpartition("base64,")[2], validate=True)
        except ValueError:
            if folder:
                raise ValueError(f"there is no file {quote(text, 200)} in {folder}") from None
            raise ValueError("is not base64; the server opens no path or URL") from None
        return cls._checked(content, content)

    @classmethod
    def _checked(cls, content: bytes, source: str | bytes) -> Self:
        with _opened(content) as image:
            Limits.from_environment().check("image_pixels", image.width * image.height, "pixels")
        return cls(hashlib.sha256(content).hexdigest(), source)

    def decode(self) -> PIL.Image.Image:
        name = self.source if isinstance(self.source, str) else f"the image {self.digest[:12]}"
        try:
            if self.source is None:
                raise ValueError("only its embedding was kept; use the same encoder")
            content = Location(name).read_bytes() if isinstance(self.source, str) else self.source
            if hashlib.sha256(content).hexdigest() != self.digest:
                raise ValueError("it has changed since it was read")
            with _opened(content) as image:
                image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
                return PIL.ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"{name}: cannot be decoded ({first_line(error)})") from error


@lru_cache(maxsize=2**16)
def _from_file(path: Location, size: int, changed_at: int) -> Image:
    """A log names the same files again and again."""
    Limits.from_environment().check("body_bytes", size, "bytes of image")
    return Image._checked(path.read_bytes(), path.uri)


def _changed_at(path: Location) -> int:
    return Path(path.uri).stat().st_mtime_ns if path.is_local else 0


def _opened(content: bytes) -> PIL.Image.Image:
    """Reads only the header."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
            return PIL.Image.open(io.BytesIO(content), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise ValueError("has far more pixels than the limit; shrink it") from None
    except (OSError, ValueError):
        raise ValueError(f"is not an image; use one of {', '.join(_FORMATS)}") from None
