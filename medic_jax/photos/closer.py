"""A closer look at a large picture, for changes too small to show in the whole view.

The pixels only choose where to look. The network decides whether anything changed there.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.special import softmax

from medic_jax.photos.finding import Change, find_changes
from medic_jax.photos.inputs import excess, match_exposure
from medic_jax.photos.networks import Networks, Seen
from medic_jax.photos.registration import Aligned
from medic_jax.text.taxonomy import KINDS

_TILES, _PIXELS_PER_TILE = 4, 10**6  # A larger picture gets a tile for each megapixel.
_TILE_CELLS = 14**2
_SMALLEST_TILE, _SMALLEST_PICTURE = 112, 400  # In pixels of the picture.
_IS_LAND = np.isin(KINDS, ("building", "district", "field"))[None, None]
_BLOCK = 8
_SMALL = 0.08  # A change this small, relative to the picture, gets a closer look too.
# A spot is worth a look if it differs by this much, out of 255, and by this many times more than
# the blocks at this quantile do.
_LEAST_DIFFERENCE, _TIMES_NOISE, _NOISE_QUANTILE = 6, 2.5, 0.97


def look_closer(networks: Networks, pair: Aligned, whole: Seen) -> list[Change]:
    """The changes in the `whole` view, and those in tiles, which may replace its small ones."""
    changes = find_changes(whole, pair.agreement)
    if not pair.registered or max(pair.covered.shape) < _SMALLEST_PICTURE:
        return changes
    large, small, found = list[Change](), list[Change](), list[Change]()
    for change in changes:
        is_large = np.ptp(np.reshape(change.box, (2, 2)), axis=0).max() > _SMALL
        (large if is_large else small).append(change)
    land = softmax(whole.maps.kinds, -1)[..., _IS_LAND.ravel()].sum(-1).mean() + 1e-9
    size = np.tile(pair.covered.shape[::-1], 2)
    for left, top, right, bottom in _windows(pair, large):
        old, new, covered = (x[top:bottom, left:right] for x in (*pair.images, pair.covered))
        window = tuple(np.divide((left, top, right, bottom), size).tolist())
        seen = networks.see(old, new, covered, _TILE_CELLS)
        # A tile alone cannot tell land from above from any other blurred surface.
        kinds = seen.maps.kinds + _IS_LAND * np.log(2 * land).clip(max=0)
        seen = seen._replace(maps=seen.maps._replace(kinds=kinds))
        closer = [x.within(window) for x in find_changes(seen, pair.agreement)]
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
    _, spots, stats, _ = cv2.connectedComponentsWithStats((heat > least).astype(np.uint8))
    for _ in range(max(_TILES, size.prod() // _PIXELS_PER_TILE)):
        if heat.max() <= least:
            return
        row, column = divmod(int(heat.argmax()), heat.shape[1])
        spot = int(spots[row, column])
        # The spot's shorter side sets the zoom, so that a long line of text stays legible.
        side = np.clip(6 * _BLOCK * stats[spot, 2:4].min(), _SMALLEST_TILE, size.max() // 2)
        sides = np.minimum(side, size)
        start = np.clip(_BLOCK * np.add((column, row), 0.5) - sides / 2, 0, size - sides).astype(
            int
        )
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
