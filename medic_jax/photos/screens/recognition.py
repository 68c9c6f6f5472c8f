"""Decides whether a pair can be compared as pages, or needs the network for photographs."""

import itertools

import cv2
import numpy as np

from medic_jax.photos.screens import boxes, writing
from medic_jax.photos.screens.elements import Page, gradient, is_plain
from medic_jax.vision import alignment

_FLAT = 0.45  # The share of a drawn picture that has no gradient at all. A camera leaves noise.
_SAMPLED_LINES = 12


def are_pages(old: Page, new: Page) -> bool:
    """Whether both are flat and like a page, or still with writing, as around a large picture."""
    if not all(np.mean(gradient(page.grey, 3, 3) == 0) > _FLAT for page in (old, new)):
        return _is_still(old, new) and _has_writing(new, 3)
    if is_edited_copy(old, new):
        return True
    if np.mean((new.grey > 40) & (new.grey < 215)) < 0.1 * np.mean(new.grey <= 40):
        return _has_writing(new, 3)  # In a black and white scan, ragged tracks look like lines.
    has_lines = len(_lines(new)) >= _SAMPLED_LINES // 2 and _is_still(old, new)
    return has_lines or _has_writing(new, 1) or _has_writing(old, 1)


def is_edited_copy(old: Page, new: Page) -> bool:
    """Whether most edges of either picture are in the other too, pixel for pixel."""
    if old.grey.shape != new.grey.shape or np.mean(is_same := old.grey == new.grey) < 0.5:
        return False
    edges = (gradient(page.grey, 2, 2) > 20 for page in (old, new))
    return any((is_same & x).sum() >= 0.7 * x.sum() for x in edges)


def _is_still(old: Page, new: Page) -> bool:
    """Whether the pictures, at one width, mostly have the very same colours."""
    first, second = (
        alignment.resize(x.grey, (round(64 * x.frame[3] / x.frame[2]), 64)) for x in (old, new)
    )
    rows = min(len(first), len(second))
    return bool(np.quantile(cv2.absdiff(first[:rows], second[:rows]), 0.4) <= 1)


def _lines(page: Page) -> list[np.ndarray]:
    """The longest elements that are shaped like lines and stand on a plain ground."""
    widths, heights = boxes.sides(page.elements).T
    (oblong,) = np.nonzero((widths > 1.5 * heights) & (heights >= 8))
    lines = page.elements[oblong[np.argsort(-widths[oblong] / heights[oblong])]]
    plain = (x for x in lines if is_plain(boxes.crop(page.grey, boxes.grown(x, 2))))
    return list(itertools.islice(plain, _SAMPLED_LINES)) or list(lines[: _SAMPLED_LINES // 2])


def _has_writing(page: Page, least: int) -> bool:
    """Whether so many of its lines are legible, and a quarter of them."""
    lines = _lines(page)
    needed = max(least, len(lines) / 4)
    for left, top, right, bottom in lines if len(lines) >= least else ():
        start = np.array([[left, top, min(right, left + 6 * (bottom - top)), bottom]])
        needed -= sum(map(str.isalnum, writing.sentence(writing.read(page, start)))) >= 3
        if needed <= 0:
            return True
    return False
