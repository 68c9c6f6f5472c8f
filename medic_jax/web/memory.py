"""Estimates, from the headers of pictures, how much memory it takes to caption them.

The constants count the copies that are alive at once. benchmarks/serve_memory.py checks them.

Uploads are never written to disk. They get eight times `--upload_megabytes` of the memory, but no
more than a quarter unless one upload needs it. When that is full, the oldest unfinished upload gets
a 503.

The rest, 1,400 MB by default, is for captioning. The server estimates each pair's memory from the
files' headers, and starts pairs in order of arrival, as many at once as fit. The queue holds eight
times that much, so with the defaults eight clients never get a 503. An accepted batch is always
finished, unless its client disconnects.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from medic_jax.errors import UserError
from medic_jax.io.images import is_ordinary
from medic_jax.io.pages import Header, Pages
from medic_jax.io.sources import Named
from medic_jax.photos import registration

_MODEL_BYTES = 150 * 10**6  # What a model takes for a pair of any size.
_CAMERA_FORMATS = "JPEG", "MPO", "HEIF"  # Any other may be a screen, which is compared whole.
_SMALL_PIXELS = 2048**2  # A picture of this size is reduced no further.
_LINE_BYTES = 64  # Row pointers and resizing weights, which matter for very thin pictures.
# A decoder's peak, in multiples of its output. Progressive JPEG keeps all its coefficients.
_DECODER_COPIES = {"PNG": 1, "GIF": 2, "TIFF": 2, "JPEG": 2.5, "MPO": 2.5, "HEIF": 4, "WEBP": 4}
_OTHER_DECODER_COPIES = 5
_PAGE_COPIES = 3  # An animation's decoder keeps two frames, and the page is a copy of one.


class Plan(NamedTuple):
    """By how much to divide the sides of each picture, and the bytes that they then take."""

    reductions: tuple[int, ...]
    peak: int


class _File(NamedTuple):
    header: Header
    is_ordinary: bool
    is_paged: bool


def plan(
    files: Sequence[bytes], memory_bytes: int, *, keep_bands: bool = False, is_strict: bool = False
) -> Plan:
    """Reduces the largest pictures until they fit. If that cannot help, the peak stays over."""
    described = [_describe(data, keep_bands) for data in files]
    factors = (1,) * len(files)
    while True:
        sizes = [x.width * x.height / k**2 for (x, *_), k in zip(described, factors, strict=True)]
        peak = _peak(described, sizes, is_strict) + sum(map(len, files))
        if is_strict or peak <= memory_bytes or max(sizes) <= _SMALL_PIXELS:
            return Plan(factors, peak)
        factors = tuple(x + (size == max(sizes)) for x, size in zip(factors, sizes, strict=True))


def _peak(files: Sequence[_File], sizes: Sequence[float], is_strict: bool) -> int:
    """The larger of two stages: decoding each picture in turn, and captioning `sizes` pixels."""
    decoded = decoding = always = 0.0
    captioning: float = _MODEL_BYTES
    for (header, is_plain, is_paged), pixels in zip(files, sizes, strict=True):
        copies = _DECODER_COPIES.get(header.format, _OTHER_DECODER_COPIES)
        decoded += pixels * max(header.pixel_bytes, 4)
        decoding = max(decoding, decoded + header.decoded_bytes * copies)
        # An RGB image and an array of it, or else the many steps from stored values to RGB.
        captioning += pixels * (8 if is_plain else 12 + 1.5 * header.pixel_bytes)
        is_photograph = header.format in _CAMERA_FORMATS
        captioning += 12 * (min(pixels, registration.MAX_PIXELS) if is_photograph else pixels)
        captioning += is_strict * header.decoded_bytes * 2
        always += _LINE_BYTES * (header.width + header.height)
        always += (
            is_paged * _PAGE_COPIES * max(header.decoded_bytes, 4 * header.width * header.height)
        )
    return round(max(decoding, captioning) + always)


def _describe(data: bytes, keep_bands: bool) -> _File:
    with contextlib.suppress(UserError):  # Decoding fails on it too, and reports the cause.
        pages = Pages(Named(data, ""), keep_bands=keep_bands)
        return _File(pages.header, is_ordinary(data), len(pages) > 1)
    return _File(Header(), is_ordinary=True, is_paged=False)
