"""One change on a page, and how the parts of a change are gathered into one."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from medic_jax.captioning.regions import Text
from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.shifts import Shifts

_NEAR = 16  # Parts of one thing are at most so many pixels apart,
_BLOCK = 48  # and those of one block that came or went at most so many.


@dataclasses.dataclass(frozen=True)
class Finding:
    """A change, in pixels of the pages as they were compared.

    Attributes:
        box: Its place on the after page, which may lie beyond the edge for something that has gone.
        shift: How far that place has come from the before page.
        noun: `text` or `background`, or None if only a look at it can tell.
        colors: Its old and new colour, if that changed.
        is_over_text: Whether it lies across writing, which it makes illegible.
    """

    type: str
    box: np.ndarray
    shift: np.ndarray
    noun: str | None = None
    text: Text | None = None
    colors: tuple[np.ndarray, np.ndarray] | None = None
    is_over_text: bool = False

    @property
    def old_box(self) -> np.ndarray:
        return boxes.shifted(self.box, -self.shift)


def gathered(findings: Sequence[Finding], kept: Shifts) -> list[Finding]:
    """Joins the findings that are parts of one change. No block spans an element that is `kept`."""
    found = list(findings)
    for across_types in (False, True, True):
        if not found:
            break
        places = np.array([x.box for x in found])
        rows = boxes.grown(places, _BLOCK) + np.ptp(places[:, ::2]) * np.array([[-1, 0, 1, 0]])
        links = [
            (a, b)
            for a, b in zip(*boxes.near_pairs(rows, places), strict=True)
            if a != b
            and (across_types or found[a].type == found[b].type)
            and _belongs(found[a], found[b], kept)
        ]
        groups = boxes.clusters(len(found), (a for a, _ in links), (b for _, b in links))
        found = [_joined([found[index] for index in group]) for group in groups]
    return found


def _belongs(part: Finding, whole: Finding, kept: Shifts) -> bool:
    across, down = boxes.overlap(part.box, whole.box)
    if whole.is_over_text:
        return bool(min(across, down) > 0 and part.type != "color")
    if "text" in (part.type, whole.type):
        return False
    if part.type == whole.type in ("add", "drop") and min(across, down) < -4:
        if part.type == "add":
            between = boxes.share_inside(kept.boxes, boxes.union([part.box, whole.box])) > 0.5
        else:
            both = boxes.union([part.old_box, whole.old_box])
            between = boxes.share_inside(kept.reversed().boxes, both) > 0.5
        return bool((down > 0 or across > -_BLOCK) and not between.any())
    if part.type == whole.type:
        space = 0.6 * min(boxes.sides(x.box)[1] for x in (part, whole))  # Between large words.
        return bool(across > -np.clip(space, _NEAR, _BLOCK) and down > -_NEAR)
    if {part.type, whole.type} <= {"add", "drop", "replace"}:
        return bool(min(across, down) > (-_NEAR if "replace" in (part.type, whole.type) else 0))
    is_inside = boxes.share_inside(part.box, boxes.grown(whole.box, 6)) > 0.7
    # What came to a panel or left it is a change of its own, whatever colour the panel now has.
    is_own = whole.type == "color" and part.type in ("add", "drop") and boxes.is_solid(part.box)
    return bool(is_inside and not is_own and boxes.area(whole.box) > boxes.area(part.box))


def _joined(parts: Sequence[Finding]) -> Finding:
    if any(x.is_over_text for x in parts):
        parts = [x for x in parts if not x.text]
    largest = max(parts, key=lambda part: (part.is_over_text, boxes.area(part.box)))
    main = [x for x in parts if boxes.area(x.box) > 0.3 * boxes.area(largest.box)]
    kinds = {x.type for x in main}
    kind = "replace" if {"add", "drop"} <= kinds or "replace" in kinds else largest.type
    places = np.array([x.old_box if kind == "drop" else x.box for x in parts])
    in_order = (parts[index] for index in boxes.reading_order(places))
    texts = [x.text for x in in_order if x.text and x.type == kind]
    words = [" ".join(filter(None, side)) for side in zip(*texts, strict=True)]
    is_one_thing = kind == "color" or all(x.noun == largest.noun for x in main)
    return dataclasses.replace(
        largest,
        type=kind,
        box=boxes.union([part.box for part in parts]),
        noun=largest.noun if is_one_thing else None,
        text=Text(*words) if words else None,
    )
