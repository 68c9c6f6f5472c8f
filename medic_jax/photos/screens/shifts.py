"""How far the parts of a page have shifted, as its distinctive elements show."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
import scipy  # It loads a subpackage at its first use.
from numpy.typing import ArrayLike

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import Page

NUDGE = 2  # A shift of up to so many pixels is no move.
SURE = 0.85  # The correlation of two elements that are most likely the same.
_THUMBNAIL = 24, 6
_MOST_QUERIES = 2000


@dataclasses.dataclass(frozen=True)
class Shifts:
    """Known boxes [N, 4] of the after page, and how far each has come [N, 2]."""

    boxes: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, pairs: Sequence[tuple[ArrayLike, ArrayLike]]) -> "Shifts":
        places, shifts = ([pair[part] for pair in pairs] for part in (0, 1))
        return cls(np.array(places, int).reshape(-1, 4), np.array(shifts, int).reshape(-1, 2))

    def reversed(self) -> "Shifts":
        return Shifts(boxes.shifted(self.boxes, -self.shifts), -self.shifts)

    def around(self, targets: np.ndarray, count: int) -> np.ndarray:
        """The shifts [len(targets), count, 2] of the nearest boxes, the nearest first."""
        if not len(self.boxes) or not len(targets):
            return np.zeros((len(targets), 1, 2), int)
        weights = np.array([[0.15, 1]])  # Things that are side by side tend to shift together.
        tree = scipy.spatial.KDTree(boxes.centres(self.boxes) * weights)
        ranks = range(1, min(count, len(self.boxes)) + 1)
        return self.shifts[tree.query(boxes.centres(targets) * weights, ranks)[1]]

    def above(self, box: np.ndarray) -> np.ndarray:
        """The shift of the nearest box beside or above this one. A change pushes what is below."""
        gaps = (-boxes.overlap(self.boxes, box)).clip(0) @ (0.15, 1)
        (higher,) = np.nonzero(boxes.centres(self.boxes)[:, 1] < box[3])
        shifts = self.shifts[higher[np.argsort(gaps[higher])[:3]]]
        if not len(shifts):
            return np.zeros(2, int)
        # The nearest may have been taken for a look-alike, unless another agrees or none does.
        return shifts[(abs(shifts[:, None] - shifts[None]).max(-1) <= NUDGE).sum(1).argmax()]


def find_anchors(old: Page, new: Page) -> Shifts:
    """The elements that clearly have one counterpart, wherever it is."""
    queries = new.elements[boxes.is_solid(new.elements)]
    queries = queries[:: len(queries) // _MOST_QUERIES + 1]
    if not len(queries) or not len(old.elements):
        return Shifts.of([])
    known, found, is_unique = _thumbnails(old, old.elements), [], []
    sides = boxes.sides(old.elements)
    for box, thumbnail in zip(queries, _thumbnails(new, queries), strict=True):
        own = boxes.sides(box)
        (fitting,) = np.nonzero((abs(sides - own) <= 2 + 0.04 * own).all(1))
        errors = np.append(1 - known[fitting] @ thumbnail, (1, 1))
        first, second = np.argsort(errors)[:2]
        if errors[first] < min(1 - SURE, errors[second] / 2 - 1e-4):
            found.append((box, boxes.centres(box) - boxes.centres(old.elements[fitting[first]])))
            is_unique.append(errors[second] > 0.1)
    # One of several look-alikes may fit best by chance, so another must have shifted as it has.
    anchors = Shifts.of(found)
    agreeing = (abs(anchors.shifts[:, None] - anchors.shifts[None]).max(-1) <= NUDGE).sum(1)
    believed = np.array(is_unique, bool) | (agreeing > 1)
    return Shifts(anchors.boxes[believed], anchors.shifts[believed])


def _thumbnails(page: Page, elements: np.ndarray) -> np.ndarray:
    crops = (boxes.crop(page.grey, box) for box in elements)
    small = np.array([cv2.resize(x, _THUMBNAIL, interpolation=cv2.INTER_AREA) for x in crops])
    vectors = small.reshape(len(small), -1).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
