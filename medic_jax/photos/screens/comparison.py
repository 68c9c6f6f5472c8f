"""Compares two pages: matches their elements, and lists what came, went, changed or moved."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from medic_jax.photos.screens import background, boxes, likeness, matching, panels
from medic_jax.photos.screens.contents import Contents
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.findings import Finding, gathered
from medic_jax.photos.screens.matching import Match
from medic_jax.photos.screens.moves import with_moves
from medic_jax.photos.screens.noise import measure_noise
from medic_jax.photos.screens.shifts import NUDGE, Shifts, find_anchors

_RETINA = 22  # Lines of this usual height, in pixels, are compared at half the size.
_MOST_ZOOM = 8  # A picture that is smaller by more than this is no copy at another pixel ratio.
_MOSTLY = 0.7  # A change is dropped if this much of its box is ignored.


class Comparison(NamedTuple):
    """Two pages at one scale, their changes with the largest first, and the unchanged elements."""

    old: Page
    new: Page
    findings: list[Finding]
    kept: Shifts


def compare_pages(
    old: Page, new: Page, ignored: np.ndarray | None = None, tolerance: float = 1
) -> Comparison:
    """Nothing counts where the after picture is `ignored`. `tolerance` scales the thresholds."""
    old, new, anchors = _at_one_scale(old, new)
    mask = np.zeros_like(new.grey)
    if ignored is not None:
        size = new.frame[2:].tolist()
        mask = cv2.resize(ignored.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        old = _overwritten(old, new, mask, anchors)
    likenesses = [likeness.compare(old, new, x) for x in matching.match(old, new, anchors)]
    noise = measure_noise(likenesses, tolerance)
    found, indices = Contents(old, new, likenesses, noise).findings()
    every = Shifts.of([(x.match.box, x.match.shift) for x in likenesses])
    kept = Shifts(every.boxes[indices], every.shifts[indices])
    radius = 2 * NUDGE if noise.is_redrawn else NUDGE

    def arrivals(own: Page, other: Page, elements: Shifts, same: Shifts) -> Iterator[Finding]:
        lacking = background.unexplained(own, other, same, elements.boxes, radius, tolerance)
        changed = boxes.grown(np.delete(elements.boxes, indices, 0), 2)
        return panels.arrivals(own, other, lacking & ~boxes.painted(changed, lacking.shape), same)

    found += arrivals(new, old, every, kept)
    found += map(panels.backwards, arrivals(old, new, every.reversed(), kept.reversed()))
    if (old.frame == new.frame).all():
        if found and not kept.shifts.any():
            found += panels.overlays(old, new)
        found = [x for x in found if not _slid_past_edge(x, new)]
    followed = (likenesses[x] for x in indices if _is_followed(likenesses[x].match, new))
    travels = Shifts.of([(x.match.box, x.travel) for x in followed])
    found = with_moves(gathered(found, kept), travels, round(tolerance * radius))
    if mask.any():
        found = [x for x in found if not _is_ignored(x, mask)]
    found.sort(key=lambda x: (x.type == "move", -boxes.area(x.box)))
    return Comparison(old, new, found, kept)


def _at_one_scale(old: Page, new: Page) -> tuple[Page, Page, Shifts]:
    """Pages of two widths have two pixel ratios, unless more elements match as they are."""
    widths = old.frame[2], new.frame[2]
    as_they_are = find_anchors(old, new)
    if widths[0] != widths[1] and max(widths) <= _MOST_ZOOM * min(widths):
        scaled = old.resized(min(widths) / widths[0]), new.resized(min(widths) / widths[1])
        anchors = find_anchors(*scaled)
        gained, kept = (sum(map(boxes.is_oblong, x.boxes)) for x in (anchors, as_they_are))
        keeps_shape = abs(scaled[0].frame[3] - scaled[1].frame[3]) <= NUDGE
        if gained > (kept / 2 - 3 if keeps_shape else kept):
            return _at_usual_density(*scaled, anchors)
    return _at_usual_density(old, new, as_they_are)


def _at_usual_density(old: Page, new: Page, anchors: Shifts) -> tuple[Page, Page, Shifts]:
    sides = boxes.sides(anchors.boxes)
    heights = sides[sides[:, 0] > 2 * sides[:, 1], 1]
    if len(heights) < 3 or np.median(heights) < _RETINA or new.frame[2] < 640:
        return old, new, anchors
    old, new = old.resized(0.5), new.resized(0.5)
    return old, new, find_anchors(old, new)


def _overwritten(old: Page, new: Page, mask: np.ndarray, anchors: Shifts) -> Page:
    """Copies each ignored area to the old page, shifted as its neighbours are."""
    pixels, (areas, _) = old.pixels.copy(), boxes.components(mask)
    for box, shifts in zip(areas, anchors.around(areas, 5), strict=True):
        shift = np.quantile(shifts, 0.5, 0, method="lower")
        target = boxes.intersection(boxes.shifted(box, -shift), old.frame)
        if (boxes.sides(target) > 0).all():
            source = boxes.window(boxes.shifted(target, shift))
            np.copyto(
                pixels[boxes.window(target)], new.pixels[source], where=mask[source][..., None] > 0
            )
    return Page.of(pixels)


def _is_followed(match: Match, page: Page) -> bool:
    """A line that the page cuts in half, or a detail of a picture, may only seem to have slid."""
    if match.is_cut and not match.shift[1]:
        return False
    is_far = abs(match.shift).max() > 3 * NUDGE
    return bool(is_far or page.is_plain_around(match.box))


def _slid_past_edge(finding: Finding, page: Page) -> bool:
    """Whether it only left or entered the view, at the bottom or the right, by its shift."""
    beyond = np.maximum(finding.box, finding.old_box)[2:] > page.frame[2:]
    return bool((beyond & (abs(finding.shift) > 2 * NUDGE)).any())


def _is_ignored(finding: Finding, mask: np.ndarray) -> bool:
    return bool(boxes.crop(mask, finding.box).mean() > _MOSTLY)
