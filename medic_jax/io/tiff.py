"""Reads a TIFF of any band count, layout, compression and number type, with tifffile."""

import contextlib
import functools
import io
import logging
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from medic_jax.errors import UserError
from medic_jax.io.rasters import TRANSPOSES, Raster
from medic_jax.io.sources import check_size

MAX_DECODED_BYTES = 2**32

_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_JPEGS = COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY
_ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA

# tifffile logs every odd tag. Whatever spoils the pixels raises an error too.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Page(NamedTuple):
    """One picture of a TIFF.

    Attributes:
        first: The directory of its pixels, or of its first band.
        shape, axes: Those of the array that `decode` returns.
    """

    first: Any
    shape: tuple[int, ...]
    axes: str
    decode: Callable[[], np.ndarray]

    def read(self, name: str) -> Raster | None:
        """Returns the values, or None if Pillow is to read this page."""
        page = self.first
        is_known = page.compression in tifffile.TIFF.DECOMPRESSORS
        if _suits_pillow(page) if is_known else _pillow_opens(page):
            return None
        if not is_known:
            raise NotImplementedError(
                f"compression {getattr(page.compression, 'name', page.compression)}"
            )
        check_size(page.imagewidth, page.imagelength, name)
        if (size := math.prod(self.shape) * page.dtype.itemsize) > MAX_DECODED_BYTES:
            raise UserError(
                f"{name} holds {size / 2**30:.1f} GiB of pixels, over the limit of "
                f"{MAX_DECODED_BYTES >> 30} GiB. Save only the bands that you need."
            )
        # Some decoders would fill the missing part with grey.
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if page.compression != COMPRESSION.NONE and end > page.parent.filehandle.size:
            raise ValueError("its pixels run past the end of the file")
        values = _bands_last(self.decode(), self.axes)
        check_size(values.shape[1], values.shape[0], name)
        return _interpret(values, page)

    def measure(self) -> tuple[int, int, int, int]:
        """Returns the width, the height, a pixel's bytes in up to four bands, and all bytes."""
        page, values = self.first, math.prod(self.shape)
        pixels, value_bytes = page.imagewidth * page.imagelength, np.dtype(page.dtype).itemsize
        pixel_bytes = max(min(values // max(pixels, 1), 4) * value_bytes, 4)  # RGB takes 4.
        tile_bytes = math.prod(page.chunks) * value_bytes  # A tile may exceed the image.
        total = max(values * value_bytes, tile_bytes, pixels * pixel_bytes)
        return page.imagewidth, page.imagelength, pixel_bytes, total


def list_pages(data: bytes, *, pages_are_bands: bool) -> Iterator[Page]:
    """Yields at least one page. Thumbnails, overviews and masks are not pages.

    Args:
        pages_are_bands: Whether a stack of grey pages is one image even if the file does not say.
    """
    # An OME-TIFF may name other files, which must not be opened.
    file: Any = tifffile.TiffFile(io.BytesIO(data), _multifile=False)
    if not file.pages:
        raise ValueError("it has no image directory")
    series = functools.cache(lambda: {x.keyframe.index: x for x in file.series})
    may_stack = pages_are_bands or file.flags - {"uniform", "shaped"}
    taken: set[int] = set()
    for index in range(len(file.pages)):
        if index in taken or (page := file.pages.get(index)).is_reduced or page.is_mask:
            continue
        # Finding the series is slow in a long file, so it waits for a page that may start a stack.
        is_grey = "S" not in page.axes and page.photometric != PHOTOMETRIC.PALETTE
        has_third_axis = (page.shaped_description or "").count(",") > 1
        stack = series().get(index) if is_grey and (may_stack or has_third_axis) else None
        if stack is not None and (pages_are_bands or "C" in stack.axes or stack.axes == "QYX"):
            yield from _split(stack)
            taken.update(x.index for x in stack if x is not None)
        else:
            yield Page(page, page.shape, page.axes, page.asarray)
            taken.add(index)
    if not taken:  # An overview may have been saved on its own.
        page = file.pages.first
        yield Page(page, page.shape, page.axes, page.asarray)


def is_newly_readable(path: str | os.PathLike[str]) -> bool:
    """Whether this TIFF was taken for damaged, and left out, before `data.reader_version` 4."""
    with contextlib.suppress(Exception), tifffile.TiffFile(path, _multifile=False) as file:
        page: Any = file.pages.first
        is_shallow = np.max(page.bitspersample) < 8 and page.samplesperpixel == 1
        return (page.photometric in _MODES or is_shallow) and not _suits_pillow(page)
    return False


def _pillow_opens(page: Any) -> bool:
    is_misread = page.parent.is_bigtiff and page.parent.byteorder == ">"
    return page.compression in TiffImagePlugin.COMPRESSION_INFO and not is_misread


def _suits_pillow(page: Any) -> bool:
    """Pillow reads the usual forms of what tifffile leaves unconverted, with chroma subsampling."""
    if not _pillow_opens(page):
        return False
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return page.bitspersample in (8, 16) and not set(page.extrasamples) & set(_ALPHAS)
    if page.photometric in _MODES:
        layout = page.photometric, page.planarconfig, page.compression
        is_raw_planes = layout == (PHOTOMETRIC.YCBCR, PLANARCONFIG.SEPARATE, COMPRESSION.NONE)
        return page.bitspersample == 8 and not is_raw_planes
    return page.bitspersample in (1, 2, 4) and page.samplesperpixel == 1


def _split(stack: Any) -> Iterator[Page]:
    """Yields each time step or slice of a stack whose directories are bands."""
    if stack.ndim <= 3 or stack.axes[-2:] != "YX" or len(stack) != math.prod(stack.shape[:-2]):
        yield Page(stack.keyframe, stack.shape, stack.axes, stack.asarray)
        return
    band = stack.axes.index("C") if "C" in stack.axes else stack.ndim - 3
    grid = np.moveaxis(np.arange(len(stack)).reshape(stack.shape[:-2]), band, -1)
    shape = stack.shape[band], *stack.shape[-2:]
    for keys in grid.reshape(-1, shape[0]).tolist():
        decode = functools.partial(stack.parent.asarray, keys, series=stack)
        yield Page(stack.keyframe, shape, "CYX", decode)


def _bands_last(values: np.ndarray, axes: str) -> np.ndarray:
    """Reshapes to (H, W, C), taking the first of any time steps or slices."""
    if axes == "QYX" and values.shape[2] < min(values.shape[:2]):
        return values  # tifffile saves an array of shape (H, W, C) as H pages, unless told not to.
    others = [axis for axis in axes if axis not in "YX"]
    band = next((axis for axis in "SC" if axis in axes), others[-1] if others else None)
    order = [axes.index(axis) for axis in ("Y", "X", band) if axis]
    values = np.moveaxis(values, order, range(len(order)))
    while values.ndim > 3:
        values = values[..., 0]
    return np.atleast_3d(values)


def _interpret(values: np.ndarray, page: Any) -> Raster:
    nodata = None
    with contextlib.suppress(ValueError):  # `page.nodata` is 0 where the file declares none.
        nodata = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    if values.dtype.kind == "c":  # Radar products are complex, and shown by amplitude.
        values = np.abs(values)
    if values.dtype.kind == "b" or (values.dtype == np.uint8 and page.bitspersample in range(2, 8)):
        values = values.astype(np.uint16)  # So that its few levels are stretched.

    colors = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    extras = list(page.extrasamples)
    if page.photometric in _MODES:
        values = _to_rgb(values, page)
    elif page.photometric == PHOTOMETRIC.PALETTE:
        palette = (page.colormap.T >> 8).astype(np.uint8)
        values, colors = np.dstack([palette[values[..., 0]], values[..., 1:]]), 3
    elif page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        white = 2**page.bitspersample - 1 if values.dtype.kind == "u" else 0
        values = values.astype(np.float64) if values.dtype.kind == "i" else values
        values[..., 0] = white - values[..., 0]
        nodata = None if nodata is None else white - nodata
    if page.bitspersample == 1 and page.photometric != PHOTOMETRIC.PALETTE:
        values = values.astype(np.uint8) * np.uint8(255)
    if not extras and (colors, page.samplesperpixel) == (3, 4):
        extras = [EXTRASAMPLE.UNASSALPHA]
    first_extra = values.shape[2] - len(extras)
    alpha_band = next((at for at, kind in enumerate(extras, first_extra) if kind in _ALPHAS), None)
    transpose = TRANSPOSES.get(page.tags.valueof("Orientation", 1))
    premultiplied = EXTRASAMPLE.ASSOCALPHA in extras
    return Raster(values, nodata, alpha_band, premultiplied, transpose, page.iccprofile)


def _to_rgb(values: np.ndarray, page: Any) -> np.ndarray:
    """Converts the colour bands at 8 bits, and keeps any others."""
    mode = _MODES[page.photometric]
    is_interleaved = page.planarconfig == PLANARCONFIG.CONTIG and not page.extrasamples
    if mode == "YCbCr" and page.compression in _JPEGS and is_interleaved:
        return values  # tifffile has converted it.
    count = Image.getmodebands(mode)
    if values.shape[2] < count or page.bitspersample < 8:
        raise NotImplementedError(f"{mode} in {values.shape[2]} bands of {page.bitspersample} bits")
    if values.dtype.kind == "f":
        levels = np.rint(np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)
    else:
        levels = (values >> (page.bitspersample - 8)).astype(np.uint8)
    image = Image.frombytes(mode, values.shape[1::-1], levels[..., :count].tobytes())
    return np.dstack([np.asarray(image.convert("RGB")), levels[..., count:]])
