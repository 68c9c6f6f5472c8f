"""Measures how an element differs between two pages: in shape, in ink and in paper."""

import dataclasses
import functools

import cv2
import numpy as np
import scipy  # It loads a subpackage at its first use.

from medic_jax.photos.screens import boxes, shapes
from medic_jax.photos.screens.background import smooth, value_range
from medic_jax.photos.screens.elements import Page, border, gradient, is_plain
from medic_jax.photos.screens.matching import Match

MARGIN = 3
_INSIDE = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
_SMALL = 0.1  # A difference in shape that needs no further explanation.
_BLANK = 0.25  # A place with this little of an element's contrast does not hold it.
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclasses.dataclass(frozen=True)
class Likeness:
    """How an element differs, over its match's box with the `MARGIN`.

    Attributes:
        crops: Its old and new pixels, with the old letters brought to the new ones' places.
        shape: At each pixel [H, W], the difference in shape, relative to the contrast there.
        slide: How far the left and the right end had to be slid for that.
        is_detail: Whether one small spot differs, and the rest is drawn just as it was.
    """

    match: Match
    crops: tuple[np.ndarray, np.ndarray]
    shape: np.ndarray
    slide: tuple[int, int] = (0, 0)
    is_detail: bool = False

    @functools.cached_property
    def peak(self) -> float:
        return float(self.shape.max())

    @functools.cached_property
    def is_exact(self) -> bool:
        return not self.peak and np.array_equal(*self.crops)

    @functools.cached_property
    def is_plain(self) -> bool:
        return all(is_plain(shapes.grey(x)[1:-1, 1:-1]) for x in self.crops)

    @functools.cached_property
    def spot(self) -> np.ndarray:
        """The box around the part that differs most, on the after page."""
        shape = self.shape[_INSIDE]
        rows, columns = np.nonzero(shape >= 0.6 * shape.max())
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        return boxes.shifted(box, self.match.box[:2])

    @functools.cached_property
    def shown(self) -> tuple[bool, bool]:
        """Whether each page has anything here."""
        had, has = len(self.match.old) > 0, len(self.match.new) > 0
        if self.match.is_alone:
            return had, has
        old, new = (float(x[_INSIDE].std((0, 1)).max()) for x in self.crops)
        return had or old > _BLANK * new, has or new > _BLANK * old

    @property
    def keeps_ink(self) -> bool:
        """Whether the pixels that differ add up to about nothing, as when a word is nudged."""
        differences = shapes.grey(self.crops[1]) - shapes.grey(self.crops[0])
        return bool(abs(differences.sum()) < 0.1 * abs(differences).sum())

    @property
    def travel(self) -> tuple[int, int]:
        """The match's shift, without the part by which a line has only grown longer or shorter."""
        across, down = self.match.shift
        return int(np.median([across + self.slide[0], 0, across + self.slide[1]])), down

    @functools.cached_property
    def ink(self) -> tuple[np.ndarray, np.ndarray]:
        """Around each column, the log of how much more ink there is, and its change in hue.

        Smoothing and compression spread ink, but keep its sum.
        """
        height, width = self.shape.shape
        if self.is_exact or not self.is_plain:
            return np.zeros(width), np.zeros(width)
        inks = [x - paper(x)[None, None] for x in self.crops]
        is_free = np.all([abs(x[[1, -2]] @ _LUMA) < 20 for x in inks], (0, 1))
        amounts, hues = [], []
        for ink in (x[MARGIN - 1 : 1 - MARGIN] * is_free[None, :, None] for x in inks):
            light = ink @ _LUMA
            sums = np.column_stack([abs(light).sum(0), (ink - light[..., None]).sum(0)])
            sums = scipy.ndimage.gaussian_filter1d(sums, 0.7 * height, 0, mode="constant")
            amounts.append(sums[:, 0] + 4 * height)
            hues.append(sums[:, 1:] / (amounts[-1] + abs(sums[:, 1:]).max(1))[:, None])
        return np.log(amounts[1] / amounts[0]), abs(hues[1] - hues[0]).max(1)

    def window(self, box: np.ndarray) -> tuple[slice, slice]:
        """Where a box of the after page lies in the crops."""
        return boxes.window(boxes.shifted(box, MARGIN - self.match.box[:2]))

    def has_one_outline(self, window: tuple[slice, slice]) -> bool:
        """Whether the edges lie at the same places there, whatever their colours."""
        edges = (cv2.blur(gradient(x, 3, 3).max(-1), (2, 2)) for x in self.crops)
        old, new = (x[window].astype(np.float32) for x in edges)
        return bool(cv2.matchTemplate(old, new, cv2.TM_CCOEFF_NORMED).item() > 0.85)

    def new_paper(self, tolerance: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The old and the new colour between the strokes, if that changed in any part."""
        old, new = (x[_INSIDE] for x in self.crops)
        greys = shapes.grey(old), shapes.grey(new)
        flat = np.maximum(*(gradient(x, 3, 3) for x in greys)) < 8
        differs = flat & (abs(greys[0] - greys[1]) >= 7 * tolerance)
        left, top, width, height = cv2.boundingRect(differs.view(np.uint8))
        if differs.sum() < max(24, 0.8 * flat[top : top + height, left : left + width].sum()):
            return None
        return np.median(old[differs], 0), np.median(new[differs], 0)

    def is_visible(self, radius: int) -> bool:
        """Whether either crop has values well outside the range of the other's within `radius`."""
        old, new = (smooth(x, 2) for x in self.crops)
        for own, other in ((old, new), (new, old)):
            low, high = value_range(other, radius)
            excess = cv2.add(cv2.subtract(low, own), cv2.subtract(own, high))
            if (excess[_INSIDE].max(-1) > 8 + 8 * radius).sum() > 2:
                return True
        return False


def compare(old: Page, new: Page, match: Match) -> Likeness:
    before = boxes.crop(old.pixels, boxes.grown(match.old_box, MARGIN))
    after = boxes.crop(new.pixels, boxes.grown(match.box, MARGIN))
    if match.is_alone:
        return Likeness(match, (before, after), np.ones(after.shape[:2], np.float32))
    before = _own(before, after, match, old, new)
    if np.array_equal(before, after):
        return Likeness(match, (before, after), np.zeros(after.shape[:2], np.float32))
    best = Likeness(match, (before, after), shapes.difference(before, after))
    is_on_both = len(match.old) and len(match.new)
    if best.peak > _SMALL and is_on_both:
        leads = boxes.shifted(boxes.union(match.old), match.shift) - boxes.union(match.new)
        sources = shapes.respaced(before, after, *leads[::2].clip(-16, 16))
        crops, slide = (
            (shapes.taken(before, sources), after),
            (-sources[0], len(sources) - 1 - sources[-1]),
        )
        best = _closer(best, Likeness(match, crops, shapes.difference(*crops), slide))
    if best.peak > _SMALL:  # Only the old crop has been tried blurred so far.
        best = _closer(best, dataclasses.replace(best, shape=shapes.difference(*best.crops[::-1])))
    is_large = is_on_both and boxes.sides(match.box).min() >= 8
    if is_large and (spot := shapes.lone_detail(before, after)) is not None:
        return dataclasses.replace(best, shape=best.shape * (1 + 2 * spot), is_detail=True)
    return best


def _closer(first: Likeness, second: Likeness) -> Likeness:
    return min(first, second, key=lambda likeness: likeness.shape.mean())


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


def paper(pixels: np.ndarray) -> np.ndarray:
    """The colour around an element."""
    return np.median(border(pixels), 0)


def ink_color(pixels: np.ndarray, around: np.ndarray) -> np.ndarray:
    """The colour of an element's strokes: their mean hue, at their full strength."""
    ink = pixels.reshape(-1, 3) - around[None]
    strength = abs(ink @ _LUMA) + 0.1 * abs(ink).sum(1)
    strong = strength >= 0.25 * strength.max()
    gain = np.quantile(strength[strong], 0.9) / (strength[strong].mean() + 1e-6)
    return (around + gain * ink[strong].mean(0)).clip(0, 255)
