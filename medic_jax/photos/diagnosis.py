"""Decides each region's type by rules, and joins the two ends of a move.

`benchmarks/photos/routers.py` compares the rules with MEDIC's routers.
"""

import dataclasses
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.photos.changes import Change, on_grid
from medic_jax.photos.comparison import Comparison
from medic_jax.text.taxonomy import PHOTOS

Diagnose = Callable[[Change], dict[str, float]]
"""From a region to the probability of each of `PHOTOS.changes`."""

_LEAST_ARRIVAL, _ARRIVAL_SHARE = 0.12, 0.4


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
        """Moves the probability of the present type to `name`."""
        shares = self.probabilities
        moved = {self.type: 0.0, name: shares[name] + shares[self.type]}
        return dataclasses.replace(self, probabilities=shares | moved)


def by_rules(change: Change) -> dict[str, float]:
    """A decision tree whose thresholds are soft, so that a close call shows as one."""
    cells, pixels = change.mean_cues, change.pixel_cues
    gained = (
        (cells.novel_after - cells.novel_before)
        + 0.5 * (cells.unmatched_after - cells.unmatched_before)
        + 0.1 * pixels.outline
    )
    move = _above(max(cells.left, cells.arrived), 0.07, 0.012)
    # With an object in both images, one of them must stand out much more to count as alone.
    both = _above(min(cells.novel_before, cells.novel_after), 0.3, 0.04)
    add, drop = (_above(sign * gained, 0.17 + 0.22 * both, 0.04) for sign in (1, -1))
    other = max(1 - add - drop, 0)
    replace = _above(cells.distance, 0.45, 0.07)
    color = _above(max(pixels.hue, 0.6 * pixels.lightness), 13, 3)
    texture = _above(abs(pixels.grain) - abs(pixels.outline), 0.25, 0.06)
    altered = other * (1 - replace)  # It is the same object, in the same place.
    shares = {
        "add": add,
        "drop": drop,
        "replace": other * replace,
        "color": altered * color,
        "texture": altered * (1 - color) * texture,
    }
    # What no rule explains is shared out, which leaves the type in doubt.
    rest = (1 - sum(shares.values())) / len(shares)
    return {
        name: move if name == "move" else (1 - move) * (shares[name] + rest)
        for name in PHOTOS.changes
    }


def diagnose(pair: Comparison, changes: Sequence[Change], judge: Diagnose) -> list[Diagnosis]:
    """One diagnosis for each change, the largest first. A move is one change, where it ended."""
    found = [Diagnosis(change, judge(change)) for change in changes]
    moves = [one for one in found if one.type == "move"]
    others = [one for one in found if one.type != "move"]
    arrivals = _arrivals(pair, moves, others) if moves else []
    return _largest_first(_without_fragments(others) + (arrivals or moves))


def _largest_first(found: Sequence[Diagnosis]) -> list[Diagnosis]:
    return sorted(found, key=lambda one: -one.change.area)


def _without_fragments(found: Sequence[Diagnosis]) -> list[Diagnosis]:
    """A box that overlaps a larger one of its type is part of the same object."""
    whole: list[Diagnosis] = []
    for one in _largest_first(found):
        for index, larger in enumerate(whole):
            starts, ends = np.reshape([one.change.box, larger.change.box], (2, 2, 2)).swapaxes(0, 1)
            if one.type == larger.type and (starts.max(0) < ends.min(0)).all():
                box = (*starts.min(0).tolist(), *ends.max(0).tolist())
                change = dataclasses.replace(larger.change, box=box)
                whole[index] = dataclasses.replace(larger, change=change)
                break
        else:
            whole.append(one)
    return whole


def _arrivals(
    pair: Comparison, moves: Sequence[Diagnosis], others: Sequence[Diagnosis]
) -> list[Diagnosis]:
    """Separates the objects of the after image from the places that they left, which may touch."""
    strongest = max(moves, key=lambda one: one.probabilities["move"])
    cues, chance = strongest.change.cell_cues, max(one.change.probability for one in moves)
    taken = [one.change.cells for one in others if one.change.cells is not None]
    free = ~np.any([np.zeros_like(cues.left), *taken], 0)
    ends, starts = (_blobs(grid * free) for grid in (cues.arrived, cues.left))
    changed = np.any([*ends, *starts], 0)
    arrivals = []
    for cells in ends:
        look = pair.features[1][cells].mean(0)
        start = max(starts, key=lambda x: pair.features[0][x].mean(0) @ look, default=None)
        origin = None if start is None else on_grid(pair, start, changed, chance).box
        change = on_grid(pair, cells, changed, chance)
        arrivals.append(Diagnosis(change, strongest.probabilities, origin))
    return arrivals


def _blobs(grid: np.ndarray) -> list[np.ndarray]:
    """The connected cells that are high, without the specks."""
    count, labels = cv2.connectedComponents(
        (grid > min(_LEAST_ARRIVAL, _ARRIVAL_SHARE * grid.max())).astype(np.uint8)
    )
    blobs = [labels == label for label in range(1, count)]
    largest = max((grid[blob].sum() for blob in blobs), default=0)
    return [blob for blob in blobs if grid[blob].sum() >= 0.12 * largest]


def _above(value: float, threshold: float, softness: float) -> float:
    return float(0.5 + 0.5 * np.tanh((value - threshold) / (2 * softness)))
