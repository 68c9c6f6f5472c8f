"""Measures how two pictures of one element differ, in ways that another renderer barely affects."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.background import smooth, value_range
from medic_jax.photos.screens.elements import Page, border, gradient, is_plain
from medic_jax.photos.screens.matching import Match

MARGIN = 3
_SMALL = 0.1  # A difference in shape that needs no further explanation.
LUMA = np.array([0.299, 0.587, 0.114])
_ACROSS, _DOWN = 2, 1  # How far a letter may lie from its place.
_LEAST_CONTRAST = 24
_PIECE, _DRIFT = 32, 4  # Each piece of a line may drift so much farther than the one before.


class Likeness(NamedTuple):
    """How an element differs, over its match's box with the `MARGIN`.

    Attributes:
        crops: Its old and new pixels, with the old letters brought to the new ones' places.
        shape: At each pixel [H, W], the difference in shape, relative to the contrast there.
        slide: How far the left and the right end had to be slid for that.
        is_detail: Whether one small spot differs, and the rest is drawn just as it was.
    """

    crops: tuple[np.ndarray, np.ndarray]
    shape: np.ndarray
    slide: tuple[int, int] = (0, 0)
    is_detail: bool = False

    @property
    def is_exact(self) -> bool:
        return not self.shape.any() and np.array_equal(*self.crops)

    @property
    def is_plain(self) -> bool:
        return all(is_plain(_grey(x)) for x in self.crops)

    def has_one_outline(self, window: tuple[slice, slice]) -> bool:
        """Whether the edges lie at the same places there, whatever their colours."""
        edges = (cv2.blur(gradient(x, 3, 3).max(-1), (2, 2)) for x in self.crops)
        old, new = (x[window].astype(np.float32) for x in edges)
        return bool(cv2.matchTemplate(old, new, cv2.TM_CCOEFF_NORMED).item() > 0.85)


def compare(old: Page, new: Page, match: Match) -> Likeness:
    before = boxes.crop(old.pixels, boxes.grown(match.old_box, MARGIN))
    after = boxes.crop(new.pixels, boxes.grown(match.box, MARGIN))
    if match.is_alone:
        return Likeness((before, after), np.ones(after.shape[:2], np.float32))
    before = _own(before, after, match, old, new)
    if np.array_equal(before, after):
        return Likeness((before, after), np.zeros(after.shape[:2], np.float32))
    best = Likeness((before, after), _shape_difference(before, after))
    if best.shape.max() > _SMALL and len(match.old) and len(match.new):
        leads = (boxes.shifted(boxes.union(match.old), match.shift) - boxes.union(match.new)).clip(
            -16, 16
        )
        last = after.shape[1] - 1
        forwards = _follow(before, after, leads[0])
        backwards = last - _follow(before[:, ::-1], after[:, ::-1], -leads[2])[::-1]
        sources = min(
            forwards, backwards, key=lambda x: cv2.norm(_taken(before, x), after, cv2.NORM_L1)
        )
        followed, slide = _taken(before, sources), (-sources[0], last - sources[-1])
        other = Likeness((followed, after), _shape_difference(followed, after), slide)
        best = min(best, other, key=lambda x: x.shape.mean())
    if best.shape.max() > _SMALL:  # Only the old picture has been tried blurred so far.
        swapped = best._replace(shape=_shape_difference(*best.crops[::-1]))
        best = min(best, swapped, key=lambda x: x.shape.mean())
    is_solid = len(match.old) and len(match.new) and boxes.sides(match.box).min() >= 12
    if not is_solid or (spot := _lone_detail(before, after)) is None:
        return best
    return best._replace(shape=best.shape * (1 + 2 * spot), is_detail=True)


def _lone_detail(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The mask of the one small spot that differs, such as the count on a badge."""
    differences, edges = abs(_grey(before) - _grey(after)), gradient(_grey(after), 2, 2) > 30
    if (differences[edges] < 10).sum() > max(0.6 * edges.sum(), 40):
        for level in (28, 50):  # The second is above JPEG's noise.
            spot = (differences > level).view(np.uint8)
            if spot.sum() >= 5 and max(cv2.boundingRect(spot)[2:]) <= 16:
                return cv2.dilate(spot, np.ones((3, 3)))
    return None


