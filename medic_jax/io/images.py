"""Loads images of any supported format as upright 8-bit RGB."""

import functools
import io
import os
import stat
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from medic_jax.errors import UserError
from medic_jax.io.files import looks_like_html

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 2**30

# Pillow knows more formats, but some would take a stray file for an image or start Ghostscript.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_PIXEL_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down"
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(source: ImageSource, *, name: str | None = None) -> Image.Image:
    """Decodes `source` into a new RGB image, rotated according to its EXIF orientation.

    Transparent parts become white, higher bit depths are scaled to 8 bits, and a file with several
    frames gives its first.

    Args:
        source: A path, the bytes of a file, a PIL image, or an array of shape (H, W) or
            (H, W, C), where C is grey, grey and alpha, RGB or RGBA.
        name: The image's name in error messages; by default its path.

    Raises:
        UserError: If `source` is not an intact image of at most `MAX_PIXELS` pixels.
    """
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
        source = _read(Path(source), name)
    name = name or "The image"
    if hasattr(source, "__array__"):
        source = _from_array(np.asarray(source), name)
    elif not isinstance(source, bytes | Image.Image):
        raise UserError(
            f"{name} is of type {type(source).__name__}. "
            "Give a path, bytes, a PIL image or a NumPy array."
        )
    decoded = _decode(source, name)
    transpose = _upright_transpose(decoded)
    image = _to_rgb(decoded, name)
    image.info.clear()  # Without EXIF data, the result is not rotated again if it is reloaded.
    return image if transpose is None else image.transpose(transpose)


def load_pixels(
    source: ImageSource, size: tuple[int, int], *, name: str | None = None
) -> np.ndarray:
    """Loads an image as uint8 (H, W, 3), resized bicubically to `size`, which is (H, W)."""
    height, width = size
    return np.array(load_image(source, name=name).resize((width, height), Image.Resampling.BICUBIC))


def read_image_bytes(path: str | os.PathLike[str]) -> bytes:
    """Returns an image file's bytes unchanged, after checking that they decode."""
    name = os.fspath(path)
    data = _read(Path(path), name)
    load_image(data, name=name)
    return data


def encode_png(pixels: np.ndarray) -> bytes:
    """Encodes uint8 (H, W, 3) pixels as PNG, compressed for speed rather than size."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read(path: Path, name: str) -> bytes:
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


def _decode(source: bytes | Image.Image, name: str) -> Image.Image:
    """Decodes all the pixels, keeping the image's own mode."""
    try:
        # MAX_PIXELS stands in for Pillow's own warning, which starts at 89 megapixels.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = _open(source, name) if isinstance(source, bytes) else source
            _check_size(*image.size, name)
            image.load()
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over {_PIXEL_LIMIT}.") from error
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{name} is not an image in a known format, or its header is damaged. "
            "Save it as PNG or JPEG."
        ) from error
    except Exception as error:  # Each decoder has its own exceptions for damaged data.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(
            f"{name} is truncated or damaged ({cause}). Copy or download it again."
        ) from error
    return image


def _open(data: bytes, name: str) -> Image.Image:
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


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{name} is {width:,} by {height:,} pixels, over {_PIXEL_LIMIT}.")
    if width * height == 0:
        raise UserError(f"{name} is empty: it is {width} by {height} pixels.")


def _upright_transpose(image: Image.Image) -> Image.Transpose | None:
    """Reads the EXIF orientation. Unlike `ImageOps.exif_transpose`, it survives damaged data."""
    try:
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):
        return None


def _to_rgb(image: Image.Image, name: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = _from_array(np.asarray(image), name)
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image.convert("RGBA")
    background = Image.new("RGB", layer.size, "white")
    background.paste(layer, mask=layer)
    return background


def _from_array(values: np.ndarray, name: str) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    has_image_shape = values.ndim == 2 or (values.ndim == 3 and 2 <= values.shape[2] <= 4)
    if not has_image_shape or values.dtype.kind not in "buif":
        raise UserError(
            f"{name} is an array of {values.dtype} with shape {values.shape}. Give numbers "
            "with shape (height, width) or (height, width, channels), with 1 to 4 channels."
        )
    _check_size(values.shape[1], values.shape[0], name)
    if values.dtype != np.uint8:
        if not np.isfinite(values).all():
            raise UserError(f"{name} has NaN or infinite pixels. Replace them with numbers.")
        black, white = _value_range(values)
        values = np.rint((values.astype(np.float64) - black) * (255 / (white - black)))
    return Image.fromarray(values.astype(np.uint8, copy=False))


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the pixel values that represent black and white.

    A conventional range is preferred to the image's own extremes, so that the two images of a
    pair are scaled alike.
    """
    low, high = float(values.min()), float(values.max())
    if low < 0:
        return low, max(high, 0)
    if values.dtype.kind in "bf":
        # Floats a little above 1 are an overshoot of 0 to 1, not a very dark 0 to 255.
        return 0, 255 if 16 <= high <= 255 else max(high, 1)
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return 0, 65535
    return 0, 255 if high <= 255 else max(high, 65535)
