"""Results that need no model, and the sensitivity `strict`."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from medic_jax.captioning.pair import Differences
from medic_jax.captioning.regions import Region
from medic_jax.captioning.result import NOTHING, Result
from medic_jax.text.taxonomy import NO_CHANGE

_MAX_REGIONS = 100
_GAP = 8  # Differing pixels about this near to each other share a region.


def exact_result(caption: str, regions: Sequence[Region], types: Sequence[str]) -> Result:
    """A result that is certain. Its maps are one cell, which is 1 if there are `regions`."""
    kind, cell = regions[0].type if regions else NO_CHANGE, np.full((1, 1), float(bool(regions)))
    return Result(
        caption,
        changed=bool(regions),
        change_probability=float(bool(regions)),
        change_type=kind,
        type_probabilities={x: float(x == kind) for x in types} if kind in types else None,
        confidence=1.0,
        unfamiliar=False,
        regions=tuple(regions),
        heat_maps={"router": cell, "decoder": cell},
        image_maps=(cell, cell),
    )


def without_maps(result: Result) -> Result:
    return dataclasses.replace(result, heat_maps=None, image_maps=None)


def known_type(name: str, types: Sequence[str]) -> str | None:
    """Returns `name`, or the model's type for any change, or None if it has neither."""
    return next((x for x in (name, "change") if x in types), None)


def make_strict(result: Result, differences: Differences, types: Sequence[str]) -> Result:
    """Adds to a model's result any other size, and the differing pixels outside its regions."""
    old, new = (f"{x.shape[1]} by {x.shape[0]}" for x in differences[:2])
    said, kind = result.changed is not False, known_type("replace", types)
    if differences.mask is None:
        clause = f"the size has changed from {old} to {new} pixels"
        regions = [Region((0, 0, differences.after.shape[1], len(differences.after)), 1.0, kind)]
    elif differences.any():
        rest = differences.mask.copy()
        for left, top, right, bottom in (x.box for x in result.regions if said):
            rest[top:bottom, left:right] = False
        if not (count := np.count_nonzero(rest)):
            return dataclasses.replace(result, changed=True)
        regions = [Region(box, 1.0, kind) for box in _boxes(rest)]
        other = " other" if count < np.count_nonzero(differences.mask) else ""
        clause = f"{count:,}{other} {'pixel differs' if count == 1 else 'pixels differ'}"
    else:
        clause, regions, said = NOTHING, [], False
    if said and regions:
        caption = f"{result.caption}; {clause}"
        return dataclasses.replace(
            result, caption=caption, changed=True, regions=(*result.regions, *regions)
        )
    kept = {name: x for name, x in vars(result).items() if name.endswith("_maps")}
    return dataclasses.replace(
        exact_result(clause, regions, types),
        **kept,
        model=result.model,
        conditions=result.conditions if regions else (),
    )


def _boxes(mask: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Boxes around all true pixels, the largest first. Where there would be many, they merge."""
    gap = _GAP
    while True:
        cells = mask
        for axis in (0, 1):
            cells = np.logical_or.reduceat(cells, range(0, cells.shape[axis], gap), axis)
        count, _, cell_boxes, _ = cv2.connectedComponentsWithStats(cells.astype(np.uint8))
        if count - 1 <= _MAX_REGIONS:
            break
        gap *= 2
    boxes = []
    for left, top, width, height in (gap * cell_boxes[1:, :4]).tolist():
        inside = mask[top : top + height, left : left + width].astype(np.uint8)
        x, y, width, height = cv2.boundingRect(inside)
        boxes.append((left + x, top + y, left + x + width, top + y + height))
    return sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1]))
