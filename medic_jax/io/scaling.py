"""Loads the images of a pair with the same bands and the same range of values."""

import contextlib
import dataclasses
import logging
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io import images
from medic_jax.io.colors import in_srgb, on_backdrop
from medic_jax.io.rasters import Raster, fit_range, is_flattened
from medic_jax.io.sources import ImageSource, Named, named

logger = logging.getLogger(__name__)

VERSION = 1  # Part of the feature cache's key. Increase it whenever the loaded pixels change.

_LEGACY = (
    "%s is read as in the release that trained this model, which misread many TIFFs and 16-bit "
    "files. For the current reader, caption with --value_range=auto, or train a new run."
)

ValueRange = Sequence[float] | Literal["auto"]


@dataclasses.dataclass(frozen=True)
class Scaling:
    """How a model turns images into 8-bit RGB. It logs each remark only once.

    Attributes:
        bands: The bands to show as red, green and blue, or one as grey, counted from 1.
        value_range: The values to show as black and white. If empty, each pair's own percentiles.
        legacy: Whether the model stores no scaling, and so was trained with `legacy_scaling`.
        true_colors: Whether colour profiles and faint alpha bands apply. Earlier runs lack it.
    """

    bands: tuple[int, ...] = ()
    value_range: tuple[float, ...] = ()
    legacy: bool = False
    true_colors: bool = False
    _logged: set[str] = dataclasses.field(
        default_factory=set, init=False, repr=False, compare=False
    )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "Scaling":
        if stored is None:
            return cls(legacy=True)
        return cls(true_colors=bool(stored.get("true_colors"))).override(
            stored.get("bands", ()), stored.get("value_range", ())
        )

    def to_json(self) -> dict[str, Any] | None:
        if self.legacy:
            return None
        stored: dict[str, Any] = {"bands": list(self.bands), "value_range": list(self.value_range)}
        return stored | {"true_colors": True} if self.true_colors else stored

    def override(self, bands: Sequence[int] = (), value_range: ValueRange = ()) -> "Scaling":
        """Checks a user's choices, and returns a scaling with those that are not empty."""
        if not _are_numbers(bands, numbers.Integral, (0, 1, 3)) or min(bands, default=1) < 1:
            raise UserError(
                "bands must be three band numbers for red, green and blue, such as 4,3,2, or one "
                f"for grey, counted from 1. It is {bands!r}."
            )
        chosen = tuple(map(int, bands)) or self.bands
        if isinstance(value_range, str) and value_range == "auto":
            return Scaling(chosen, true_colors=self.true_colors)
        if not _are_numbers(value_range, numbers.Real, (0, 2)) or not (
            len(limits := tuple(map(float, value_range))) == 0
            or 0 < limits[1] - limits[0] < math.inf
        ):
            raise UserError(
                "value_range must be the value of black and then the higher one of white, such as "
                f"0,3000. It is {value_range!r}."
            )
        legacy = self.legacy and not (chosen or limits)
        return Scaling(chosen, limits or self.value_range, legacy, self.true_colors)

    def load(self, *sources: ImageSource | Named) -> list[Image.Image]:
        """Loads images as upright 8-bit RGB, all stretched alike, and white where transparent."""
        return list(map(on_backdrop, self.layers(*sources)))

    def layers(self, *sources: ImageSource | Named) -> list[Image.Image]:
        """Like `load`, but it keeps alpha, and an image may be grey or CMYK."""
        given = list(map(named, sources))
        if self.legacy:
            with contextlib.suppress(UserError):  # The model never saw a file that this refuses.
                return self._load_legacy(given)
        decoded = [self.decode(*x) for x in given]
        samples = [x.sample() if isinstance(x, Raster) else None for x in decoded]
        limits = self.value_range or fit_range([x for x in samples if x is not None])
        for image, sample, (source, name, _) in zip(decoded, samples, given, strict=True):
            if isinstance(image, Raster) and image.values.dtype != "uint8" and sample is not None:
                self._check_stretch(sample, limits, name)
            elif self.value_range and isinstance(source, str | bytes | os.PathLike):
                self._log(logging.INFO, "%s has 8 bits, so the value range is not applied.", name)
        decoded.reverse()  # Each image is freed as soon as it is converted.
        return [self._show(decoded.pop(), limits) for _ in given]

    def decode(
        self, source: ImageSource | Raster, name: str, reduction: int = 1
    ) -> Image.Image | Raster:
        """Returns an ordinary picture as it is, or else the chosen bands, not yet stretched."""
        image = images.decode(source, name, keep_bands=bool(self.bands), reduction=reduction)
        if not isinstance(image, Raster):
            if self.bands and not isinstance(source, Image.Image):
                self._log(logging.INFO, "%s is an ordinary picture, so no bands are chosen.", name)
            return image
        image = dataclasses.replace(image, faint_alpha=self.true_colors)
        chosen = image.select(self.bands, name)
        if not self.bands and chosen.band_count < image.band_count:
            message = (
                "%s has %d bands, and is read from %s. Choose others with --bands, or with "
                "features.bands in training."
            )
            used = "the first three" if chosen.band_count == 3 else "the first"
            self._log(logging.WARNING, message, name, image.band_count, used)
        return chosen

    def _show(self, image: Image.Image | Raster, limits: Sequence[float]) -> Image.Image:
        image = image.to_image(limits) if isinstance(image, Raster) else image
        return in_srgb(image) if self.true_colors else image

    def _load_legacy(self, given: Sequence[Named]) -> list[Image.Image]:
        loaded = [images.load_legacy(*x) for x in given]
        for image, (source, name, reduction) in zip(loaded, given, strict=True):
            with contextlib.suppress(UserError):  # The comparison decodes the image at full size.
                is_checked = reduction == 1 and self._may_differ(source)
                if is_checked and image != images.load_image(source, name=name):
                    self._log(logging.WARNING, _LEGACY, name)
        return loaded

    def _may_differ(self, source: ImageSource | Raster) -> bool:
        """Whether decoding `source` again, with the current reader, could lead to a warning."""
        if isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                source = file.read(32)
        is_ordinary = isinstance(source, bytes) and images.is_ordinary(source)
        return not is_ordinary and _LEGACY not in self._logged

    def _check_stretch(self, sample: Any, limits: Sequence[float], name: str) -> None:
        if not sample.size:
            self._log(logging.WARNING, "%s is blank, because it holds only nodata.", name)
        elif is_flattened(sample, limits):
            message = (
                "%s is almost blank when %g is black and %g is white: its values run from %g to "
                "%g. Check its units and its nodata tag, or set --value_range."
            )
            self._log(logging.WARNING, message, name, *limits, sample.min(), sample.max())

    def _log(self, level: int, message: str, *arguments: object) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.log(level, message, *arguments)


def _are_numbers(values: Any, kind: type, lengths: Sequence[int]) -> bool:
    try:
        return len(values) in lengths and all(isinstance(value, kind) for value in values)
    except TypeError:
        return False
