"""Brings the before picture roughly into the after picture's frame. The network does the rest."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from medic_jax.photos.networks import whole_cells
from medic_jax.vision import alignment

MAX_PIXELS = 4096**2  # Fine details are found, and objects named, at up to this resolution.
# Of a picture, clockwise from the top left, in the coordinates of `Aligned.homography`.
CORNERS = np.array([[[-1, -1], [1, -1], [1, 1], [-1, 1]]]) / 2

_MATCHED_CELLS = 324
_MIN_MATCHES = 20
# A smaller turn, in degrees, or shift, relative to the picture, needs no word.
_NOTABLE_TURN, _NOTABLE_SHIFT = 20, 0.15


class Aligned(NamedTuple):
    """A pair in the after picture's frame.

    Attributes:
        images: Two uint8 pictures [H, W, 3].
        covered: [H, W], true where both cameras saw the scene.
        homography: From the before picture to the after one, in coordinates from 0 to 1.
        agreement: The correlation of the pictures' edges.
    """

    images: tuple[np.ndarray, np.ndarray]
    covered: np.ndarray
    homography: np.ndarray
    agreement: float
    conditions: tuple[str, ...]

    @property
    def registered(self) -> bool:
        return self.agreement >= alignment.MIN_AGREEMENT

    @property
    def is_turned(self) -> bool:
        """Whether the pictures align well, but only if one is turned, mirrored or zoomed."""
        (a, b), (c, d) = self.homography[:2, :2] / self.homography[2, 2]
        is_zoomed = abs(a - 1) > 0.005 and abs(d - 1) > 0.005
        return self.agreement > alignment.SURE_AGREEMENT and (
            is_zoomed or a < 0 or d < 0 or abs(b * c) > 1e-6
        )

    def without(self, ignored: np.ndarray | None) -> "Aligned":
        """An ignored area is treated as one that only the second camera saw."""
        if ignored is None:
            return self
        mask = alignment.resize(255 * ignored.view(np.uint8), self.covered.shape)
        return self._replace(covered=self.covered & (mask == 0))

    def in_before_frame(self, grid: np.ndarray) -> np.ndarray:
        """Warps a map from the after picture's frame to the before picture's."""
        to_grid = alignment.scaling((1, 1), grid.shape)
        back = to_grid @ np.linalg.inv(to_grid @ self.homography)
        return cv2.warpPerspective(grid.astype(np.float32), back, grid.shape[::-1])


def align(
    before: np.ndarray, after: np.ndarray, features: Callable[[np.ndarray], np.ndarray]
) -> Aligned:
    """Registers by edges, then mirrored, and then by `features`, which outlast a larger change."""
    after = _shrunk(after, MAX_PIXELS)
    before = _shrunk(before, min(MAX_PIXELS, 2.25 * max(after.shape[:2]) ** 2))
    agreement, homography = alignment.best_homography(before, after, quick=True)
    if agreement < alignment.SURE_AGREEMENT:
        mirrored = alignment.still_agreement(cv2.flip(before, 1), after)
        if mirrored > max(agreement + 0.1, alignment.MIN_AGREEMENT):
            flip = np.array([[-1, 0, before.shape[1] - 1], [0, 1, 0], [0, 0, 1]])
            agreement, homography = mirrored, alignment.scaling(before.shape, after.shape) @ flip
    if agreement < alignment.MIN_AGREEMENT:
        # Many keypoints can be trusted even where the edges cannot, as under a strong zoom.
        matched = alignment.match_keypoints(before, after, _MIN_MATCHES)
        if matched is not None and alignment.is_plausible(matched, before.shape):
            agreement, homography = alignment.MIN_AGREEMENT, matched
        else:
            homography = _match_features(before, after, features)
    old, covered = alignment.warp(before, homography, after.shape)
    relative = (
        alignment.scaling(after.shape, (1, 1))
        @ homography
        @ alignment.scaling((1, 1), before.shape)
    )
    return Aligned((old, after), covered, relative, agreement, _conditions(homography, relative))


def _shrunk(picture: np.ndarray, pixels: float) -> np.ndarray:
    rows, columns, _ = picture.shape
    return alignment.shrink(picture, round(max(rows, columns) * (pixels / rows / columns) ** 0.5))


def _match_features(
    before: np.ndarray, after: np.ndarray, features: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The homography of the cells that are each other's best match, or else of a still camera."""
    shape = whole_cells(after.shape, _MATCHED_CELLS)
    grids = features(np.stack([alignment.resize(x, shape) for x in (before, after)]))
    old, new = grids.reshape(2, -1, grids.shape[-1]).astype(np.float32)
    cosines = old @ new.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (old, new)))
    best, grid = cosines.argmax(1), grids.shape[1:3]
    mutual = (cosines.argmax(0)[best] == np.arange(len(old))) & (cosines.max(1) > 0.5)
    places = np.indices(grid, np.float32)[::-1].reshape(2, -1).T
    sources, targets = places[mutual], places[best[mutual]]
    still = alignment.scaling(before.shape, after.shape)
    if len(sources) < _MIN_MATCHES:
        return still
    found, inliers = cv2.findHomography(sources, targets, cv2.USAC_MAGSAC, 1.5)
    unmoved = np.sum(np.linalg.norm(sources - targets, axis=1) < 1.5)
    if found is None or inliers.sum() < max(_MIN_MATCHES, 1.5 * unmoved):
        return still
    if not alignment.is_plausible(found, grid):
        return still
    return alignment.scaling(grid, after.shape) @ found @ alignment.scaling(before.shape, grid)


def _conditions(homography: np.ndarray, relative: np.ndarray) -> tuple[str, ...]:
    (a, b), (c, d) = homography[:2, :2] / homography[2, 2]
    if a * d < b * c:
        return ("mirrored",)
    if abs(np.degrees(np.arctan2(c - b, a + d))) > _NOTABLE_TURN:
        return ("rotated",)
    shifts = np.linalg.norm(cv2.perspectiveTransform(CORNERS, relative) - CORNERS, axis=-1)
    return ("viewpoint",) * bool(shifts.mean() > _NOTABLE_SHIFT)
