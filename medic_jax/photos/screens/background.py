"""Compares what lies between a page's elements: panels, borders and large pictures."""

import cv2
import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import Page, gradient
from medic_jax.photos.screens.shifts import NUDGE, Shifts

_MOST_SHIFTS = 12
_REACH = 400  # How many rows above and below its elements a shift is tried in.
# A difference, out of 255, counts if it fills one of these shapes: a spot, a line or an area.
_SPOTS_AND_LINES = ((30, (2, 2)), (7, (2, 25)), (7, (25, 2)))
_AREAS = ((4, (9, 9)), (10, (5, 5)))


def unexplained(
    own: Page, other: Page, kept: Shifts, elements: np.ndarray, radius: int, tolerance: float
) -> np.ndarray:
    """A mask of the pixels that the `other` page lacks, however it is shifted like what is `kept`.

    Args:
        tolerance: A factor on the least visible differences.
    """
    pixels = smooth(own.pixels, 3)
    low, high = (
        cv2.copyMakeBorder(x, NUDGE, NUDGE, NUDGE, NUDGE, cv2.BORDER_REPLICATE)
        for x in value_range(smooth(other.pixels, 3), radius)
    )
    least = np.full(own.grey.shape, 255, np.uint8)
    for shift, rows in _shifts(own, other, kept):
        reached = boxes.shifted(boxes.grown(other.frame, NUDGE), shift)
        box = boxes.intersection(reached, rows)
        if (boxes.sides(box) > 0).all():
            here, there = boxes.window(box), boxes.window(boxes.shifted(box, NUDGE - shift))
            excess = cv2.add(
                cv2.subtract(pixels[here], high[there]), cv2.subtract(low[there], pixels[here])
            )
            np.minimum(least[here], np.maximum.reduce(cv2.split(excess)), out=least[here])
    visible = np.zeros(least.shape, bool)
    is_between = ~boxes.painted(boxes.grown(elements, radius), least.shape)
    between = least * is_between
    least *= is_between | (gradient(own.grey, 3, 3) < 8)
    if radius > NUDGE or kept.shifts.any() or own.original.shape != other.original.shape:
        between *= boxes.painted(boxes.grown(own.frame, -2 * NUDGE)[None], least.shape)
    for differences, shapes in ((between, _SPOTS_AND_LINES), (least, _AREAS)):
        for level, shape in shapes:
            if (differs := (differences >= level * tolerance).view(np.uint8)).any():
                visible |= (
                    cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones(shape), borderValue=0) > 0
                )
    return visible


def value_range(pixels: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value near each pixel, widened as sharper edges would widen them."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    low, high = cv2.erode(pixels, kernel), cv2.dilate(pixels, kernel)
    slack = cv2.convertScaleAbs(cv2.subtract(high, low), alpha=min(radius, 2) / 4)
    return cv2.subtract(low, slack), cv2.add(high, slack)


def smooth(pixels: np.ndarray, side: int) -> np.ndarray:
    """Lightness and hue. JPEG keeps less of the hue, so that is blurred more."""
    light, *hues = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    return cv2.merge([cv2.blur(light, (side, side)), *(cv2.blur(x, (7, 7)) for x in hues)])


def _shifts(own: Page, other: Page, kept: Shifts) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each shift to try, with the box of the rows to try it in."""
    tried = [(np.zeros(2, int), own.frame)]
    shifts, owners, counts = np.unique(kept.shifts, axis=0, return_inverse=True, return_counts=True)
    for index in np.argsort(-counts, kind="stable")[:_MOST_SHIFTS]:
        if shifts[index].any():
            _, top, _, bottom = boxes.grown(boxes.union(kept.boxes[owners == index]), _REACH)
            rows = np.array([0, max(top, 0), own.frame[2], min(bottom, own.frame[3])])
            tried.append((shifts[index], rows))
    return tried
