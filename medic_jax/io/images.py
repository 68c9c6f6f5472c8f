"""Loads images of any supported format as upright 8-bit RGB."""

import contextlib
import dataclasses
import io
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from medic_jax.config.settings import Resize
from medic_jax.errors import UserError
from medic_jax.io import legacy_scaling
from medic_jax.io.colors import changes_colors, on_backdrop, plain
from medic_jax.io.heap import return_freed_memory
from medic_jax.io.rasters import TRANSPOSES, Raster, fit_range
from medic_jax.io.sources import (
    TIFF_STARTS,
    ImageSource,
    check_size,
    explain_errors,
    named,
    open_image,
    read_contents,
    read_file,
)

# How models and the feature cache's keys name the filter of each `features.resize`.
FILTER_NAMES: dict[Resize, str] = {"pillow": "bicubic", "opencv": "opencv_cubic"}

_JPEG_2000 = b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51"
_GREY_NETPBM = b"P2", b"P5", b"Pf"
_STRIP_PIXELS = 2**20
_NEW_SUBFILE_TYPE, _SUBFILE_TYPE = 254, 255


def load_image(source: ImageSource | Raster, *, name: str | None = None) -> Image.Image:
    """Decodes `source` into a new RGB image, rotated according to its EXIF orientation.

    Transparent parts become white, and a file with several frames gives its first. An image of over
    8 bits is stretched by its own percentiles, so load a pair with `scaling.Scaling` instead.

    Args:
        source: A path, the bytes of a file, a PIL image, or an array of shape (H, W) or
            (H, W, C), where C is grey, grey and alpha, RGB or RGBA.
        name: The image's name in error messages; by default its path.

    Raises:
        UserError: If `source` is not an intact image of at most `MAX_PIXELS` pixels.
    """
    name = name or named(source).name
    if isinstance(image := decode(source, name), Raster):
        raster = image.select((), name)
        image = raster.to_image(fit_range([raster.sample()]))
    return on_backdrop(image)


def decode(
    source: ImageSource | Raster, name: str, *, keep_bands: bool = False, reduction: int = 1
) -> Image.Image | Raster:
    """Returns an ordinary picture upright and `plain`, and any other image as its stored values.

    Args:
        keep_bands: Whether bands will be chosen, so that an array may have any number of them.
        reduction: Divides the image's sides, rounding down, before any copy of it is made.
    """
    if isinstance(source, Raster):
        return source.reduce(reduction)
    source = read_contents(source, name, any_channels=keep_bands)
    if reduction > 1:  # The image before this one may have left a full-size gap in the heap.
        return_freed_memory()
    if isinstance(source, np.ndarray):
        if source.dtype == np.uint8 and not keep_bands:
            return _plain(_reduce(Image.fromarray(source), reduction), name)
        return _raster(source).reduce(reduction)
    if isinstance(source, bytes) and source.startswith(TIFF_STARTS):
        from medic_jax.io.tiff import list_pages  # tifffile is slow to import.

        with explain_errors(name):
            raster = next(list_pages(source, pages_are_bands=keep_bands)).read(name)
        if raster:
            return raster.reduce(reduction)
    image = _reduce(_decode_with_pillow(source, name), reduction)
    if raster := _deep_raster(source, image, name, reduction):
        profile = image.info.get("icc_profile")
        return dataclasses.replace(raster, transpose=_upright_transpose(image), profile=profile)
    picture = _plain(image, name)
    if keep_bands and isinstance(source, bytes) and source.startswith(TIFF_STARTS):
        return Raster(np.asarray(on_backdrop(picture)))
    return picture


def load_legacy(source: ImageSource | Raster, name: str, reduction: int = 1) -> Image.Image:
    """Loads an image with Pillow alone, as it was for a model that stores no scaling."""
    source = read_contents(source, name)
    if isinstance(source, np.ndarray):
        source = Image.fromarray(legacy_scaling.to_8_bits(source, name))
    return on_backdrop(_plain(_reduce(_decode_with_pillow(source, name), reduction), name))


def upright_copy(image: Image.Image, name: str) -> Image.Image:
    """Copies the current frame, so that it loads alike whatever then happens to `image`."""
    transpose = _upright_transpose(_decode_with_pillow(image, name))
    copy = image.copy() if transpose is None else image.transpose(transpose)
    copy.info = {key: x for key, x in image.info.items() if key in ("icc_profile", "transparency")}
    return copy


def seek_pages(tiff: TiffImageFile) -> Iterator[int]:
    """Moves to each directory that is no thumbnail, overview or mask, and yields its index."""
    with contextlib.suppress(EOFError):
        for index in itertools.count():
            try:
                tiff.seek(index)
            except SyntaxError:  # Pillow has no mode for a mask, but it has read the tags.
                if not _is_preview(tiff):
                    raise
            if not _is_preview(tiff):
                yield index


