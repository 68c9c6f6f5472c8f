"""Compares the shapes in two crops of an element, in a way that another renderer barely affects."""

import itertools

import cv2
import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import border, gradient

_ACROSS, _DOWN = 2, 1  # How far a letter may lie from its place.
_LEAST_CONTRAST = 24
_PIECE, _DRIFT = 32, 4  # Each piece of a line may drift so much farther than the one before.


def difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """What remains in each letter-sized window, at its best shift by half pixels."""
    side = int(np.clip(0.5 * len(after), 7, 15))
    old, new = (_ink(x, side) for x in (before, after))
    least = np.full_like(new, np.inf)
    height, width = new.shape
    old = cv2.copyMakeBorder(old, _DOWN, _DOWN, _ACROSS, _ACROSS, cv2.BORDER_REPLICATE)
    for kernel in ((1, 1), (1, 2), (2, 1), (2, 2)):
        between = cv2.blur(old, kernel)
        for top in range(kernel[1] - 1, 2 * _DOWN + 1):
            for left in range(kernel[0] - 1, 2 * _ACROSS + 1):
                error = between[top : top + height, left : left + width] - new
                np.minimum(least, cv2.blur(error * error, (side, side)), out=least)
    return np.sqrt(least.clip(0))


def _ink(pixels: np.ndarray, side: int) -> np.ndarray:
    """A blurred picture without its background, at an even contrast."""
    soft = cv2.GaussianBlur(grey(pixels), (0, 0), 0.9)
    around = border(soft)
    ink = abs(soft - np.median(around))
    least = max(_LEAST_CONTRAST, 10 * np.median(abs(around - np.median(around))))
    peaks = cv2.dilate(ink, np.ones((2 * side + 1, 3 * side)))
    return ink / np.maximum(cv2.blur(peaks, (3 * side, 1)), least)


def respaced(before: np.ndarray, after: np.ndarray, left: int, right: int) -> np.ndarray:
    """The old column for each new one, for a line whose ends were so much farther right."""
    forwards = _follow(before, after, left)
    backwards = after.shape[1] - 1 - _follow(before[:, ::-1], after[:, ::-1], -right)[::-1]
    return min(forwards, backwards, key=lambda x: cv2.norm(taken(before, x), after, cv2.NORM_L1))


def _follow(before: np.ndarray, after: np.ndarray, offset: int) -> np.ndarray:
    """The old column for each new one, if the letters were only spaced in another way."""
    old, new = (cv2.GaussianBlur(grey(x), (0, 0), 1) for x in (before, after))
    height, width = new.shape
    ends = np.linspace(0, width, max(round(width / _PIECE), 1) + 1).astype(int)
    offsets, steps = [], np.arange(-_DRIFT, _DRIFT + 1)
    for left, right in itertools.pairwise(ends):
        area = np.array([left + offset - _DRIFT, -_DOWN, right + offset + _DRIFT, height + _DOWN])
        scores = cv2.matchTemplate(boxes.crop(old, area), new[:, left:right], cv2.TM_CCOEFF_NORMED)
        offset += int(steps[(scores.max(0) - 0.01 * abs(steps)).argmax()])
        offsets.append(offset)
    columns = np.arange(width)
    sources = columns + np.interp(columns, (ends[:-1] + ends[1:]) / 2, offsets)
    # What the stretch pushes out at either end must be blank, or a deletion would be lost.
    lost = old[:, (columns < sources[0]) | (columns > sources[-1])]
    is_blank = np.ptp(lost, axis=0).max(initial=0) < 0.3 * np.ptp(old)
    return sources.round().astype(int) if is_blank else columns


def taken(pixels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return pixels.take(columns, 1, mode="clip")


def lone_detail(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The mask of the one small spot that differs, such as the count on a badge."""
    differences, edges = abs(grey(before) - grey(after)), gradient(grey(after), 2, 2) > 30
    if (differences[edges] < 10).sum() > max(0.6 * edges.sum(), 40):
        for level in (28, 50):  # The second is above JPEG's noise.
            spot = (differences > level).view(np.uint8)
            if spot.sum() >= 2 and max(cv2.boundingRect(spot)[2:]) <= 16:
                return cv2.dilate(spot, np.ones((3, 3)))
    return None


def grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
