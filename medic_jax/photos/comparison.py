"""Measures, cell by cell, how much two aligned photographs differ.

A change must show both in DINOv2's features, which largely ignore lighting, and in the pixels,
after correcting exposure and shadows. Each measure is relative to the pair's own noise.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from medic_jax.pretrained.dinov2 import PATCH_SIZE
from medic_jax.vision import alignment

_CELLS = 576  # About how many cells a photograph is divided into.
_MAX_SIDE = 4096  # Fine details are found, and objects named, at up to this resolution.
_OVEREXPOSED = 250
_LONE_DIFFERENCE = 8  # Out of 255.
_SHIFT_KERNEL = np.ones((5, 5), np.uint8)  # Tolerates a misalignment of two pixels.
_MAX_SHADOW = 2.5  # How many times darker a shadow can make a surface.
_MAX_PARALLAX = 0.1  # Relative to the longer side.
_PATTERN_WEIGHT = 1000
_FEATURE_NOISE_FLOOR = 0.05


@dataclasses.dataclass(frozen=True)
class Comparison:
    """An aligned pair and its features. Axis 0 is (before, after). A cell is a DINOv2 patch.

    Attributes:
        images: uint8 [2, H, W, 3], with matched exposure.
        covered: [H, W], true where both cameras saw the scene.
        features: Unit vectors [2, h, w, C].
        camera_moved: Whether the viewpoint changed, which causes parallax.
    """

    images: np.ndarray
    covered: np.ndarray
    features: np.ndarray
    camera_moved: bool

    @functools.cached_property
    def unmatched(self) -> np.ndarray:
        """Each cell's cosine distance [2, h, w] to its best nearby match in the other image."""
        _, height, width, _ = self.features.shape
        radius = 2 if self.camera_moved else 1
        others = np.pad(self.features[::-1], ((0, 0), (radius, radius), (radius, radius), (0, 0)))
        offsets = np.ndindex(2 * radius + 1, 2 * radius + 1)
        shifted = (others[:, y : y + height, x : x + width] for y, x in offsets)
        cosines = [np.einsum("shwc,shwc->shw", self.features, other) for other in shifted]
        return np.maximum(1 - np.max(cosines, 0), 0)

    @functools.cached_property
    def difference(self) -> np.ndarray:
        """The CIELAB distance [H, W] between the two images' colours."""
        return self._residual(_distance)

    @functools.cached_property
    def evidence(self) -> np.ndarray:
        """The evidence [h, w] that each cell changed, with shadows discounted."""
        return self._combine_with_features(self._residual(_distance_without_shadows))

    @functools.cached_property
    def extent(self) -> np.ndarray:
        """Like `evidence`, but with shadows kept, so it also covers a plain object's interior."""
        return self._combine_with_features(self.difference)

    def to_cells(self, pixels: np.ndarray) -> np.ndarray:
        size = self.features.shape[2:0:-1]
        return cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    def to_pixels(self, cells: np.ndarray) -> np.ndarray:
        return cv2.resize(cells.astype(np.float32), self.covered.shape[::-1])

    @functools.cached_property
    def _views(self) -> list[list[np.ndarray]]:
        """For each image: itself, the other image and, if the camera moved, a warp of that one."""
        smooth = [cv2.GaussianBlur(x.astype(np.float32) / 255, (0, 0), 1) for x in self.images]
        views = [smooth, smooth[::-1]]
        if self.camera_moved:
            grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in self.images]
            flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
            here = np.indices(self.covered.shape, np.float32)[::-1].transpose(1, 2, 0)
            limit = _MAX_PARALLAX * max(self.covered.shape)
            for side in (0, 1):
                there = here + flow.calc(grey[side], grey[1 - side], None).clip(-limit, limit)
                warped = cv2.remap(
                    smooth[1 - side], there, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
                )
                views[side] = [*views[side], warped]
        return views

    def _residual(self, distance: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The `distance` [H, W] to the closest view of the other image, in the worse direction."""
        sides = [np.min([distance(own, x) for x in others], 0) for own, *others in self._views]
        return np.maximum(*sides) * cv2.erode(
            self.covered.astype(np.uint8), _SHIFT_KERNEL, iterations=2
        )

    def _combine_with_features(self, distance: np.ndarray) -> np.ndarray:
        seen = self.to_cells(self.covered) > 0.5
        pixels, features = self.to_cells(distance), self.unmatched.mean(0)
        pixels = np.maximum(pixels - 2 * _noise(pixels[seen]), 0)
        features = features / (_noise(features[seen]) + _FEATURE_NOISE_FLOOR)
        return np.sqrt(pixels * np.maximum(features, 1.1))  # DINOv2 often misses new colours.


def _noise(values: np.ndarray) -> float:
    """Estimates the noise as the median, capped in case a large change has raised it."""
    low, median = np.quantile(values, (0.2, 0.5))
    return float(min(median, 2.5 * low))


def _distance(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How far, in CIELAB, each pixel lies outside the range of nearby colours in `other`."""
    x, y = (cv2.cvtColor(image.clip(0, 1), cv2.COLOR_RGB2Lab) for image in (own, other))
    excess = np.maximum(x - cv2.dilate(y, _SHIFT_KERNEL), cv2.erode(y, _SHIFT_KERNEL) - x).clip(0)
    return np.sqrt(np.einsum("hwc,hwc->hw", excess, excess))


def _distance_without_shadows(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Like `_distance`, after locally brightening the darker image. New patterns still count."""
    light = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + 0.02 for image in (own, other)]
    level = [cv2.GaussianBlur(x, (0, 0), 2) for x in light]
    gain = np.clip(level[1] / level[0], 1 / _MAX_SHADOW, _MAX_SHADOW)[..., None]
    colors = _distance(own * np.maximum(gain, 1), other * np.maximum(1 / gain, 1))
    grain = [cv2.GaussianBlur(abs(x / y - 1), (0, 0), 3) for x, y in zip(light, level, strict=True)]
    # Opening removes the line that a shadow's edge leaves.
    pattern = cv2.morphologyEx(grain[0] - 1.5 * grain[1], cv2.MORPH_OPEN, np.ones((13, 13)))
    return colors + _PATTERN_WEIGHT * pattern.clip(0) * np.minimum(*level)


class Aligned(NamedTuple):
    """A pair in the after image's frame. Pixels that the before image lacks are copied over."""

    images: np.ndarray  # uint8 [2, H, W, 3], with matched exposure.
    covered: np.ndarray  # [H, W], true where both cameras saw the scene.
    registered: bool
    camera_moved: bool
    homography: np.ndarray  # From the before image to the after image, in 0 to 1 coordinates.

    def in_before_frame(self, grid: np.ndarray) -> np.ndarray:
        """Warps a map from the after image's frame to the before image's."""
        to_grid = alignment.scaling((1, 1), grid.shape)
        back = to_grid @ np.linalg.inv(to_grid @ self.homography)
        return cv2.warpPerspective(grid.astype(np.float32), back, grid.shape[::-1])


def align(before: np.ndarray, after: np.ndarray) -> Aligned:
    """Registers a pair and matches its exposure. If registration fails, it only matches sizes."""
    before, after = (alignment.shrink(image, _MAX_SIDE) for image in (before, after))
    before = _without_lone_pixels(before, after)
    found = alignment.register(before, after)
    still = alignment.scaling(before.shape, after.shape)
    homography = still if found is None else found
    old, covered = alignment.warp(before, homography, after.shape)
    if found is not None:
        old = match_exposure(old, after, covered)
    np.copyto(old, after, where=~covered[..., None])
    return Aligned(
        np.stack([old, after]),
        covered,
        registered=found is not None,
        camera_moved=found is None or not np.allclose(found, still),
        homography=alignment.scaling(after.shape, (1, 1))
        @ homography
        @ alignment.scaling((1, 1), before.shape),
    )


def _without_lone_pixels(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Undoes each clear difference whose neighbours are all equal: it is a hot or missing pixel."""
    if before.shape != after.shape:
        return before
    difference = np.maximum.reduce(cv2.split(cv2.absdiff(before, after)))
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
    is_lone = (difference > _LONE_DIFFERENCE) & (cv2.dilate(difference, ring) == 0)
    return np.where(is_lone[..., None], after, before) if is_lone.any() else before


def compare(pair: Aligned, patches: Callable[[np.ndarray], np.ndarray]) -> Comparison:
    """Extracts features with `patches`. Grid sizes are rounded, since each is compiled anew."""
    height, width = pair.covered.shape
    rows = min(max(2 * round(math.sqrt(_CELLS * height / width) / 2), 8), 72)
    shape = rows * PATCH_SIZE, 2 * round(_CELLS / rows / 2) * PATCH_SIZE
    images = np.stack([alignment.resize(image, shape) for image in pair.images])
    covered = alignment.resize(255 * pair.covered.astype(np.uint8), shape) == 255
    return Comparison(
        images, covered, np.stack([patches(image) for image in images]), pair.camera_moved
    )


def match_exposure(old: np.ndarray, new: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Returns `old` with the exposure and white balance of `new`.

    Each channel gets a quadratic curve, from a robust fit that changed pixels barely affect.
    Overexposed pixels of `old` may be brighter than recorded, so they are raised to match `new`.
    """
    step = max(max(covered.shape) // 128, 1)
    x, y = (
        cv2.blur(image, (step, step))[::step, ::step][covered[::step, ::step]].T / 255
        for image in (old, new)
    )
    powers, weights = x[..., None] ** [[[0, 1, 2]]], np.ones(x.shape[1])
    usable = (x > _OVEREXPOSED / 255) == (y > _OVEREXPOSED / 255)
    ridge = np.diag([1e-3, 1e-6, 1e-3])  # Pulls an underdetermined curve towards a plain gain.
    for _ in range(6):
        weighted = powers.mT * (usable * weights[None] / weights.sum())[:, None]
        curves = np.linalg.solve(weighted @ powers + ridge, weighted @ (y - x)[..., None])
        errors = np.linalg.norm(x + (powers @ curves)[..., 0] - y, axis=0)
        weights = (1 + (errors / (2 * np.median(errors) + 0.005)) ** 2) ** -2
    levels = np.linspace(0, 1, 256)[:, None]
    table = levels + levels ** [[0, 1, 2]] @ curves[..., 0].T
    matched = cv2.LUT(old, (255 * table.clip(0, 1)).round().astype(np.uint8)[None])
    return np.where(old > _OVEREXPOSED, np.maximum(matched, new), matched)
