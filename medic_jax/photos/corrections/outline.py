"""Measures how a changed patch lies among its surroundings, whichever way up it is.

A frozen ViT hardly tells a gap in a line from a notch in it. The difference is in what the patch
touches: it may stand alone, cling to one edge, or join two areas.
"""

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, bounds, in_pixels
from medic_jax.photos.inputs import excess

_LARGEST = 64  # A larger region is measured at this many pixels.
_CONTEXT = 14  # In pixels around it.
_REACHES = (3, 6, 10)
_GAP = 9  # In pixels. Patches that lie further apart are separate.
_SPECK = 6  # In pixels. A smaller area is noise.


def measure(old: np.ndarray, new: np.ndarray, box: Box) -> tuple[Box, dict[str, np.ndarray]]:
    """Returns the box of the pixels that differ, and their `tint`, `outline` and `contacts`."""
    size = np.array(new.shape[1::-1])
    start, end = np.reshape(in_pixels(box, (size[0], size[1])), (2, 2))
    scale = min(1, _LARGEST / (end - start).max())
    low = np.maximum(start - _CONTEXT / scale, 0).astype(int)
    high = np.minimum(end + _CONTEXT / scale, size).astype(int)
    shape = np.maximum((high - low) * scale, 1).round().astype(int).tolist()
    crops = (x[low[1] : high[1], low[0] : high[0]] for x in (old, new))
    labs = [
        cv2.cvtColor(cv2.resize(x, shape, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2Lab)
        for x in crops
    ]
    (left, top), (right, bottom) = (
        np.maximum([(start - low) * scale - 2, (end - low) * scale + 2], 0).round().astype(int)
    )
    inside = np.zeros(shape[::-1], bool)
    inside[top:bottom, left:right] = True
    patch = _patch(labs, inside)
    tight = (np.tile(low, 2) + np.tile(high - low, 2) * bounds(patch)) / np.tile(size, 2)

    before, after = (x.astype(np.float32) for x in labs)
    was, now = np.median(before[patch], 0), np.median(after[patch], 0)
    # Each pixel is classed by whether it is more like the patch's new colour or its old one.
    sides = [(x - (was + now) / 2) @ (now - was) > 0 for x in (before, after)]
    distance = cv2.distanceTransform((~patch).astype(np.uint8), cv2.DIST_L2, 3)
    contacts = []
    for reach in _REACHES:
        near = distance <= reach
        ring = near & (distance > reach - 2)
        areas = [_count(near & (side == like), distance <= 3) for side in sides for like in (0, 1)]
        gains = np.clip([areas[2] - areas[0], areas[3] - areas[1]], -1, 1)
        share = (sides[1] & ring).sum() / max(ring.sum(), 1)
        contacts += [*gains, *np.minimum(areas, 2) / 2, 2 * np.sqrt(share)]
    short, long = sorted(cv2.minAreaRect(cv2.findNonZero(patch.astype(np.uint8)))[1])
    outline = np.log([patch.sum() / scale**2, (long + 1) / scale, (short + 1) / scale])
    shift = np.abs(after - before)[patch].mean(0)
    spreads = [np.log1p(x[patch].std(0)[0]) / 2 for x in (before, after)]
    tint = [(now - was)[0] / 128, *np.log1p(shift) / 2, *spreads, _likeness(before, after, patch)]
    parts = {"tint": tint, "outline": outline, "contacts": contacts}
    return tuple(tight.tolist()), {name: np.array(x, np.float32) for name, x in parts.items()}


def _patch(labs: list[np.ndarray], inside: np.ndarray) -> np.ndarray:
    """The largest cluster of differing pixels `inside`, without a misalignment's slivers."""
    plain = cv2.absdiff(*labs).max(-1) * inside
    firm = np.maximum(*(cv2.add(*excess(a, b, 1)).max(-1) for a, b in (labs, labs[::-1]))) * inside
    core = firm if firm.any() else plain
    core = (core >= 0.4 * core.max()) & inside
    _, clusters = cv2.connectedComponents(cv2.dilate(core.astype(np.uint8), np.ones((_GAP, _GAP))))
    core &= clusters == np.bincount(clusters[core]).argmax()
    grown = cv2.dilate(core.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return core | (grown & (plain >= 0.4 * plain.max()))


def _count(mask: np.ndarray, touched: np.ndarray) -> int:
    """The number of connected areas that reach into `touched`."""
    _, labels = cv2.connectedComponents(mask.astype(np.uint8), connectivity=4)
    return int(np.sum(np.bincount(labels.ravel())[np.unique(labels[mask & touched])] >= _SPECK))


def _likeness(before: np.ndarray, after: np.ndarray, patch: np.ndarray) -> float:
    """The correlation of the two pictures' fine detail, which a change of colour or light keeps."""
    old, new = (cv2.Laplacian(cv2.blur(x[..., 0], (3, 3)), -1)[patch] for x in (before, after))
    return float(2 * old @ new / (np.linalg.norm(old) * np.linalg.norm(new) + 1))
