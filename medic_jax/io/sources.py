"""Opens and checks what a user gives as an image, without decoding its pixels."""

import contextlib
import functools
import io
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io.files import looks_like_html
from medic_jax.io.rasters import Raster

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 2**30
TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"

# Pillow knows more formats, but some would take a stray file for an image or start Ghostscript.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_PIXEL_LIMIT = (
    f"the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down, or cut both images into "
    "tiles and caption the two folders of tiles"
)


class Named(NamedTuple):
    """An image with its name in messages, and a number that divides its sides to save memory."""

    source: ImageSource | Raster
    name: str
    reduction: int = 1


def named(source: ImageSource | Raster | Named) -> Named:
    if isinstance(source, Named):
        return source
    return Named(
        source, os.fspath(source) if isinstance(source, str | os.PathLike) else "The image"
    )


def read_contents(
    source: object, name: str, *, any_channels: bool = False
) -> bytes | Image.Image | np.ndarray:
    """Reads a path's file, and checks that anything else can be an image."""
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), name)
    if hasattr(source, "__array__"):
        return _check_array(np.asarray(source), name, any_channels)
    if not isinstance(source, bytes | Image.Image):
        raise UserError(
            f"{name} is of type {type(source).__name__}. "
            "Give a path, bytes, a PIL image or a NumPy array."
        )
    return source


def read_file(path: Path, name: str) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise UserError(f"{name} is {kind}. Give the path of an image file.")
        if status.st_size > MAX_FILE_BYTES:
            raise UserError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB, the limit for an image.")
        return path.read_bytes()
    except FileNotFoundError as error:
        is_address = path.parts[0] in ("http:", "https:")
        remedy = "Download it and give its path" if is_address else "Check the path"
        raise UserError(f"{name} does not exist as a file. {remedy}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{name!r} is not a valid path: {error}.") from error


@contextlib.contextmanager
def explain_errors(name: str) -> Iterator[None]:
    """Turns a decoder's errors into messages. `MAX_PIXELS` stands in for Pillow's size warning."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except (UserError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over {_PIXEL_LIMIT}.") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{name} is not an image in a known format, or its header is damaged. "
            "Save it as PNG or JPEG."
        ) from error
    except NotImplementedError as error:
        raise UserError(
            f"{name} is stored in a way that cannot be read ({error}). Save it as PNG, or as a "
            "TIFF in RGB with LZW compression."
        ) from error
    except Exception as error:  # Each decoder has its own exceptions for damaged data.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(
            f"{name} is truncated or damaged ({cause}). Copy or download it again."
        ) from error


def open_image(data: bytes, name: str) -> Image.Image:
    """Opens an image, reading only its header."""
    if not data:
        raise UserError(f"{name} is empty. Copy or download it again.")
    if looks_like_html(data):
        raise UserError(f"{name} is a web page, not an image. Its download failed; fetch it again.")
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        _register_heif()
        return Image.open(io.BytesIO(data), formats=["HEIF"])


@functools.cache
def _register_heif() -> None:
    import pillow_heif  # Its codecs are large, and most processes never need them.

    pillow_heif.register_heif_opener()


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{name} is {width:,} by {height:,} pixels, over {_PIXEL_LIMIT}.")
    if width * height == 0:
        raise UserError(f"{name} is empty: it is {width} by {height} pixels.")


def _check_array(values: np.ndarray, name: str, any_channels: bool) -> np.ndarray:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    most_channels = max(4, min(values.shape[:2], default=0)) if any_channels else 4
    has_channels = values.ndim == 3 and 2 <= values.shape[2] <= most_channels
    if not (values.ndim == 2 or has_channels) or values.dtype.kind not in "buif":
        raise UserError(
            f"{name} is an array of {values.dtype} with shape {values.shape}. Give numbers with "
            "shape (height, width) or (height, width, channels). With over 4 channels, set bands."
        )
    check_size(values.shape[1], values.shape[0], name)
    if values.dtype.kind == "f" and not np.isfinite(values).any():
        raise UserError(f"{name} has only NaN or infinite pixels. Replace them with numbers.")
    return values * np.uint8(255) if values.dtype.kind == "b" else values
