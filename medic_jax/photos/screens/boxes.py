"""Arithmetic on boxes in pixels: integer arrays [..., 4] of left, top, right and bottom."""

from collections.abc import Iterable

import cv2
import numpy as np
import scipy  # It loads a subpackage at its first use.


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def area(boxes: np.ndarray) -> np.ndarray:
    return sides(boxes).prod(-1)


def is_solid(boxes: np.ndarray) -> np.ndarray:
    """Whether each is large enough not to look like every other speck or sliver."""
    lengths = sides(boxes)
    return (lengths.max(-1) >= 8) & (lengths.min(-1) >= 5)


def is_oblong(box: np.ndarray) -> bool:
    """Whether it is shaped like a word or a line, and not like an icon."""
    width, height = sides(box)
    return bool(width > 2 * height > 10)


def shifted(boxes: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return boxes + np.tile(shift, 2)


def grown(boxes: np.ndarray, margin: int) -> np.ndarray:
    return boxes + np.array([-margin, -margin, margin, margin])


def union(boxes: np.ndarray | list[np.ndarray]) -> np.ndarray:
    stack = np.reshape(boxes, (-1, 4))
    return np.concatenate([stack[:, :2].min(0), stack[:, 2:].max(0)])


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.r_[np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])]


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How far boxes overlap across and down. A gap between them is negative."""
    return np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])


def share_inside(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    return overlap(inner, outer).clip(0).prod(-1) / area(inner)


def reading_order(boxes: np.ndarray) -> np.ndarray:
    """Indices by rows from the top, and within each row from the left."""
    middles = centres(boxes)[:, 1]
    by_height = np.argsort(middles)
    starts_row = middles[by_height[1:]] > boxes[by_height[:-1], 3]
    rows = np.append(0, starts_row.cumsum())[: len(boxes)]
    return by_height[np.lexsort((boxes[by_height, 0], rows))]


def window(box: np.ndarray) -> tuple[slice, slice]:
    left, top, right, bottom = np.maximum(box, 0).tolist()
    return slice(top, bottom), slice(left, right)


def crop(picture: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The pixels of a box. Beyond the picture, its border is repeated."""
    left, top, right, bottom = box.tolist()
    height, width = picture.shape[:2]
    if left >= 0 and top >= 0 and right <= width and bottom <= height:
        return picture[top:bottom, left:right]
    rows, columns = np.arange(top, bottom), np.arange(left, right)
    return picture[np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))]


def painted(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask that is true within the boxes."""
    mask = np.zeros(shape[:2], bool)
    for box in boxes:
        mask[window(box)] = True
    return mask


def components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The box of each connected part of a mask, and the parts' numbers [H, W], counted from 1."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]).astype(int), labels


def near_pairs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of all boxes of `a` and `b` that meet, without trying every pair."""
    import shapely  # Only screens need it.

    first, second = shapely.STRtree(shapely.box(*b.T)).query(shapely.box(*a.T))
    return first, second


def clusters(count: int, first: Iterable[int], second: Iterable[int]) -> list[np.ndarray]:
    """Gathers `count` things, of which each of `first` is linked to its `second`."""
    links = np.array([[*first], [*second]], int)
    graph = scipy.sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())[:-1]