def _is_preview(tiff: TiffImageFile) -> bool:
    kind, old_kind = (tiff.tag_v2.get(x, 0) for x in (_NEW_SUBFILE_TYPE, _SUBFILE_TYPE))
    return bool(kind & 0b101) or old_kind == 2


def is_ordinary(data: bytes) -> bool:
    """Whether a file's first bytes show that no choice of bands or range can affect it."""
    return not (data.startswith((*TIFF_STARTS, *_JPEG_2000, *_GREY_NETPBM)) or _is_16_bit_png(data))


def has_profile(data: bytes) -> bool:
    """Whether an ordinary picture's header has a profile that changes its colours."""
    with contextlib.suppress(UserError), explain_errors(""):  # It may be a file of features.
        return changes_colors(open_image(data, "").info.get("icc_profile"))
    return False


def load_pixels(
    source: ImageSource, size: tuple[int, int], *, resize: Resize = "pillow"
) -> np.ndarray:
    """Loads an image as uint8 (H, W, 3), resized bicubically to `size`, which is (H, W).

    Pillow's filter widens as it shrinks an image, which anti-aliases it. OpenCV's does not.
    """
    image, (height, width) = load_image(source), size
    if resize == "pillow":
        return np.array(image.resize((width, height), Image.Resampling.BICUBIC))
    import cv2  # It is slow to import.

    return cv2.resize(np.asarray(image), (width, height), interpolation=cv2.INTER_CUBIC)


def read_image_bytes(path: str | os.PathLike[str]) -> bytes:
    """Returns an image file's bytes unchanged, after checking that they decode."""
    name = os.fspath(path)
    data = read_file(Path(path), name)
    decode(data, name)
    return data


def encode_png(pixels: np.ndarray) -> bytes:
    """Encodes uint8 (H, W, 3) pixels as PNG, compressed for speed rather than size."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _decode_with_pillow(source: bytes | Image.Image, name: str) -> Image.Image:
    """Decodes all the pixels, keeping the image's own mode."""
    with explain_errors(name):
        image = open_image(source, name) if isinstance(source, bytes) else source
        if isinstance(image, TiffImageFile) and image is not source:
            image.seek(next(seek_pages(image), 0))
        check_size(*image.size, name)
        image.load()
    return image


def _reduce(image: Image.Image, factor: int) -> Image.Image:
    """Averages squares of pixels, converting one strip at a time. Deep values are sampled."""
    if factor == 1:
        return image
    width, height = (max(side // factor, 1) for side in image.size)
    right, bottom = min(width * factor, image.width), min(height * factor, image.height)
    if image.mode.startswith(("I", "F")):  # An average would blend in the value for missing data.
        return image.resize((width, height), Image.Resampling.NEAREST, (0, 0, right, bottom))
    reduced = Image.new(plain(image.crop((0, 0, 1, 1))).mode, (width, height))
    reduced.info = {key: value for key, value in image.info.items() if key != "transparency"}
    rows = max(_STRIP_PIXELS // (right * factor), 1) * factor
    for top in range(0, bottom, rows):
        strip = image.crop((0, top, right, min(top + rows, bottom)))
        reduced.paste(plain(strip).reduce(factor), (0, top // factor))
    return reduced


def _deep_raster(
    source: bytes | Image.Image, image: Image.Image, name: str, reduction: int
) -> Raster | None:
    """The values of an image of over 8 bits. In colour, Pillow keeps only their top 8 bits."""
    if image.mode.startswith(("I", "F")):
        return _raster(np.asarray(image))
    if not (isinstance(source, bytes) and may_be_deep_color(source)):
        return None
    import imagecodecs  # It is slow to import.

    if reduction > 1:  # Pillow's full-size image has just been freed.
        return_freed_memory()
    with explain_errors(name):
        read = imagecodecs.png_decode if _is_16_bit_png(source) else imagecodecs.jpeg2k_decode
        values = read(source)
    return None if values.dtype == np.uint8 else _raster(values).reduce(reduction)


def may_be_deep_color(data: bytes) -> bool:
    return _is_16_bit_png(data) or data.startswith(_JPEG_2000)


def _is_16_bit_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG") and data[24:25] == b"\x10"


def _upright_transpose(image: Image.Image) -> Image.Transpose | None:
    """Reads the EXIF orientation. Unlike `ImageOps.exif_transpose`, it survives damaged data."""
    try:
        return TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):
        return None


def _plain(image: Image.Image, name: str) -> Image.Image:
    transpose = _upright_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = Image.fromarray(legacy_scaling.to_8_bits(np.asarray(image), name))
    return plain(image) if transpose is None else plain(image).transpose(transpose)


def _raster(values: np.ndarray) -> Raster:
    values = np.atleast_3d(values)
    return Raster(values, alpha_band={2: 1, 4: 3}.get(values.shape[2]))
