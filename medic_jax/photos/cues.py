"""What the type of a change is judged by. No cue depends on what the object is."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from medic_jax.photos.comparison import Comparison

_RING = 3  # The cells around a region that show what its background is like.
_SAME_COLOR = 30  # In CIELAB. A moved object's cells may differ by this much.


class CellCues(NamedTuple):
    """From DINOv2's features: a grid of cosine distances for each cue, or its mean in a region.

    Attributes:
        novel_before, novel_after: How unlike the unchanged scene that image is here. An object is,
            and the background that it hid is not.
        unmatched_before, unmatched_after: How unlike anything nearby in the other image it is.
        left, arrived: How much better a changed place of the other image matches than anything
            else does. A moved object has `left` where it was, and `arrived` where it is.
        distance: Between the two images at this very place.
    """

    novel_before: Any = 0.0
    novel_after: Any = 0.0
    unmatched_before: Any = 0.0
    unmatched_after: Any = 0.0
    left: Any = 0.0
    arrived: Any = 0.0
    distance: Any = 0.45  # It speaks neither for the same object nor for another.


class PixelCues(NamedTuple):
    """From the changed pixels.

    Attributes:
        outline: The logarithm of how much stronger the after image's edges are along their border.
        hue, lightness: The distances between their mean colours, in CIELAB.
        grain: As `outline`, but inside the border.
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
    """The grids for one `region` of cells, which is among the `changed` ones."""
    unchanged = ~grow(changed, 1)
    ring = grow(region, _RING) & unchanged
    colors = [pair.to_cells(to_lab(image)) for image in pair.images]
    novel, elsewhere = [], []
    for side, (own, other) in enumerate((pair.features, pair.features[::-1])):
        in_ring, in_scene = (
            np.max(own @ x.T, -1, initial=0) for x in (own[ring], other[unchanged])
        )
        novel.append(1 - (in_ring + in_scene) / 2)
        apart = np.linalg.norm(
            colors[side][:, :, None] - colors[1 - side][changed][None, None], axis=-1
        )
        in_changes = np.max(own @ other[changed].T - (apart - _SAME_COLOR).clip(0) / 100, -1)
        elsewhere.append((in_changes - np.maximum(in_scene, 1 - pair.unmatched[side])).clip(0))
    distance = 1 - pair.features.prod(0).sum(-1)
    return CellCues._make([*novel, *pair.unmatched, *elsewhere, distance])


def pixel_cues(images: np.ndarray, mask: np.ndarray) -> PixelCues:
    """For two aligned images [2, H, W, 3], and the `mask` of their changed pixels."""
    old, new = (to_lab(cv2.GaussianBlur(image, (0, 0), 1)) for image in images)
    gradients = (cv2.morphologyEx(x, cv2.MORPH_GRADIENT, np.ones((3, 3))) for x in (old, new))
    old_edges, new_edges = (np.linalg.norm(x, axis=-1) + 1 for x in gradients)
    outline, grain = (
        float(np.log((new_edges[where].sum() + 1) / (old_edges[where].sum() + 1)))
        for where in (grow(mask, 2) & grow(~mask, 2), ~grow(~mask, 3))
    )
    shift = (new - old)[mask].mean(0)
    return PixelCues(outline, float(np.hypot(*shift[1:])), float(abs(shift[0])), grain)
