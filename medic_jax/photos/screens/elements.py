"""Cuts a page into its elements: lines of writing, icons and small pictures.

Everything else, such as panels, borders and large pictures, is its background.
"""

import dataclasses
import functools

import cv2
import numpy as np

from medic_jax.photos.screens import boxes

# An edge needs this contrast, out of 255, and this share of any nearby, as JPEG leaves ringing.
_FAINT, _STRONG = (16, 0.22), (56, 0.4)
_RULE = 40  # A straight edge of this many pixels is a border, and no part of a letter.
_CORNER = 10  # What is left of a border's rounded corner is at most this large.
_SPARSE = 0.2  # An outline or a stroke across other things fills less of its box than this.
TALLEST_LINE = 96


@dataclasses.dataclass(frozen=True)
class Page:
    """A picture at the scale at which it is compared, and the `original` that is read."""

    pixels: np.ndarray
    original: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Page":
        return cls(pixels, pixels)

    @functools.cached_property
    def grey(self) -> np.ndarray:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)

    @functools.cached_property
    def elements(self) -> np.ndarray:
        """Their boxes [N, 4]."""
        strength = gradient(self.grey, 2, 2)
        nearby = cv2.dilate(strength, np.ones((13, 13)))
        faint, strong = (
            strength > np.maximum(cv2.convertScaleAbs(nearby, alpha=share), least)
            for least, share in (_FAINT, _STRONG)
        )
        rules = _rules(self.grey, strength, faint)
        lines = _lines(_marks(faint, rules))
        lines = lines[np.array([self.is_plain_around(box) for box in lines], bool)]
        # Writing on a picture has to be told from the picture's own, fainter edges.
        strong &= ~boxes.painted(lines, strong.shape)
        others = _lines(_marks(strong, rules))
        return np.vstack([lines, others[boxes.sides(others).min(1) > 4]])

    @property
    def frame(self) -> np.ndarray:
        return np.array([0, 0, *self.pixels.shape[1::-1]])

    def is_plain_around(self, box: np.ndarray) -> bool:
        return is_plain(boxes.crop(self.grey, boxes.grown(box, 2)))

    def resized(self, scale: float) -> "Page":
        if scale == 1:
            return self
        size = np.maximum(np.round(self.frame[2:] * scale), 1).astype(int).tolist()
        return Page(cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA), self.original)

    def sharp(self, box: np.ndarray) -> np.ndarray:
        """The original's pixels of a box."""
        scale = self.original.shape[1] / self.pixels.shape[1]
        return boxes.crop(self.original, np.round(box * scale).astype(int))


def gradient(pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The range of the values in a window around each pixel."""
    return cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((rows, columns), np.uint8))


def border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def is_plain(grey: np.ndarray) -> bool:
    """Whether a crop's border is mostly of one shade, so that it is clear what is ink."""
    around = border(grey)
    ringing = np.clip(0.12 * np.ptp(grey), 3, 24)
    return bool(np.mean(abs(around - np.median(around)) < ringing) > 0.8)


def _rules(grey: np.ndarray, strength: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A uint8 mask of the long, straight edges, apart from those of large letters."""
    rules = np.zeros_like(grey)
    for along, length in (((1, 2), (1, _RULE + 1)), ((2, 1), (_RULE + 1, 1))):
        straight = edges & (gradient(grey, *along) <= strength // 4)
        rules |= cv2.morphologyEx(straight.view(np.uint8), cv2.MORPH_OPEN, np.ones(length))
    marks, labels = boxes.components(edges)
    widths, heights = boxes.sides(marks).T
    is_letter = (heights <= TALLEST_LINE) & (widths <= 1.4 * heights)
    straight = np.nonzero(rules)
    rules[straight] = ~np.append(False, is_letter)[labels[straight]]
    return rules


def _marks(edges: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The box of each connected edge that is no border, and no outline of other things."""
    marks, labels = boxes.components(edges & (rules == 0))
    widths, heights = boxes.sides(marks).T
    middles = cv2.max(cv2.erode(rules, np.ones((1, 7))), cv2.erode(rules, np.ones((7, 1))))
    at_ends = np.isin(
        np.arange(len(marks)) + 1, labels[cv2.dilate(rules - middles, np.ones((3, 3))) > 0]
    )
    is_side = (widths <= 0.35 * heights) | (heights <= 3)
    is_corner = at_ends & (is_side | (np.maximum(widths, heights) <= _CORNER))
    filled = np.bincount(labels[edges], minlength=len(marks) + 1)[1:] / (widths * heights)
    is_sparse = filled < np.where(widths > 1.4 * heights, _SPARSE, _SPARSE / 2)
    is_frame = _holds_others(marks) & ((heights > TALLEST_LINE) | is_sparse)
    is_divider = (widths <= 3) & (heights >= 24)
    return marks[~(is_frame | is_corner | is_divider)]


def _holds_others(marks: np.ndarray) -> np.ndarray:
    inner, outer = boxes.near_pairs(marks, marks)
    holds = (inner != outer) & (boxes.share_inside(marks[inner], marks[outer]) == 1)
    return np.isin(np.arange(len(marks)), outer[holds])


def _lines(marks: np.ndarray) -> np.ndarray:
    lines = _joined(_joined(marks))
    lines = lines[boxes.sides(lines)[:, 1] > 4]
    return lines[~((boxes.sides(lines)[:, 1] > TALLEST_LINE) & _holds_others(lines))]


def _joined(marks: np.ndarray) -> np.ndarray:
    """Joins marks that stand in a row, and dots and accents to their letters."""
    widths, heights = boxes.sides(marks).T
    reach = np.minimum(heights, TALLEST_LINE)[:, None] * np.array([[-2, 0, 2, 0]])
    a, b = boxes.near_pairs(boxes.grown(marks, 3) + reach, marks)
    across, down = boxes.overlap(marks[a], marks[b]).T
    low, high = np.minimum(heights[a], heights[b]), np.maximum(heights[a], heights[b])
    in_row = (down >= 0.6 * low) & (high <= 1.9 * low) & (-across <= 0.9 * high)
    is_dot = (low <= 0.5 * high) & (-across <= 0.5 * high) & (-down <= 0.15 * high)
    is_dot &= np.minimum(widths[a], widths[b]) <= high
    is_dot &= (low <= np.maximum(6, 0.25 * high)) | ((across > 0) & (down > 0.5 * low))
    # A sign or a bracket that stands alone, as in code, belongs to the line that it is in.
    is_sign = ~boxes.is_solid(marks[b]) & (widths[a] > heights[a]) & (-across <= 1.5 * heights[a])
    is_sign &= (down >= 0.8 * heights[b]) & (heights[a] >= 8)
    is_inside = boxes.share_inside(marks[b], marks[a]) > 0.8
    linked = (in_row | is_dot | is_sign | is_inside) & (high <= TALLEST_LINE)
    groups = boxes.clusters(len(marks), a[linked], b[linked])
    return np.array([boxes.union(marks[x]) for x in groups], int).reshape(-1, 4)
