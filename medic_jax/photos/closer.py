"""Chooses how closely to look: coarsely at a quiet pair, and in tiles at a large one's spots.

The pixels only choose where to look. The network decides whether anything changed there.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from medic_jax.photos.finding import Change, find_changes
from medic_jax.photos.inputs import excess, match_exposure
from medic_jax.photos.networks import Networks, Seen, View
from medic_jax.photos.odds import softmax
from medic_jax.photos.registration import Aligned
from medic_jax.text.taxonomy import KINDS
from medic_jax.vision.alignment import SURE_AGREEMENT

_TILES, _PIXELS_PER_TILE = 4, 10**6  # A larger picture gets a tile for each megapixel.
_CELLS, _COARSE_CELLS, _TILE_CELLS = 21**2, 10**2, 14**2  # About how many a view is divided into.
_FAINT = 64  # A difference out of 255.
_NO_CHANGE, _NO_LOOK, _NO_TILE = -5, -3, -4  # The logits below which a coarse look is trusted.
_SMALLEST_TILE, _SMALLEST_PICTURE = 112, 400  # In pixels of the picture.
_IS_LAND = np.isin(KINDS, ("building", "district", "field"))[None, None]
_BLOCK = 8
_SMALL = 0.08  # A change this small, relative to the picture, gets a closer look too.
# A spot is worth a look if it differs by this much, out of 255, and by this many times more than
# the blocks at this quantile do.
_LEAST_DIFFERENCE, _TIMES_NOISE, _NOISE_QUANTILE = 6, 2.5, 0.97


def look(networks: Networks, pair: Aligned, heat: np.ndarray, *, may_glance: bool) -> Seen:
    """The whole view. A coarse one will do if neither the pixels nor the network hint at more."""
    view = View(*pair.images, pair.covered)
    # A spot in a large picture gets a tile, but in a small one only this view could show it.
    most = _FAINT if _gets_tiles(pair) else min(_FAINT, _noise(heat))
    if may_glance and pair.agreement >= SURE_AGREEMENT and heat.max() <= most:
        seen = networks.see(view, _COARSE_CELLS)
        if seen.maps.change.max() < _NO_CHANGE and seen.maps.looks.max() < _NO_LOOK:
            return seen
    return networks.see(view, _CELLS)


def look_closer(
    networks: Networks, pair: Aligned, heat: np.ndarray, whole: Seen, *, may_glance: bool
) -> list[Change]:
    """The changes in the `whole` view, and those in tiles, which may replace its small ones."""
    changes = find_changes(whole, pair.agreement)
    if not _gets_tiles(pair):
        return changes
    large, small, found = list[Change](), list[Change](), list[Change]()
    for change in changes:
        is_large = np.ptp(np.reshape(change.box, (2, 2)), axis=0).max() > _SMALL
        (large if is_large else small).append(change)
    land = softmax(whole.maps.kinds, -1)[..., _IS_LAND.ravel()].sum(-1).mean() + 1e-9
    size = np.tile(pair.covered.shape[::-1], 2)
    views = {
        (left, top, right, bottom): View(
            *(x[top:bottom, left:right] for x in (*pair.images, pair.covered))
        )
        for left, top, right, bottom in _windows(pair, heat.copy(), large)
    }
    if may_glance:  # Most spots are noise, which a quarter of the cells is enough to tell.
        glances = zip(views, networks.see_tiles([*views.values()], _TILE_CELLS // 4), strict=True)
        views = {key: views[key] for key, x in glances if x.maps.change.max() >= _NO_TILE}
    for pixels, seen in zip(views, networks.see_tiles([*views.values()], _TILE_CELLS), strict=True):
        window = tuple(np.divide(pixels, size).tolist())
        # A tile alone cannot tell land from above from any other blurred surface.
        kinds = seen.maps.kinds + _IS_LAND * np.log(2 * land).clip(max=0)
        seen = seen._replace(maps=seen.maps._replace(kinds=kinds))
        closer = [x.within(window) for x in find_changes(seen, pair.agreement)]
        found += [x for x in closer if not any(map(x.touches, (*large, *found)))]
    found += [x for x in small if not any(map(x.touches, found))]
    return sorted([*large, *found], key=lambda change: -change.weight)


def _gets_tiles(pair: Aligned) -> bool:
    return pair.registered and max(pair.covered.shape) >= _SMALLEST_PICTURE


def _noise(heat: np.ndarray) -> float:
    """The difference above which a block is a spot."""
    return max(_LEAST_DIFFERENCE, _TIMES_NOISE * float(np.quantile(heat, _NOISE_QUANTILE)))


def _windows(
    pair: Aligned, heat: np.ndarray, known: Sequence[Change]
) -> Iterator[tuple[int, int, int, int]]:
    """The squares around the spots that differ most, away from the `known` changes."""
    size = np.array(pair.covered.shape[::-1])
    for box in (box for change in known for box in change.boxes):
        start, end = np.reshape(box, (2, 2)) * heat.shape[::-1]
        margin = 0.2 * (end - start) + 2
        (left, top), (right, bottom) = (
            (start - margin).clip(0).astype(int),
            (end + margin).astype(int),
        )
        heat[top:bottom, left:right] = 0
    least = _noise(heat)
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


def difference(pair: Aligned) -> np.ndarray:
    """The largest difference in each block that exposure and a shift of a pixel do not explain."""
    old, new = pair.images
    old, new = (cv2.blur(x, (3, 3)) for x in (match_exposure(old, new, pair.covered), new))
    both = cv2.max(cv2.add(*excess(old, new, 1)), cv2.add(*excess(new, old, 1)))
    pixels = np.maximum.reduce(cv2.split(both))
    block = np.ones((_BLOCK, _BLOCK), np.uint8)
    pixels *= cv2.erode(pair.covered.astype(np.uint8), block)
    return cv2.dilate(pixels, block, anchor=(0, 0))[::_BLOCK, ::_BLOCK].copy()
