"""Images as queries or candidates: named by a hash of their bytes, and decoded only to embed."""

import base64
import hashlib
import io
import re
import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import PIL.Image
import PIL.ImageOps

from pickrank.errors import InputError, first_line, quote
from pickrank.schema.parsing import Context
from pickrank.settings import Limits
from pickrank.system.storage import Location

# Pillow knows more formats, some of which it reads by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_LONGEST_PATH = 4096
URL = re.compile(r"\s*((https?|ftp):)?//[\w-]+\.\w|\s*https?://|\s*www\.", re.IGNORECASE)
# Encoders look at a few hundred pixels a side. Shrinking first keeps a batch of photos small.
_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Image:
    """An image that is known by its SHA-256, so that two copies of it are equal."""

    digest: str
    # Its path or its bytes. None where only its embedding was kept.
    source: str | bytes | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, value: Any, context: Context) -> "Image":
        """Checks a Pillow image, bytes, base64 or a path. A path needs the context's folder."""
        folder, limits = context.folder, context.limits
        if isinstance(value, Image):
            return value
        if isinstance(value, PIL.Image.Image):
            value.convert("RGB").save(packed := io.BytesIO(), "PNG")
            value = packed.getvalue()
        if isinstance(value, bytes):
            return cls._checked(value, value, limits)
        if not isinstance(value, str | PathLike):
            raise ValueError("must be a path or base64")
        text = str(value)
        if folder and is_url(text):
            raise ValueError("is a URL, which pickrank never opens; give the image itself")
        if folder and len(text) < _LONGEST_PATH and not text.startswith("data:"):
            path = (folder / text).absolute()
            if (size := path.size()) is not None:
                return _from_file(path, size, _changed_at(path), limits)
        try:
            content = base64.b64decode(text.rpartition("base64,")[2], validate=True)
        except ValueError:
            if folder:
                raise ValueError(f"there is no file {quote(text, 200)} in {folder}") from None
            raise ValueError("is not base64; the server opens no path or URL") from None
        return cls._checked(content, content, limits)

    @classmethod
    def _checked(cls, content: bytes, source: str | bytes, limits: Limits) -> Self:
        with _opened(content) as image:
            limits.check("image_pixels", image.width * image.height, "pixels")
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


def is_url(text: str) -> bool:
    """Whether the text is a web address. An s3:// URI is not, as it names a file."""
    return bool(URL.match(text))


@lru_cache(maxsize=2**16)
def _from_file(path: Location, size: int, changed_at: int, limits: Limits) -> Image:
    """Reads an image once, as a log names the same files again and again."""
    limits.check("body_bytes", size, "bytes of image")
    return Image._checked(path.read_bytes(), path.uri, limits)


def _changed_at(path: Location) -> int:
    return Path(path.uri).stat().st_mtime_ns if path.is_local else 0


def _opened(content: bytes) -> PIL.Image.Image:
    """Opens an image, which reads only its header."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
            return PIL.Image.open(io.BytesIO(content), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise ValueError("has far more pixels than the limit; shrink it") from None
    except (OSError, ValueError):
        raise ValueError(f"is not an image; use one of {', '.join(_FORMATS)}") from None