def _own(before: np.ndarray, after: np.ndarray, match: Match, old: Page, new: Page) -> np.ndarray:
    """Leaves out what an edge of a page cuts off or a rival covers, by copying it from `after`."""
    box = boxes.grown(match.box, MARGIN)
    frames = np.array([boxes.shifted(old.frame, match.shift), new.frame])
    # A rival may only graze the element. Otherwise it would hide a change.
    rivals = match.rivals[boxes.share_inside(match.box, match.rivals) < 0.3]
    if (boxes.share_inside(box, frames) == 1).all() and not len(rivals):
        return before
    inner = boxes.shifted(boxes.grown(frames, -2), -box[:2])
    own = boxes.painted(inner[:1], after.shape) & boxes.painted(inner[1:], after.shape)
    own &= ~boxes.painted(boxes.shifted(rivals, -box[:2]), after.shape)
    return np.where(own[..., None], before, after)


def _follow(before: np.ndarray, after: np.ndarray, offset: int) -> np.ndarray:
    """The old column for each new one, if the letters were only spaced in another way."""
    old, new = (cv2.GaussianBlur(_grey(x), (0, 0), 1) for x in (before, after))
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


def _taken(pixels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return pixels.take(columns, 1, mode="clip")


def _shape_difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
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
    grey = cv2.GaussianBlur(_grey(pixels), (0, 0), 0.9)
    around = border(grey)
    ink = abs(grey - np.median(around))
    least = max(_LEAST_CONTRAST, 10 * np.median(abs(around - np.median(around))))
    peaks = cv2.dilate(ink, np.ones((2 * side + 1, 3 * side)))
    return ink / np.maximum(cv2.blur(peaks, (3 * side, 1)), least)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)


def paper(pixels: np.ndarray) -> np.ndarray:
    """The colour around an element."""
    return np.median(border(pixels), 0)


def _is_paper(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    return abs(pixels @ LUMA - color @ LUMA) < 20


def ink_color(pixels: np.ndarray, around: np.ndarray) -> np.ndarray:
    """The colour of an element's strokes: their mean hue, at their full strength."""
    ink = pixels.reshape(-1, 3) - around[None]
    strength = abs(ink @ LUMA) + 0.1 * abs(ink).sum(1)
    strong = strength >= 0.25 * strength.max()
    gain = np.quantile(strength[strong], 0.9) / (strength[strong].mean() + 1e-6)
    return (around + gain * ink[strong].mean(0)).clip(0, 255)


def ink_ratios(like: Likeness) -> tuple[np.ndarray, np.ndarray]:
    """For the word around each column: the log of how much more ink it has, and its change in hue.

    Smoothing and compression spread ink, but keep its sum.
    """
    height, amounts, hues = len(like.shape), [], []
    if like.is_exact or not like.is_plain:
        return np.zeros(like.shape.shape[1]), np.zeros(like.shape.shape[1])
    is_free = np.all([_is_paper(x[[0, -1]], paper(x)) for x in like.crops], (0, 1))
    for pixels in like.crops:
        ink = (pixels - paper(pixels)[None, None])[MARGIN - 1 : 1 - MARGIN] * is_free[None, :, None]
        sums = np.column_stack([abs(ink @ LUMA).sum(0), (ink - (ink @ LUMA)[..., None]).sum(0)])
        sums = gaussian_filter1d(sums, 0.7 * height, 0, mode="constant")
        amounts.append(sums[:, 0] + 4 * height)
        hues.append(sums[:, 1:] / (amounts[-1] + abs(sums[:, 1:]).max(1))[:, None])
    return np.log(amounts[1] / amounts[0]), abs(hues[1] - hues[0]).max(1)


def new_paper(like: Likeness) -> tuple[np.ndarray, np.ndarray] | None:
    """The old and the new colour between the strokes, if that changed in any part."""
    old, new = (x[MARGIN:-MARGIN, MARGIN:-MARGIN] for x in like.crops)
    greys = _grey(old), _grey(new)
    flat = np.maximum(*(gradient(x, 3, 3) for x in greys)) < 8
    differs = flat & (abs(greys[0] - greys[1]) >= 7)
    left, top, width, height = cv2.boundingRect(differs.view(np.uint8))
    if differs.sum() < max(24, 0.8 * flat[top : top + height, left : left + width].sum()):
        return None
    return np.median(old[differs], 0), np.median(new[differs], 0)


def is_visible(like: Likeness, radius: int) -> bool:
    """Whether either picture has values well outside the range of the other's within `radius`."""
    old, new = (smooth(x, 2) for x in like.crops)
    for own, other in ((old, new), (new, old)):
        low, high = value_range(other, radius)
        excess = cv2.add(cv2.subtract(low, own), cv2.subtract(own, high))
        if (excess[MARGIN:-MARGIN, MARGIN:-MARGIN].max(-1) > 8 + 8 * radius).sum() > 2:
            return True
    return False
