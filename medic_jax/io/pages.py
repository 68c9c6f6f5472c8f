"""The pages or frames of an image."""

import copy
import itertools
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageMode
from PIL.TiffImagePlugin import TiffImageFile

from medic_jax.errors import UserError
from medic_jax.io import images
from medic_jax.io.rasters import Raster
from medic_jax.io.sources import (
    TIFF_STARTS,
    ImageSource,
    Named,
    check_size,
    explain_errors,
    open_image,
    read_contents,
)

MAX_PAGES = 1_000
MAX_TOTAL_PIXELS = 4 * 10**9

_PAGED_FORMATS = "TIFF", "GIF", "PNG", "WEBP", "AVIF"  # Further images in the others are previews.


class Header(NamedTuple):
    """What a file says about the memory of its largest page.

    Attributes:
        pixel_bytes: The bytes of one decoded pixel, in the at most four bands that are shown.
        decoded_bytes: The bytes of all pixels, in all bands.
    """

    format: str = ""
    width: int = 0
    height: int = 0
    pixel_bytes: int = 0
    decoded_bytes: int = 0


class Pages:
    """An image's pages, which are decoded one at a time, by one thread.

    A PIL image gives all its frames, unless its owner has moved it to a later one.
    """

    def __init__(self, image: Named, *, keep_bands: bool = False) -> None:
        self.name, self.reduction = image.name, image.reduction
        self._contents = contents = read_contents(image.source, self.name, any_channels=keep_bands)
        self._file = contents if isinstance(contents, Image.Image) else None
        self._frames, self._tiff_pages, headers = [0], list[Any](), [Header()]
        with explain_errors(self.name):
            if isinstance(contents, bytes) and contents.startswith(TIFF_STARTS):
                from medic_jax.io.tiff import list_pages  # tifffile is slow to import.

                listed = list_pages(contents, pages_are_bands=keep_bands)
                self._tiff_pages = list(itertools.islice(listed, MAX_PAGES + 1))
                self._frames = [page.first.index for page in self._tiff_pages]
                headers = [Header("TIFF", *page.measure()) for page in self._tiff_pages]
            elif not isinstance(contents, np.ndarray):
                self._frames = _frames(self._open())
                headers = [_header(self._open(), contents)] * len(self)
        self.header = max(headers, key=lambda header: header.decoded_bytes)
        self.unit = "page" if self.header.format == "TIFF" else "frame"
        for header in set(headers) - {Header()}:
            check_size(header.width, header.height, self.name)
        if len(self) > MAX_PAGES or sum(x.width * x.height for x in headers) > MAX_TOTAL_PIXELS:
            raise UserError(
                f"{self.name} is over the limit of {MAX_PAGES:,} {self.unit}s, or of "
                f"{MAX_TOTAL_PIXELS // 10**6:,} megapixels in all. Split both files into shorter "
                "ones, and caption the two folders."
            )

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, number: int) -> Named:
        """Returns a page, counted from 1."""
        if not 1 <= number <= len(self):
            raise UserError(f"{self.name} has no {self.unit} {number}, only {len(self)}.")
        page: ImageSource | Raster | None = None
        with explain_errors(self.name):
            if number == 1 and self._file is not self._contents:
                page = copy.copy(self._contents)  # Bytes are read just as training reads them.
            elif self._tiff_pages:
                page = self._tiff_pages[number - 1].read(self.name)
            if page is None:
                if (file := self._open()).tell() != self._frames[number - 1]:
                    file.seek(self._frames[number - 1])
                page = images.upright_copy(file, self.name)
        return Named(page, self.name, self.reduction)

    def rewind(self) -> None:
        """Returns a caller's PIL image to the frame at which it was given."""
        if self._file is self._contents and len(self) > 1:
            self._open().seek(0)

    def _open(self) -> Image.Image:
        if self._file is None:
            assert isinstance(self._contents, bytes)
            self._file = open_image(self._contents, self.name)
        return self._file


def _header(file: Image.Image, contents: bytes | Image.Image) -> Header:
    mode = ImageMode.getmode(file.mode)  # Pillow pads a pixel of several bands to 4 bytes.
    size = np.dtype(mode.typestr).itemsize if len(mode.bands) == 1 else 4
    if isinstance(contents, bytes) and images.may_be_deep_color(contents):
        size = max(size, 2 * len(mode.bands))
    return Header(file.format or "", *file.size, size, file.width * file.height * size)


def _frames(file: Image.Image) -> list[int]:
    """Lists the frames that are pages, up to one more than the limit."""
    if file.tell() or file.format not in _PAGED_FORMATS or _is_closed(file):
        return [file.tell()]
    if not isinstance(file, TiffImageFile):
        return list(range(min(getattr(file, "n_frames", 1), MAX_PAGES + 1)))
    frames = list(itertools.islice(images.seek_pages(file), MAX_PAGES + 1))
    file.seek(0)
    return frames or [0]


def _is_closed(file: Image.Image) -> bool:
    """An image that has left its `with` block has only the frame that was loaded."""
    try:
        return bool(getattr(getattr(file, "_fp", None), "closed", False))
    except ValueError:
        return True
