"""Finds what only one picture shows because it was cropped or its canvas grew.

A camera that moves keeps its picture's size and shape, and what it brings into view is no change.
"""

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, in_pixels
from medic_jax.photos.describing import Group
from medic_jax.photos.finding import Change
from medic_jax.photos.registration import CORNERS, Aligned
from medic_jax.photos.sentences import Clause, Thing

_LEAST_MARGIN = 0.03  # Of the picture. An editor trims this much to round a size.
_SKEW = 0.01
_LEAST_PIXELS = 4  # By which a page's size must differ.


def resized(old: tuple[float, ...], new: tuple[float, ...]) -> tuple[str, ...]:
    """The conditions for two shapes at one scale."""
    words = ("shorter", "taller"), ("narrower", "wider")
    sides = zip(words, old, new, strict=False)
    return tuple(word[int(b > a)] for word, a, b in sides if abs(b - a) > _LEAST_PIXELS)


def margins(
    pair: Aligned, old: tuple[int, ...], new: tuple[int, ...], ignored: np.ndarray | None
) -> tuple[list[Group], tuple[str, ...]]:
    """The strips that came or went, and the conditions, for pictures of these shapes."""
    corners = cv2.perspectiveTransform(CORNERS, pair.homography)[0] + 0.5
    start, end = corners[0], corners[2]  # The before picture's, in the after picture's frame.
    is_upright = (
        abs(corners[1::2] - [(end[0], start[1]), (start[0], end[1])]).max()
        < _SKEW * (end - start).min()
    )
    scale = (end - start) * np.divide(new[1::-1], old[1::-1])
    keeps_shape = abs(np.log(old[0] * new[1] / old[1] / new[0])) < _LEAST_MARGIN
    is_zoomed = keeps_shape and abs(scale - 1).max() > _SKEW
    if old == new or not (pair.registered and is_upright) or is_zoomed:
        return [], ()
    groups = []
    for axis, side in np.ndindex(2, 2):
        edge = (start, end)[side][axis]
        inward = (edge - side) * (1 - 2 * side)
        if abs(inward) > _LEAST_MARGIN:
            kind, box = "add" if inward > 0 else "drop", [0.0, 0.0, 1.0, 1.0]
            box[axis + 2 * (1 - side)] = abs(side - max(inward, 0.01))
            strip: Box = (box[0], box[1], box[2], box[3])
            if not _is_ignored(strip, ignored):
                things = (Thing(), Thing("area"))[:: 1 if kind == "add" else -1]
                groups.append(
                    Group(
                        (Change.certain(kind, strip),), Clause(kind, things[0], things[1], (strip,))
                    )
                )
    spans = np.where(abs(end - start - 1) > _LEAST_MARGIN, end - start, 1)
    return groups, resized(tuple(spans[::-1] * new[:2]), new)


def _is_ignored(box: Box, ignored: np.ndarray | None) -> bool:
    if ignored is None:
        return False
    left, top, right, bottom = in_pixels(box, ignored.shape[::-1])
    return bool(ignored[top:bottom, left:right].mean() > 0.9)
