"""The measurements that decide a change's type. None depends on the kind of object."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from medic_jax.photos.comparison import Comparison

_RING_WIDTH = 3  # This many cells around a region are taken as its background.
_COLOR_TOLERANCE = 30  # The CIELAB distance by which a moved object's cells may differ.


class CellCues(NamedTuple):
    """Cues from DINOv2's features. Each is a grid of cosine distances, or its mean in a region.

    Attributes:
        novel_before, novel_after: The distance from the unchanged part of the scene. It is high on
            an object, and low on the background that the object hid.
        unmatched_before, unmatched_after: The distance from the other image's nearby cells.
        left, arrived: How much better a changed cell of the other image matches than any other
            does. A moved object has a high `left` where it was, and a high `arrived` where it is.
        distance: The distance between the two images at the same cell.
    """

    novel_before: Any = 0.0
    novel_after: Any = 0.0
    unmatched_before: Any = 0.0
    unmatched_after: Any = 0.0
    left: Any = 0.0
    arrived: Any = 0.0
    distance: Any = 0.45  # A neutral value, between "same object" and "replaced".


class PixelCues(NamedTuple):
    """Cues from the changed pixels.

    Attributes:
        outline: The log ratio of edge strength, after to before, along the region's border.
        hue, lightness: The CIELAB distances between the region's mean colours before and after.
        grain: The same ratio as `outline`, inside the region.
    """

    outline: float
    hue: float
    lightness: float
    grain: float


def grow(mask: np.ndarray, steps: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * steps + 1,) * 2, np.uint8)) > 0


def to_lab(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


def cell_cues(pair: Comparison, region: np.ndarray, changed: np.ndarray) -> CellCues:
    """Computes the cue grids for `region`, which is a subset of the `changed` cells."""
    unchanged = ~grow(changed, 1)
    ring = grow(region, _RING_WIDTH) & unchanged
    colors = [pair.to_cells(to_lab(image)) for image in pair.images]
    novel, elsewhere = [], []
    for side, (own, other) in enumerate((pair.features, pair.features[::-1])):
        in_ring = np.max(own @ own[ring].T, -1, initial=0)
        in_scene = np.max(own @ other[unchanged].T, -1, initial=0)
        novel.append(1 - (in_ring + in_scene) / 2)
        offsets = colors[side][:, :, None] - colors[1 - side][changed][None, None]
        color_penalty = (np.linalg.norm(offsets, axis=-1) - _COLOR_TOLERANCE).clip(0) / 100
        in_changes = np.max(own @ other[changed].T - color_penalty, -1)
        elsewhere.append((in_changes - np.maximum(in_scene, 1 - pair.unmatched[side])).clip(0))
    distance = 1 - pair.features.prod(0).sum(-1)
    return CellCues._make([*novel, *pair.unmatched, *elsewhere, distance])


def pixel_cues(images: np.ndarray, mask: np.ndarray) -> PixelCues:
    """Computes the cues of two aligned images [2, H, W, 3], given a mask of changed pixels."""
    old, new = (to_lab(cv2.GaussianBlur(image, (0, 0), 1)) for image in images)
    gradients = (cv2.morphologyEx(x, cv2.MORPH_GRADIENT, np.ones((3, 3))) for x in (old, new))
    old_edges, new_edges = (np.linalg.norm(x, axis=-1) + 1 for x in gradients)
    outline, grain = (
        float(np.log((new_edges[where].sum() + 1) / (old_edges[where].sum() + 1)))
        for where in (grow(mask, 2) & grow(~mask, 2), ~grow(~mask, 3))
    )
    shift = (new - old)[mask].mean(0)
    return PixelCues(outline, float(np.hypot(*shift[1:])), float(abs(shift[0])), grain)
