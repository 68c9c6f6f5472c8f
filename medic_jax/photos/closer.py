"""A closer look at a large picture, for changes too small to show in the whole view.

The pixels only choose where to look. The network decides whether anything changed there.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from medic_jax.photos.finding import Change, find_changes
from medic_jax.photos.inputs import CELL, excess, match_exposure
from medic_jax.photos.networks import Networks
from medic_jax.photos.registration import Aligned

MAX_TILES = 4
_TILE_CELLS = 14**2
_TILE = 14 * CELL  # In pixels. A tile shows a picture at its own resolution, or reduced.
_BLOCK = 8
_SMALL = 0.04  # A change this small, relative to the picture, gets a closer look too.
# A spot is worth a look if it differs by this much, out of 255, and by this many times more than
# the blocks at this quantile do.
_LEAST_DIFFERENCE, _TIMES_NOISE, _NOISE_QUANTILE = 6, 3, 0.97


def look_closer(networks: Networks, pair: Aligned, changes: Sequence[Change]) -> list[Change]:
    """Adds what the tiles show to `changes`, in place of the small ones that they show better."""
    if not pair.registered or max(pair.covered.shape) < 2.5 * _TILE:
        return list(changes)
    large = [x for x in changes if np.ptp(np.reshape(x.box, (2, 2)), axis=0).max() > _SMALL]
    small, found = [x for x in changes if not any(x is y for y in large)], list[Change]()
    size = np.tile(pair.covered.shape[::-1], 2)
    for left, top, right, bottom in _windows(pair, large):
        old, new, covered = (x[top:bottom, left:right] for x in (*pair.images, pair.covered))
        window = tuple(np.divide((left, top, right, bottom), size).tolist())
        closer = [
            x.within(window) for x in find_changes(networks.see(old, new, covered, _TILE_CELLS))
        ]
        found += [x for x in closer if not any(map(x.touches, (*large, *found)))]
    found += [x for x in small if not any(map(x.touches, found))]
    return sorted([*large, *found], key=lambda change: -change.weight)


def _windows(pair: Aligned, known: Sequence[Change]) -> Iterator[tuple[int, int, int, int]]:
    """The squares around the spots that differ most, away from the `known` changes."""
    heat, size = _difference(pair), np.array(pair.covered.shape[::-1])
    for box in (box for change in known for box in change.boxes):
        start, end = np.reshape(box, (2, 2)) * heat.shape[::-1]
        margin = 0.2 * (end - start) + 2
        (left, top), (right, bottom) = (
            (start - margin).clip(0).astype(int),
            (end + margin).astype(int),
        )
        heat[top:bottom, left:right] = 0
    least = max(_LEAST_DIFFERENCE, _TIMES_NOISE * np.quantile(heat, _NOISE_QUANTILE))
    _, spots, stats, centres = cv2.connectedComponentsWithStats((heat > least).astype(np.uint8))
    for _ in range(MAX_TILES):
        if heat.max() <= least:
            return
        spot = int(spots.flat[heat.argmax()])
        side = np.clip(4 * _BLOCK * stats[spot, 2:4].max(), _TILE, size.max() // 2)
        sides = np.minimum(side, size)
        start = np.clip(_BLOCK * (centres[spot] + 0.5) - sides / 2, 0, size - sides).astype(int)
        (left, top), (right, bottom) = start.tolist(), (start + sides).tolist()
        heat[top // _BLOCK : bottom // _BLOCK, left // _BLOCK : right // _BLOCK] = 0
        heat[spots == spot] = 0
        yield left, top, right, bottom


def _difference(pair: Aligned) -> np.ndarray:
    """The largest difference in each block that exposure and a shift of a pixel do not explain."""
    old, new = pair.images
    old, new = (cv2.blur(x, (3, 3)) for x in (match_exposure(old, new, pair.covered), new))
    both = cv2.max(cv2.add(*excess(old, new, 1)), cv2.add(*excess(new, old, 1)))
    pixels = np.maximum.reduce(cv2.split(both))
    block = np.ones((_BLOCK, _BLOCK), np.uint8)
    pixels *= cv2.erode(pair.covered.astype(np.uint8), block)
    return cv2.dilate(pixels, block, anchor=(0, 0))[::_BLOCK, ::_BLOCK].copy()
