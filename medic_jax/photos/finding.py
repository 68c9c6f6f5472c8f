"""Reads the network's maps as a list of changes."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, Text, bounds
from medic_jax.photos.networks import Seen
from medic_jax.photos.odds import expit, softmax
from medic_jax.text.taxonomy import KINDS, PHOTOS

MAX_CHANGES = 60
_UPSAMPLING = 4
_EXTENT = 0.5  # A region reaches as far as its probability stays above this.
# Real changes are less tidy than generated ones, and the network takes too many of them for moves.
_TYPE_PRIOR = np.where(np.equal(PHOTOS.changes, "move"), -1.8, 0)
# SigLIP names a word's meaning as if it were an object, so possible writing is kept from it.
_KIND_PRIOR = np.where(np.equal(KINDS, "writing"), 1.0, 0)
_FRINGE = 0.1  # A patch this small, relative to a region whose box it touches, is a part of that.


@dataclasses.dataclass(frozen=True)
class Change:
    """One region that the network finds changed. Boxes are in the after picture's frame.

    Attributes:
        boxes, masks: The object in the before and in the after picture. A mask spans its box.
        probability: That anything changed here.
        types: The probability of each type, if so.
        shown: How much of the region holds the object in each picture.
        looks: The region's mean frozen features in each picture, as unit vectors [2, C].
        weight: Its area times its probability, by which changes are ordered.
    """

    boxes: tuple[Box, Box]
    masks: tuple[np.ndarray, np.ndarray]
    probability: float
    types: dict[str, float]
    kind: str
    shown: tuple[float, float]
    looks: np.ndarray
    weight: float
    text: Text | None = None

    @classmethod
    def certain(cls, kind: str, box: Box, text: Text | None = None) -> "Change":
        """A change that was measured or read, and not predicted."""
        whole, area = np.ones((1, 1), bool), (box[2] - box[0]) * (box[3] - box[1])
        looks = np.zeros((2, 1))
        return cls((box, box), (whole, whole), 0.99, {kind: 1.0}, "", (1, 1), looks, area, text)

    @property
    def type(self) -> str:
        return max(self.types, key=self.types.__getitem__)

    @property
    def side(self) -> int:
        """The picture in which to look for the object."""
        return int(self.type != "drop")

    @property
    def box(self) -> Box:
        return self.boxes[self.side]

    def touches(self, other: "Change") -> bool:
        return any(
            a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]
            for a in self.boxes
            for b in other.boxes
        )

    def within(self, window: Box) -> "Change":
        """Moves a change from a window's own frame to that of the whole picture."""
        start, end = np.reshape(window, (2, 2))
        old, new = (np.tile(start, 2) + np.tile(end - start, 2) * box for box in self.boxes)
        boxes = tuple(old.tolist()), tuple(new.tolist())
        return dataclasses.replace(self, boxes=boxes, weight=self.weight * np.prod(end - start))


def least_peak(agreement: float) -> float:
    """The probability that a region must reach. It is higher where the pictures align poorly."""
    return float(np.interp(agreement, (0.5, 1), (0.95, 0.9)))


def find_changes(seen: Seen, agreement: float) -> list[Change]:
    """Each connected patch that likely changed. A move's two ends are one change."""
    probability = expit(seen.maps.change)
    count, labels = cv2.connectedComponents((probability > _EXTENT).astype(np.uint8), None, 4)
    masses = np.bincount(labels.ravel(), probability.ravel(), count)
    peaks = np.unique(labels[probability > least_peak(agreement)])
    largest = peaks[np.argsort(-masses[peaks])[:MAX_CHANGES]]
    changes: list[Change] = []
    for change in (_change(seen, probability, labels == label) for label in largest):
        if not any(change.weight < _FRINGE * x.weight and change.touches(x) for x in changes):
            changes.append(change)
    return sorted(_join_moves(changes), key=lambda change: -change.weight)


def _change(seen: Seen, probability: np.ndarray, cells: np.ndarray) -> Change:
    maps, weights = seen.maps, probability[cells] / probability[cells].sum()
    types = weights @ softmax(maps.types[cells] + _TYPE_PRIOR[None], -1)
    sides = expit(maps.sides)
    near = cv2.dilate(cells.astype(np.uint8), np.ones((3, 3))) * probability
    is_move = PHOTOS.changes[types.argmax()] == "move"
    boxes, masks, looks = [], [], []
    for side in (0, 1):
        own = near * sides[..., side] if is_move else near
        fine = cv2.resize(own, None, fx=_UPSAMPLING, fy=_UPSAMPLING)
        mask = fine >= fine.max() / 2
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        boxes.append(bounds(mask))
        masks.append(mask[top : top + height, left : left + width])
        coarse = cv2.resize(own**2, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        looks.append(np.einsum("hw,hwc->c", coarse, seen.features[side]))
    return Change(
        boxes=(boxes[0], boxes[1]),
        masks=(masks[0], masks[1]),
        probability=float(probability[cells].max()),
        types=dict(zip(PHOTOS.changes, types.tolist(), strict=True)),
        kind=KINDS[(weights @ softmax(maps.kinds[cells] + _KIND_PRIOR[None], -1)).argmax()],
        shown=tuple((weights @ sides[cells]).tolist()),
        looks=looks / (np.linalg.norm(looks, axis=1, keepdims=True) + 1e-9),
        weight=float(probability[cells].sum() / probability.size),
    )


def _join_moves(changes: Sequence[Change]) -> list[Change]:
    """Pairs each place that an object moved to with the most similar one that an object left."""
    starts = [x for x in changes if x.type in ("move", "drop") and x.shown[1] < 0.3]
    ends = [x for x in changes if x.type in ("move", "add") and x.shown[0] < 0.3]
    likely = [(a, b) for a in starts for b in ends if a.types["move"] + b.types["move"] > 1]
    left, moves = {id(x): x for x in changes}, []
    for start, end in sorted(likely, key=lambda x: -x[0].looks[0] @ x[1].looks[1]):
        if start is not end and id(start) in left and id(end) in left:
            del left[id(start)], left[id(end)]
            moves.append(joined(start, end))
    halves = {id(x) for x in (*starts, *ends) if x.type == "move"}
    whole = [*moves, *(x for key, x in left.items() if key not in halves)]
    if any(x.type == "move" for x in whole):  # The other end of a half may be a part of those.
        return whole + [left[id(x)] for x in ends if id(x) in halves & left.keys()]
    return whole + [_as_arrival_or_departure(x) for key, x in left.items() if key in halves]


def joined(start: Change, end: Change) -> Change:
    """The move from one place to another. Its ends may have been taken for a drop and an add."""
    types = {name: (p + start.types[name]) / 2 for name, p in end.types.items()}
    types |= {"move": types["move"] + types["add"] + types["drop"], "add": 0.0, "drop": 0.0}
    return dataclasses.replace(
        end,
        boxes=(start.boxes[0], end.boxes[1]),
        masks=(start.masks[0], end.masks[1]),
        types=types,
        probability=max(start.probability, end.probability),
        weight=start.weight + end.weight,
    )


def _as_arrival_or_departure(half: Change) -> Change:
    name = "add" if half.shown[1] > half.shown[0] else "drop"
    types = {**half.types, "move": 0.0, name: half.types[name] + half.types["move"]}
    return dataclasses.replace(half, types=types)
