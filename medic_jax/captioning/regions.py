"""Bounding boxes of changes, and how to derive them from heat maps.

A box surrounds the peak of an image's evidence map, the geometric mean of two values for each cell:

- the squared distance of the cell's encoding from the grid's mean;
- gradient x input for the change router's output or, without that router, the decoder's attention.

Regions come from the evidence maps, and not from the change router's own map of logits. Training
constrains only that map's mean, so the router's two 3 x 3 convolutions can put a peak in a
neighbouring cell.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from medic_jax.text.taxonomy import meaning_of

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of an image's width and height."""

WHOLE_PAGES = {"page": "whole page", "frame": "whole frame"}
"""The `object` of a region that is an added or removed page."""

_UPSAMPLING = 8


class Text(NamedTuple):
    """Writing as it was read in each picture. It is empty where a picture has none."""

    before: str
    after: str


@dataclasses.dataclass(frozen=True)
class Region:
    """The location of one change.

    Attributes:
        box: Left, top, right and bottom, in pixels of the upright after image. It shows where a
            removed object was, or where a moved object now is.
        score: The strength of the evidence, from 0 to 1.
        type: The type of change, if the model predicts types.
        object: What changed, if the model can name it.
        text: The words that differ, if writing changed.
        page: The page or frame, counted from 1.
    """

    box: tuple[int, int, int, int]
    score: float
    type: str | None
    object: str | None = None
    text: Text | None = None
    page: int = 1

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "box": list(self.box), "text": self.text and self.text._asdict()}


def on_first_page(regions: Sequence[Region]) -> list[Region]:
    """The regions on the first one's page. A removed page may share its number with another."""
    others = (x for x in regions[1:] if x.object not in WHOLE_PAGES.values())
    return [*regions[:1], *(x for x in others if x.page == regions[0].page)]


def in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Converts a box to pixels of an image of `size` (width, height). It is never empty."""
    scaled = np.round(np.reshape(box, (2, 2)) * [size], 3)
    left, top = np.clip(np.floor(scaled[0]), 0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = np.clip(np.ceil(scaled[1]), (left + 1, top + 1), size).astype(int).tolist()
    return left, top, right, bottom


def bounds(mask: np.ndarray) -> Box:
    """The box around the true cells of a mask [H, W]."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    rows, columns = mask.shape
    return x / columns, y / rows, (x + width) / columns, (y + height) / rows


def from_maps(
    maps: np.ndarray, types: Sequence[str | None], size: tuple[int, int]
) -> tuple[Region, ...]:
    """Finds a region for each of `types`, around the highest peak that is not yet taken.

    Args:
        maps: The evidence of change in the before and the after image [2, H, W], from 0 to 1.
        size: The after image's width and height.
    """
    scale: dict[str, Any] = {"fx": _UPSAMPLING, "fy": _UPSAMPLING, "interpolation": cv2.INTER_CUBIC}
    before, after = (cv2.resize(grid.astype(np.float32), None, **scale) for grid in maps)
    regions, free = [], np.ones(after.shape, bool)
    for kind in types:
        # A removed object shows only in the before image.
        heat = before if kind and meaning_of(kind).type == "drop" else after
        heat = (heat if kind else np.maximum(before, after)) * free
        _, labels = cv2.connectedComponents((heat >= heat.max() / 2).astype(np.uint8))
        blob = labels == labels.flat[heat.argmax()]
        regions.append(Region(in_pixels(bounds(blob), size), float(heat.max().clip(0, 1)), kind))
        free &= cv2.dilate(blob.astype(np.uint8), np.ones((_UPSAMPLING + 1,) * 2)) == 0
    return tuple(regions)
