"""Reads the boxes and masks in which changes do not count."""

import numbers
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from medic_jax.errors import UserError
from medic_jax.io.colors import on_backdrop
from medic_jax.io.pages import Pages
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import ImageSource, Named, named


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


Area = Box | Named
Ignore = ImageSource | Named | Sequence[Any] | None
"""A box as four numbers or as text, a mask as any image, or a list of those."""

_BOX_LIKE = re.compile(r"[\d\s,.+\-()\[\]]*|[^.,]*(,[^.,]*){3}")
_BETWEEN_AREAS = re.compile(r"[;|\n]|[\])]\s*,?\s*(?=[\[(]\s*\d)")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(\.0*)?")


def parse_ignore(value: Ignore) -> tuple[Area, ...]:
    """Checks the boxes. In text, a part that does not look like a box is the path of a mask."""
    if isinstance(value, np.ndarray) and value.dtype != bool and value.shape[1:] in ((), (4,)):
        value = value.tolist()
    if value is None:
        return ()
    if isinstance(value, str):
        value = value.replace("\n", " ") if value.startswith("[") else value  # It is JSON.
        parts = [x.strip() for x in _BETWEEN_AREAS.split(value) if x.strip(" \t\r()[]")]
        return tuple(_box(x) if _BOX_LIKE.fullmatch(x) else named(x) for x in parts)
    if isinstance(value, numbers.Number | dict):
        return (_box(str(value)),)
    if isinstance(value, Named) or not isinstance(value, list | tuple):
        return (named(cast(ImageSource, value)),)
    if any(isinstance(x, numbers.Number) for x in value):
        return (_box(",".join(map(str, value))),)
    return tuple(area for part in value for area in parse_ignore(part))


def parse_boxes(text: str) -> tuple[Area, ...]:
    """Like `parse_ignore`, for text that may not name a file."""
    return tuple(x if isinstance(x, Box) else _box(x.name) for x in parse_ignore(text))


def ignored_pixels(areas: Sequence[Area], size: tuple[int, int], reduction: int) -> np.ndarray:
    """Marks the areas in an after image whose sides were divided by `reduction`, to `size`."""
    ignored = np.zeros(size[::-1], bool)
    for area in areas:
        if isinstance(area, Box):
            left, top = area.left // reduction, area.top // reduction
            ignored[top : -(-area.bottom // reduction), left : -(-area.right // reduction)] = True
        elif (mask := read_mask(area._replace(reduction=reduction))).shape == ignored.shape:
            ignored |= mask
        else:
            sides = (reduction * side for side in (*mask.shape[::-1], *size))
            message = "is {:,} by {:,} pixels, and the after image is {:,} by {:,}".format(*sides)
            raise UserError(f"The mask {area.name} {message}. Give it the after image's size.")
    return ignored


def read_mask(mask: Named) -> np.ndarray:
    """It is true where the picture is light and opaque, or where a picture of 0 and 1 is 1."""
    (layer,) = Scaling(true_colors=True).layers(Pages(mask)[1])
    grey = np.asarray(on_backdrop(layer, (0, 0, 0)).convert("L"))
    return grey > (0 if grey.max() == 1 else 127)


def _box(text: str) -> Box:
    matches = [_WHOLE_NUMBER.fullmatch(x) for x in re.split(r"\s*,\s*|\s+", text.strip(" ()[]"))]
    if len(edges := [int(x[1]) for x in matches if x]) == len(matches) == 4:
        box = Box(*edges)
        if box.left < box.right and box.top < box.bottom:
            return box
    raise UserError(
        f"Cannot ignore {text!r:.60}. A box is X0,Y0,X1,Y1: the left, top, right and bottom edge "
        "in whole pixels, such as 0,0,260,40. X1 must exceed X0, and Y1 must exceed Y0."
    )
