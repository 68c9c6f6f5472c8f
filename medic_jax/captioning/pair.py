"""Reads a user's two images as a model sees them, and finds the pixels that differ."""

import dataclasses
from typing import NamedTuple

import numpy as np
from PIL import Image

from medic_jax.captioning.backdrop import choose_backdrop
from medic_jax.captioning.interface import Pictures
from medic_jax.io import images
from medic_jax.io.colors import WHITE, on_backdrop
from medic_jax.io.ignored import Area, ignored_pixels
from medic_jax.io.pages import Pages
from medic_jax.io.rasters import Raster
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named


class Differences(NamedTuple):
    """Two images' values [H, W, C], and where they differ outside the ignored area.

    The `mask` is None if they have different sizes.
    """

    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray | None

    def any(self) -> bool:
        return self.mask is None or bool(self.mask.any())


@dataclasses.dataclass(frozen=True)
class ImagePair:
    """Two images, of which `pictures` and `differences` read the first pages.

    Attributes:
        chooses_backdrop: If false, transparency is white, as it is in training.
    """

    before: Named
    after: Named
    ignore: tuple[Area, ...]
    scaling: Scaling
    chooses_backdrop: bool

    def open(self) -> tuple[Pages, Pages]:
        keep_bands = bool(self.scaling.bands)
        return Pages(self.before, keep_bands=keep_bands), Pages(self.after, keep_bands=keep_bands)

    def of(self, before: Named, after: Named) -> "ImagePair":
        return dataclasses.replace(self, before=before, after=after)

    def pictures(self) -> Pictures:
        layers = self.scaling.layers(self.before, self.after)
        backdrop = choose_backdrop(layers) if self.chooses_backdrop else None
        before, after = (on_backdrop(layers.pop(0), backdrop or WHITE) for _ in range(2))
        return Pictures(before, after, self._ignored(after.size), backdrop)

    def values(self, image: Named) -> tuple[np.ndarray, bytes | None]:
        """An image's upright values [H, W, C] and its profile. Transparent pixels are all 0."""
        bands = self.scaling.bands
        found = images.decode(image.source, image.name, keep_bands=bool(bands), reduction=image[2])
        if not isinstance(found, Raster):
            return _visible(found), found.info["icc_profile"]
        found = dataclasses.replace(found, faint_alpha=True)
        found = found.select(bands, image.name) if bands else found
        values = found.values
        if found.alpha is not None:
            values = np.where(found.alpha[..., None] > 0, values, 0)
        return found.upright(values), found.profile

    def differences(self) -> Differences:
        """Compares the stored values, since a stretch or a profile may make two of them equal."""
        (old, old_profile), (new, new_profile) = map(self.values, (self.before, self.after))
        if (old.shape[2], old.dtype, old_profile) != (new.shape[2], new.dtype, new_profile):
            del old, new
            scaling = dataclasses.replace(self.scaling, legacy=False, true_colors=True)
            layers = scaling.layers(self.before, self.after)
            old, new = (_visible(layers.pop(0).convert("RGBA")) for _ in range(2))
        if old.shape != new.shape:
            return Differences(old, new, None)
        differs = np.zeros(new.shape[:2], bool)
        for a, b in zip(np.moveaxis(old, 2, 0), np.moveaxis(new, 2, 0), strict=True):
            differs |= (a != b) & ~(np.isnan(a) & np.isnan(b))
        if (ignored := self._ignored((new.shape[1], new.shape[0]))) is not None:
            differs &= ~ignored
        return Differences(old, new, differs)

    def _ignored(self, size: tuple[int, int]) -> np.ndarray | None:
        return ignored_pixels(self.ignore, size, self.after.reduction) if self.ignore else None


def _visible(image: Image.Image) -> np.ndarray:
    values = np.atleast_3d(np.asarray(image))
    return values * (values[..., -1:] > 0) if image.mode.endswith("A") else values
