"""Decides whether a pair can be compared as pages, or needs the network for photographs."""

import itertools

import cv2
import numpy as np

from medic_jax.photos.screens import boxes, writing
from medic_jax.photos.screens.elements import TALLEST_LINE, Page, gradient
from medic_jax.vision import alignment

# Shares of a picture that have no gradient at all. A camera leaves noise almost everywhere.
_PARTLY_FLAT, _MOSTLY_FLAT = 0.04, 0.45
_FEW_SHAPES, _FEW_LINES, _SAMPLED_LINES = 8, 4, 12


def are_pages(old: Page, new: Page) -> bool:
    """Whether both are flat and like a page, or still and written on, as around a large picture."""
    flat = min(_flat_share(old), _flat_share(new))
    if flat < _MOSTLY_FLAT:
        return flat > _PARTLY_FLAT and _is_still(old, new) and _has_writing(new, 3)
    # The network is better at a crowded drawing, and this comparison at a few shapes.
    if _is_edited_copy(old, new) and max(len(old.elements), len(new.elements)) <= _FEW_SHAPES:
        return True
    if _is_black_and_white(old) and _is_black_and_white(new):
        return _has_writing(new, 3)  # In a black and white scan, ragged tracks look like lines.
    widths, heights = boxes.sides(_lines(new)).T
    has_lines = np.sum((widths > 3 * heights) & (heights < 40)) > _FEW_LINES and _is_still(old, new)
    return has_lines or _has_writing(new, 1) or _has_writing(old, 1)


def is_retouched(old: Page, new: Page) -> bool:
    """Whether one is a copy of the other with edits that no light or shadow would make.

    Those are any edits of a drawing or of a picture with writing, and small spots in a photograph.
    """
    if not _is_edited_copy(old, new):
        return False
    is_spot = bool(np.mean(old.grey == new.grey) > 0.98)
    return is_spot or _flat_share(new) > _MOSTLY_FLAT or _has_writing(new, 2)


def _flat_share(page: Page) -> float:
    return float(np.mean(gradient(page.grey, 3, 3) == 0))


def _is_edited_copy(old: Page, new: Page) -> bool:
    """Whether most edges of either picture are in the other too, pixel for pixel."""
    if old.grey.shape != new.grey.shape or np.mean(is_same := old.grey == new.grey) < 0.5:
        return False
    edges = (gradient(page.grey, 2, 2) > 20 for page in (old, new))
    return any((is_same & x).sum() >= 0.7 * x.sum() for x in edges)


def _is_black_and_white(page: Page) -> bool:
    """Whether it has no shades, not even along its edges."""
    shades = np.count_nonzero((page.grey > 40) & (page.grey < 215))
    return bool(shades < 0.05 * np.count_nonzero(gradient(page.grey, 2, 2) > 40))


def _is_still(old: Page, new: Page) -> bool:
    """Whether the pictures, at one width, mostly have the very same colours."""
    first, second = (
        alignment.resize(x.grey, (round(64 * x.frame[3] / x.frame[2]), 64)) for x in (old, new)
    )
    rows = min(len(first), len(second))
    return bool(np.quantile(cv2.absdiff(first[:rows], second[:rows]), 0.4) <= 1)


def _lines(page: Page) -> np.ndarray:
    """The elements that are most like lines of writing: long ones with many strong strokes."""
    widths, heights = boxes.sides(page.elements).T
    lines = page.elements[(widths > 1.5 * heights) & (heights >= 8) & (heights <= TALLEST_LINE)]
    lines = lines[:: len(lines) // 200 + 1]
    strokes = [gradient(boxes.crop(page.grey, x), 1, 2).sum() / (x[3] - x[1]) for x in lines]
    return lines[np.argsort(strokes)[::-1][:_SAMPLED_LINES]]


def _has_writing(page: Page, least: int) -> bool:
    """Whether at least so many of its lines begin legibly."""
    lines = _lines(page)
    lines[:, 2] = np.minimum(lines[:, 2], lines[:, 0] + 6 * boxes.sides(lines)[:, 1])
    texts = (writing.sentence(writing.read(page, line[None])) for line in lines)
    legible = (text for text in texts if sum(map(str.isalnum, text)) >= 3)
    return len(lines) >= least and len(list(itertools.islice(legible, least))) == least
