"""Finds the regions that changed, on DINOv2's grid and, for fine detail, at full resolution."""

import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, bounds
from medic_jax.photos.comparison import Aligned, Comparison
from medic_jax.photos.cues import CellCues, PixelCues, cell_cues, grow, pixel_cues

THRESHOLD = 6.0  # Of `Comparison.evidence`.
MOST_CHANGES = 12

_WEAKEST_SHARE = 0.28  # Of the strongest change. Weaker ones are mostly its shadow or reflection.
_EXTENT_SHARE = 0.42  # Of a region's peak.
_UNMATCHED = 0.6

_BLOCK, _LEAST_DETAIL, _NOISE_FACTOR = 16, 24, 6  # In pixels, levels of 255, and medians.
_LARGEST_DETAIL = 0.06  # Of the longer side. In a photograph, a larger one may be a shadow.
_PLAIN_SHARE = 0.4  # Of a screen or a drawing, more pixels than this are flat and unchanged.


@dataclasses.dataclass(frozen=True)
class Change:
    """A region, before its type is known.

    Attributes:
        probability: That it changed.
        colors: The changed pixels [2, N, 3] of the two images.
        cells: On DINOv2's grid, the region's weights, which sum to 1. A fine detail has none.
    """

    box: Box
    probability: float
    colors: np.ndarray
    pixel_cues: PixelCues
    cells: np.ndarray | None = None
    cell_cues: CellCues = dataclasses.field(default_factory=CellCues)

    @property
    def mean_cues(self) -> CellCues:
        if self.cells is None:
            return self.cell_cues
        return CellCues(*(float(np.sum(self.cells * grid)) for grid in self.cell_cues))

    @property
    def area(self) -> float:
        left, top, right, bottom = self.box
        return (right - left) * (bottom - top)


def probability(strength: float) -> float:
    """For evidence that is given as a multiple of its threshold. It is not calibrated."""
    return float(strength**6 / (1 + strength**6))


def find_changes(pair: Comparison, threshold: float = THRESHOLD) -> list[Change]:
    """Grows a region from each peak of the evidence, the strongest first."""
    evidence, regions = pair.evidence.copy(), list[tuple[np.ndarray, float]]()
    taken = np.zeros(evidence.shape, bool)
    least = max(threshold, _WEAKEST_SHARE * evidence.max())
    while evidence.max() > least and len(regions) < MOST_CHANGES:
        peak = np.unravel_index(evidence.argmax(), evidence.shape)
        inside = (pair.extent >= _EXTENT_SHARE * max(pair.extent[peak], threshold)) & ~taken
        inside[peak] = True  # A new pattern may be evident where the colours agree.
        _, labels = cv2.connectedComponents(inside.astype(np.uint8))
        cells = labels == labels[peak]
        # It may be a fainter part of a region: one that it touches, or in whose box it peaks.
        if owners := [x for x, _ in regions if (grow(cells, 1) & x).any() or _spans(x, peak)]:
            owners[0] |= cells
        else:
            regions.append((cells, probability(evidence[peak] / THRESHOLD)))
        taken |= cells
        evidence[grow(cells, 1)] = 0
    # One end of a move may be too faint to be a region.
    changed = taken | (pair.extent > THRESHOLD) | (pair.unmatched.max(0) > _UNMATCHED)
    return [on_grid(pair, cells, changed, chance) for cells, chance in regions]


def on_grid(pair: Comparison, cells: np.ndarray, changed: np.ndarray, chance: float) -> Change:
    """The change in `cells`, with the box of the pixels that differ in and beside them."""
    difference = pair.difference * (pair.to_pixels(grow(cells, 1)) > 0.7)
    mask = difference >= 0.3 * np.quantile(difference[pair.to_pixels(cells) > 0.4], 0.9) + 1e-3
    mask = mask if mask.any() else pair.to_pixels(cells) > 0.4
    filled = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7))) > 0
    core = ~grow(~filled, 3) & mask
    weights = (pair.extent + 1e-6) * cells
    return Change(
        bounds(grow(mask, 2)),
        chance,
        pair.images[:, core if core.any() else filled],
        pixel_cues(pair.images, grow(filled, 1)),
        weights / weights.sum(),
        cell_cues(pair, cells, changed),
    )


def find_details(pair: Aligned, known: list[Change]) -> Iterator[Change]:
    """Changes that are too fine for the grid, such as a digit, outside the `known` ones.

    They must stand far above the noise of the pair's other edges. In photographs they are sought
    only if the camera stood still and nothing larger changed, whose fringes they would be.
    """
    images, (height, width) = pair.images, pair.covered.shape
    grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    is_plain = (cv2.absdiff(*grey) <= 1) & (cv2.dilate(grey[1], np.ones((3, 3))) == grey[1])
    is_screen = is_plain.mean() > _PLAIN_SHARE
    if not pair.registered or (not is_screen and (pair.camera_moved or known)):
        return
    # JPEG keeps less of colour than of brightness, so colour is blurred more.
    channels = cv2.split(cv2.absdiff(*(cv2.GaussianBlur(x, (0, 0), 3) for x in images)))
    difference = np.max(
        [cv2.absdiff(*(cv2.GaussianBlur(x, (0, 0), 1) for x in grey)), *channels], 0
    )
    block = np.ones((_BLOCK, _BLOCK), np.uint8)
    peaks = cv2.dilate(difference, block)[::_BLOCK, ::_BLOCK]
    edges = cv2.morphologyEx(grey[1], cv2.MORPH_GRADIENT, block)[::_BLOCK, ::_BLOCK] > 60
    noise = np.median(peaks[edges] if edges.sum() > 100 else peaks)
    threshold = max(_LEAST_DETAIL, _NOISE_FACTOR * float(noise))
    if difference.max() <= threshold:
        return

    mask = difference > threshold / 2
    reach = max(height, width) // 200 + 1  # Letters and words this near are one change.
    _, labels, stats, _ = cv2.connectedComponentsWithStats(grow(mask, reach).astype(np.uint8))
    settled = {0}
    for change in known:
        left, top, right, bottom = (np.array(change.box) * (width, height, width, height)).astype(
            int
        )
        settled.update(np.unique(labels[top:bottom, left:right]))
    strong = set(np.unique(labels[difference > threshold])) - settled
    for label in sorted(strong, key=lambda n: -stats[n, cv2.CC_STAT_AREA])[:MOST_CHANGES]:
        x, y, across, down, _ = stats[label]
        window = np.s_[y : y + down, x : x + across]
        own = mask[window] & (labels[window] == label)
        if is_screen or max(across, down) <= _LARGEST_DETAIL * max(height, width):
            box = (np.reshape(bounds(own), (2, 2)) * [(across, down)] + [(x, y)]) / [
                (width, height)
            ]
            crops = images[:, *window]
            chance = probability(difference[window][own].max() / threshold)
            yield Change(tuple(box.ravel().tolist()), chance, crops[:, own], pixel_cues(crops, own))


def _spans(cells: np.ndarray, cell: tuple[np.intp, ...]) -> bool:
    return all(
        axis.min() <= at <= axis.max() for axis, at in zip(np.nonzero(cells), cell, strict=True)
    )
