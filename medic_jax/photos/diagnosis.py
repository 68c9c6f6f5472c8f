"""Decides each region's type by rules, and joins the two ends of a move.

`benchmarks/photos/routers.py` compares the rules with MEDIC's routers.
"""

import dataclasses
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.photos.changes import Change, change_from_cells
from medic_jax.photos.comparison import Comparison
from medic_jax.text.taxonomy import PHOTOS

Classifier = Callable[[Change], dict[str, float]]  # Gives a probability for each change type.

_BLOB_THRESHOLD, _BLOB_PEAK_RATIO = 0.12, 0.4


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """A change with its type. `origin` is where a moved object was, if that was found."""

    change: Change
    probabilities: dict[str, float]
    origin: Box | None = None

    @property
    def type(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)

    def as_type(self, name: str) -> "Diagnosis":
        """Returns a copy in which the current type's probability is transferred to `name`."""
        shares = self.probabilities
        moved = {self.type: 0.0, name: shares[name] + shares[self.type]}
        return dataclasses.replace(self, probabilities=shares | moved)


def by_rules(change: Change) -> dict[str, float]:
    """Gives each type's probability from a decision tree with soft thresholds."""
    cells, pixels = change.mean_cues, change.pixel_cues
    gained = (
        (cells.novel_after - cells.novel_before)
        + 0.5 * (cells.unmatched_after - cells.unmatched_before)
        + 0.1 * pixels.outline
    )
    move = _soft_step(max(cells.left, cells.arrived), 0.07, 0.012)
    # If both images show an object here, calling it an add or a drop takes a much larger gain.
    both = _soft_step(min(cells.novel_before, cells.novel_after), 0.3, 0.04)
    add, drop = (_soft_step(sign * gained, 0.17 + 0.22 * both, 0.04) for sign in (1, -1))
    other = max(1 - add - drop, 0)
    replace = _soft_step(cells.distance, 0.45, 0.07)
    color = _soft_step(max(pixels.hue, 0.6 * pixels.lightness), 13, 3)
    texture = _soft_step(abs(pixels.grain) - abs(pixels.outline), 0.25, 0.06)
    altered = other * (1 - replace)  # It is the same object, in the same place.
    shares = {
        "add": add,
        "drop": drop,
        "replace": other * replace,
        "color": altered * color,
        "texture": altered * (1 - color) * texture,
    }
    # The probability that no rule claims is spread evenly, which lowers the confidence.
    rest = (1 - sum(shares.values())) / len(shares)
    return {
        name: move if name == "move" else (1 - move) * (shares[name] + rest)
        for name in PHOTOS.changes
    }


def diagnose(pair: Comparison, changes: Sequence[Change], classify: Classifier) -> list[Diagnosis]:
    """Classifies the changes, largest first. A move counts once, at its destination."""
    found = [Diagnosis(change, classify(change)) for change in changes]
    moves = [one for one in found if one.type == "move"]
    others = [one for one in found if one.type != "move"]
    arrivals = _split_moves(pair, moves, others) if moves else []
    return _largest_first(_merge_overlapping(others) + (arrivals or moves))


def _largest_first(found: Sequence[Diagnosis]) -> list[Diagnosis]:
    return sorted(found, key=lambda one: -one.change.area)


def _merge_overlapping(found: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Merges each box into a larger one of the same type that it overlaps."""
    merged: list[Diagnosis] = []
    for one in _largest_first(found):
        for index, larger in enumerate(merged):
            starts, ends = np.reshape([one.change.box, larger.change.box], (2, 2, 2)).swapaxes(0, 1)
            if one.type == larger.type and (starts.max(0) < ends.min(0)).all():
                box = (*starts.min(0).tolist(), *ends.max(0).tolist())
                change = dataclasses.replace(larger.change, box=box)
                merged[index] = dataclasses.replace(larger, change=change)
                break
        else:
            merged.append(one)
    return merged


def _split_moves(
    pair: Comparison, moves: Sequence[Diagnosis], others: Sequence[Diagnosis]
) -> list[Diagnosis]:
    """Finds each moved object's destination and origin, which may touch each other."""
    strongest = max(moves, key=lambda one: one.probabilities["move"])
    cues, probability = strongest.change.cell_cues, max(one.change.probability for one in moves)
    taken = [one.change.cells for one in others if one.change.cells is not None]
    free = ~np.any([np.zeros_like(cues.left), *taken], 0)
    ends, starts = (_blobs(grid * free) for grid in (cues.arrived, cues.left))
    changed = np.any([*ends, *starts], 0)
    arrivals = []
    for cells in ends:
        feature = pair.features[1][cells].mean(0)
        start = max(starts, key=lambda x: pair.features[0][x].mean(0) @ feature, default=None)
        origin = None if start is None else change_from_cells(pair, start, changed, probability).box
        change = change_from_cells(pair, cells, changed, probability)
        arrivals.append(Diagnosis(change, strongest.probabilities, origin))
    return arrivals


def _blobs(grid: np.ndarray) -> list[np.ndarray]:
    """The connected components of a grid's high cells, without the very weak ones."""
    count, labels = cv2.connectedComponents(
        (grid > min(_BLOB_THRESHOLD, _BLOB_PEAK_RATIO * grid.max())).astype(np.uint8)
    )
    blobs = [labels == label for label in range(1, count)]
    largest = max((grid[blob].sum() for blob in blobs), default=0)
    return [blob for blob in blobs if grid[blob].sum() >= 0.12 * largest]


def _soft_step(value: float, threshold: float, softness: float) -> float:
    return float(0.5 + 0.5 * np.tanh((value - threshold) / (2 * softness)))
