"""Turns bands of any number type into 8-bit RGB: chooses the bands and stretches their values.

The range starts as the 0.5th to the 99.5th percentile, so that a few outliers cannot set it. Three
rules then adjust it:

1. To keep highlights, white rises to the 99.99th percentile of the values that are at most one
   range's width above it.
2. If black is between 0 and half of white, it becomes 0, which keeps the ratios of the colours.
3. In that case, a white in the top half of 0 to 1, 0 to 255 or 0 to 65,535 becomes 1, 255 or
   65,535. So a picture of normal brightness that was merely saved as floats or in 16 bits keeps its
   pixels.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from medic_jax.errors import UserError

TRANSPOSES = {  # What turns an image upright, by its EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_PERCENTILES, _HIGHLIGHT_PERCENTILE = (0.5, 99.5), 99.99
_USUAL_WHITES = 1, 255, 65535
_SAMPLE_PIXELS = 2**18
_FILL = np.float64(1e30)  # Larger values mark missing data, even if the file does not say so.
_ROWS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Raster:
    """An image's values as its file stores them.

    Attributes:
        values: The bands, with shape (H, W, C).
        nodata: The value that marks missing data, if the file declares one.
        alpha_band: The index of the band that the file calls alpha, which may be infrared.
        premultiplied: Whether the colours are already multiplied by alpha.
        transpose: What turns the image upright.
        profile: The ICC profile of the colours.
        faint_alpha: Whether alpha counts even if few pixels, or none, are opaque.
    """

    values: np.ndarray
    nodata: float | None = None
    alpha_band: int | None = None
    premultiplied: bool = False
    transpose: Image.Transpose | None = None
    profile: bytes | None = None
    faint_alpha: bool = False

    @functools.cached_property
    def alpha(self) -> np.ndarray | None:
        """The opacity as uint8, or None if the alpha band holds measurements or is absent.

        GDAL tags any fourth 8-bit band as alpha. In true alpha, most visible pixels are opaque.
        """
        if self.alpha_band is None:
            return None
        band = np.nan_to_num(self.values[..., self.alpha_band]).clip(0)
        opaque = band.max()
        peaks, visible = np.count_nonzero(band == opaque), np.count_nonzero(band)
        if self.faint_alpha and 10 * peaks >= visible:
            opaque = max(opaque, 1 if band.dtype.kind == "f" else 255)
        elif 2 * peaks < visible or not opaque:
            return None
        return _stretch(band, 0, float(opaque))

    @property
    def band_count(self) -> int:
        """The number of bands other than true alpha."""
        return self.values.shape[2] - (self.alpha is not None)

    def select(self, bands: Sequence[int], name: str) -> "Raster":
        """Keeps `bands`, counted from 1. By default, it keeps the first three, or else one."""
        if max(bands, default=0) > (count := self.values.shape[2]):
            raise UserError(
                f"{name} has {count} band{'s' * (count > 1)}, so it has no band {max(bands)}. "
                "Choose others with --bands, or with features.bands in training."
            )
        kept = [band - 1 for band in bands] or ([0, 1, 2] if self.band_count >= 3 else [0])
        alpha_band = None
        if self.alpha is not None and self.alpha_band is not None and self.alpha_band not in kept:
            kept, alpha_band = [*kept, self.alpha_band], len(kept)
        values = self.values if kept == list(range(count)) else self.values[..., kept]
        profile = None if bands else self.profile
        return dataclasses.replace(self, values=values, alpha_band=alpha_band, profile=profile)

    def reduce(self, factor: int) -> "Raster":
        """Keeps one pixel of each square, since an average would blend in missing data."""
        if factor == 1:
            return self
        height, width = (max(side // factor, 1) for side in self.values.shape[:2])
        values = self.values[::factor, ::factor][:height, :width]
        return dataclasses.replace(self, values=values.copy())

    def sample(self, pixels: int = _SAMPLE_PIXELS) -> np.ndarray:
        """The values to stretch by, from a grid of about `pixels`. An 8-bit image has none."""
        if self.values.dtype == np.uint8:
            return np.zeros(0)
        step = math.ceil(math.sqrt(self.values[..., 0].size / pixels))
        grid = self.values[::step, ::step, : self.band_count]
        valid = self._is_valid(grid)
        if self.alpha is not None:
            valid[self.alpha[::step, ::step] == 0] = False
        return grid[valid].astype(np.float64)

    def to_image(self, value_range: Sequence[float]) -> Image.Image:
        """Draws the selected bands, with missing data in black. 8-bit values are not stretched."""
        pixels = self.values[..., : self.band_count]
        if pixels.dtype != np.uint8:
            pixels = np.where(self._is_valid(pixels), _stretch(pixels, *value_range), 0)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        if self.alpha is not None:
            mode = image.mode + ("a" if self.premultiplied else "A")
            layers = [*image.split(), Image.fromarray(self.alpha)]
            image = Image.merge(mode, layers).convert(mode.upper())
        image.info = {"icc_profile": self.profile}
        return image if self.transpose is None else image.transpose(self.transpose)

    def upright(self, values: np.ndarray) -> np.ndarray:
        """Turns any array [H, W, C] as `transpose` turns an image."""
        if self.transpose is None:
            return values
        corners = np.asarray(Image.frombytes("L", (2, 2), b"\0\1\2\3").transpose(self.transpose))
        row, column = divmod(int(corners[0, 0]), 2)
        values = values[:: 1 - 2 * row, :: 1 - 2 * column]
        return values if corners[0, 1] // 2 == row else values.swapaxes(0, 1)

    def _is_valid(self, values: np.ndarray) -> np.ndarray:
        valid = (values > -_FILL) & (values < _FILL)  # It is false for NaN.
        if self.nodata is not None and abs(self.nodata) < _FILL:
            valid &= values != self.nodata
        return valid


def fit_range(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """Returns the values to show as black and white, from percentiles of all the `samples`."""
    values = np.concatenate([np.zeros(0), *samples])
    if not values.size:
        return 0.0, 1.0
    low = float(np.percentile(values, _PERCENTILES[0], method="higher"))
    high = float(np.percentile(values, _PERCENTILES[1], method="lower"))
    if low >= high:  # Almost all of the image is background.
        low, high = float(values.min()), float(values.max())
    else:  # Highlights are kept, but not outliers such as hot pixels.
        plausible = values[values <= 2 * high - low]
        high = max(high, float(np.percentile(plausible, _HIGHLIGHT_PERCENTILE, method="lower")))
    if low == high:
        return (0.0, 2 * high) if high > 0 else (low, 1.0)
    if not 0 <= low <= high / 2:
        return low, high
    # Starting at 0 keeps the colours' ratios, and a picture that fills a usual range keeps it.
    return 0.0, float(next((x for x in _USUAL_WHITES if x / 2 < high <= x), high))


def is_flattened(sample: np.ndarray, value_range: Sequence[float]) -> bool:
    """Whether stretching would leave only a few levels of an image that has many."""
    distinct = np.unique(sample)
    return len(distinct) >= 64 and len(np.unique(_stretch(distinct, *value_range))) < 16


def _stretch(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = np.empty(values.shape, np.uint8)
    rows = _ROWS_AT_ONCE if values.ndim > 1 else max(len(values), 1)
    for top in range(0, len(values), rows):  # A whole scene in float64 would take gigabytes.
        part = np.nan_to_num(values[top : top + rows].astype(np.float64)).clip(black, white)
        levels[top : top + rows] = np.rint((part - black) / (white - black) * 255)
    return levels
