"""Finds the regions that changed, on DINOv2's grid and, for fine detail, at full resolution."""

import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, bounds
from medic_jax.photos.comparison import Aligned, Comparison
from medic_jax.photos.cues import CellCues, PixelCues, cell_cues, grow, pixel_cues

THRESHOLD = 6.0  # A cell has changed if its `Comparison.evidence` exceeds this.
_MAX_CHANGES = 12

_MIN_PEAK_RATIO = 0.28  # Relative to the top peak. Lower ones are mostly shadows or reflections.
_EXTENT_RATIO = 0.42  # A region extends until it falls below this fraction of its peak.
_UNMATCHED_THRESHOLD = 0.6

_BLOCK = 16  # Noise is measured in blocks of this many pixels a side.
_MIN_DETAIL, _NOISE_FACTOR = 24, 6  # A detail exceeds 24 of 255 levels, and 6 times the noise.
_MAX_DETAIL_SIZE = 0.06  # Relative to the longer side. In a photo, a larger one may be a shadow.
_FLAT_SHARE = 0.4  # A larger share of flat, unchanged pixels means a screenshot or a drawing.


@dataclasses.dataclass(frozen=True)
class Change:
    """A changed region whose type is not yet known.

    Attributes:
        probability: The probability that the region changed.
        colors: The changed pixels [2, N, 3] of the two images.
        cells: The region's weights on DINOv2's grid, which sum to 1. None for a fine detail.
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


def change_probability(strength: float) -> float:
    """Maps evidence, as a multiple of its threshold, to an uncalibrated probability."""
    return float(strength**6 / (1 + strength**6))


def find_changes(pair: Comparison, threshold: float = THRESHOLD) -> list[Change]:
    """Grows a region from each peak of the evidence, the strongest first."""
    evidence, regions = pair.evidence.copy(), list[tuple[np.ndarray, float]]()
    taken = np.zeros(evidence.shape, bool)
    min_peak = max(threshold, _MIN_PEAK_RATIO * evidence.max())
    while evidence.max() > min_peak and len(regions) < _MAX_CHANGES:
        peak = np.unravel_index(evidence.argmax(), evidence.shape)
        inside = (pair.extent >= _EXTENT_RATIO * max(pair.extent[peak], threshold)) & ~taken
        inside[peak] = True  # A new pattern can be a peak even where the colours agree.
        _, labels = cv2.connectedComponents(inside.astype(np.uint8))
        cells = labels == labels[peak]
        # Merge these cells into a stronger region that they touch, or whose box holds their peak.
        if parents := [
            x for x, _ in regions if (grow(cells, 1) & x).any() or _box_contains(x, peak)
        ]:
            parents[0] |= cells
        else:
            regions.append((cells, change_probability(evidence[peak] / THRESHOLD)))
        taken |= cells
        evidence[grow(cells, 1)] = 0
    # One end of a move may be too faint to be a region.
    changed = taken | (pair.extent > THRESHOLD) | (pair.unmatched.max(0) > _UNMATCHED_THRESHOLD)
    return [change_from_cells(pair, cells, changed, probability) for cells, probability in regions]


def change_from_cells(
    pair: Comparison, cells: np.ndarray, changed: np.ndarray, probability: float
) -> Change:
    """Builds the change in `cells`. Its box bounds the differing pixels in and next to them."""
    difference = pair.difference * (pair.to_pixels(grow(cells, 1)) > 0.7)
    mask = difference >= 0.3 * np.quantile(difference[pair.to_pixels(cells) > 0.4], 0.9) + 1e-3
    mask = mask if mask.any() else pair.to_pixels(cells) > 0.4
    filled = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7))) > 0
    core = ~grow(~filled, 3) & mask
    weights = (pair.extent + 1e-6) * cells
    return Change(
        bounds(grow(mask, 2)),
        probability,
        pair.images[:, core if core.any() else filled],
        pixel_cues(pair.images, grow(filled, 1)),
        weights / weights.sum(),
        cell_cues(pair, cells, changed),
    )


def find_details(pair: Aligned, known: list[Change]) -> Iterator[Change]:
    """Finds changes too small for the grid, such as a digit, outside the `known` changes.

    They must far exceed the noise at the pair's other edges. In photographs they are sought only if
    the camera did not move and nothing larger changed, or they would be that change's fringes.
    """
    images, (height, width) = pair.images, pair.covered.shape
    grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    is_flat = (cv2.absdiff(*grey) <= 1) & (cv2.dilate(grey[1], np.ones((3, 3))) == grey[1])
    is_screen = is_flat.mean() > _FLAT_SHARE
    if not pair.registered or (not is_screen and (pair.camera_moved or known)):
        return
    # JPEG stores colour less precisely than brightness, so colour is blurred more.
    channels = cv2.split(cv2.absdiff(*(cv2.GaussianBlur(x, (0, 0), 3) for x in images)))
    difference = np.max(
        [cv2.absdiff(*(cv2.GaussianBlur(x, (0, 0), 1) for x in grey)), *channels], 0
    )
    block = np.ones((_BLOCK, _BLOCK), np.uint8)
    peaks = cv2.dilate(difference, block)[::_BLOCK, ::_BLOCK]
    edges = cv2.morphologyEx(grey[1], cv2.MORPH_GRADIENT, block)[::_BLOCK, ::_BLOCK] > 60
    noise = np.median(peaks[edges] if edges.sum() > 100 else peaks)
    threshold = max(_MIN_DETAIL, _NOISE_FACTOR * float(noise))
    if difference.max() <= threshold:
        return

    mask = difference > threshold / 2
    radius = max(height, width) // 200 + 1  # Letters and words this close form one change.
    _, labels, stats, _ = cv2.connectedComponentsWithStats(grow(mask, radius).astype(np.uint8))
    excluded = {0}
    for change in known:
        left, top, right, bottom = np.multiply(change.box, (width, height) * 2).astype(int)
        excluded.update(np.unique(labels[top:bottom, left:right]))
    strong = set(np.unique(labels[difference > threshold])) - excluded
    for label in sorted(strong, key=lambda n: -stats[n, cv2.CC_STAT_AREA])[:_MAX_CHANGES]:
        x, y, across, down, _ = stats[label]
        window = np.s_[y : y + down, x : x + across]
        own = mask[window] & (labels[window] == label)
        if is_screen or max(across, down) <= _MAX_DETAIL_SIZE * max(height, width):
            corners = np.reshape(bounds(own), (2, 2)) * [(across, down)] + [(x, y)]
            box = tuple((corners / [(width, height)]).ravel().tolist())
            crops = images[:, *window]
            probability = change_probability(difference[window][own].max() / threshold)
            yield Change(box, probability, crops[:, own], pixel_cues(crops, own))


def _box_contains(cells: np.ndarray, cell: tuple[np.intp, ...]) -> bool:
    return all(x.min() <= at <= x.max() for x, at in zip(np.nonzero(cells), cell, strict=True))
