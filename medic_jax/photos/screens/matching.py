"""Finds where each element of the after page was on the before page."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.shifts import NUDGE, SURE, Shifts

_NEIGHBOURS = 10
_LIKE = 0.6  # A correlation that will do where the neighbours have shifted alike.
_FAR_ASIDE = 24  # Pages grow downwards, so a look-alike this far aside is the last resort.
_SEARCH = 3  # How far from its expected place an element is looked for.


class Match(NamedTuple):
    """Elements [N, 4] at one place. Adding `shift` to the old ones brings them to the new.

    Attributes:
        rivals: The boxes that reach into this place, on either page, and belong to things that
            shifted another way. They are given as on the after page.
        is_alone: Whether only one page has elements here, and the other has a rival or has ended.
        is_cut: Whether it reaches an edge of the after page.
    """

    old: np.ndarray
    new: np.ndarray
    shift: np.ndarray
    rivals: np.ndarray = np.zeros((0, 4), int)
    is_alone: bool = False
    is_cut: bool = False

    @property
    def box(self) -> np.ndarray:
        """The box around all of them, on the after page."""
        return boxes.union(np.vstack([boxes.shifted(self.old, self.shift), self.new]))

    @property
    def old_box(self) -> np.ndarray:
        return boxes.shifted(self.box, -self.shift)


def match(old: Page, new: Page, known: Shifts) -> list[Match]:
    """Puts every element of both pages into one match."""
    found = _find(old, new, known)
    alike = Shifts.of([(new.elements[index], shift) for index, shift in found.items()])
    taken = boxes.painted(alike.reversed().boxes, old.grey.shape)
    is_free = [taken[boxes.window(box)].mean() < 0.5 for box in old.elements]
    free = old.elements[np.array(is_free, bool)]
    # An element that was edited lies over one that nothing else has been found to be.
    shifts = np.zeros((len(new.elements), 2), int)
    is_placed = np.ones(len(shifts), bool)
    for index, nearby in enumerate(alike.around(new.elements, 4)):
        if index in found:
            shifts[index] = found[index]
        else:
            shift = _place(new.elements[index], nearby, free)
            is_placed[index] = shift is not None
            shifts[index] = alike.above(new.elements[index]) if shift is None else shift
    places = boxes.shifted(new.elements, -shifts)
    olds, news = boxes.near_pairs(old.elements, places)
    a, b = old.elements[olds], places[news]
    linked = np.maximum(boxes.share_inside(a, b), boxes.share_inside(b, a)) > 0.3
    linked &= is_placed[news] & (np.isin(news, [*found]) | np.array(is_free, bool)[olds])
    count, matches = len(old.elements), []
    backwards = alike.reversed()
    for members in boxes.clusters(count + len(places), olds[linked], count + news[linked]):
        was, now = members[members < count], members[members >= count] - count
        largest = now[boxes.area(places[now]).argmax()] if len(now) else None
        shift = -backwards.above(old.elements[was[0]]) if largest is None else shifts[largest]
        across, down = abs(shifts[now] - shift[None]).max(0, initial=0)
        if down > _SEARCH or (across > 2 * _SEARCH and all(x in found for x in now)):
            # Things that touched on the old page have parted.
            matches += [Match(places[[x]], new.elements[[x]], shifts[x]) for x in now]
        else:
            matches.append(Match(old.elements[was], new.elements[now], shift))
    return list(_with_rivals(matches, alike, old, new))


def _with_rivals(matches: list[Match], alike: Shifts, old: Page, new: Page) -> Iterator[Match]:
    places = np.array([x.box for x in matches], int).reshape(-1, 4)
    shifts = np.array([x.shift for x in matches], int).reshape(-1, 2)
    rivals: list[list[np.ndarray]] = [[] for _ in matches]
    for back, others in ((0 * shifts, alike.boxes), (shifts, alike.reversed().boxes)):
        own = boxes.grown(boxes.shifted(places, -back), _SEARCH)
        for a, b in zip(*boxes.near_pairs(own, others), strict=True):
            if abs(shifts[a] - alike.shifts[b]).max() > _SEARCH + 1:
                rivals[a].append(boxes.shifted(others[b], back[a]))
    for match, box, near in zip(matches, places, rivals, strict=True):
        found, is_alone = np.array(near, int).reshape(-1, 4), False
        if not (len(match.old) and len(match.new)) and boxes.is_solid(box):
            other = boxes.shifted(old.frame, match.shift) if len(match.new) else new.frame
            has_ended = (
                boxes.share_inside(box, other) < 0.5 and boxes.sides(box).min() > 2 * _SEARCH
            )
            is_alone = bool(has_ended or (boxes.share_inside(box, found) > 0.1).any())
        is_cut = bool(boxes.share_inside(boxes.grown(box, 1), new.frame) < 1)
        yield match._replace(rivals=found, is_alone=is_alone, is_cut=is_cut)


def _place(box: np.ndarray, shifts: np.ndarray, free: np.ndarray) -> np.ndarray | None:
    """The shift under which `box` best lies over one of the `free` boxes, if any does."""
    places = boxes.shifted(box, -shifts)
    shared = boxes.overlap(places[:, None], free[None]).clip(0).prod(-1)
    fits = shared / np.maximum(boxes.area(box), boxes.area(free))[None]
    if not fits.any():
        return None
    best, partner = divmod(int(fits.argmax()), len(free))
    # If both ends of a line went one way, it has shifted, whatever became of its length.
    left, right = (places[best] - free[partner])[::2]
    is_whole = abs(left - right) < 0.1 * boxes.sides(box)[0]
    return shifts[best] + (int(np.median([left, 0, right])) * is_whole, 0)


def _find(old: Page, new: Page, known: Shifts) -> dict[int, np.ndarray]:
    """The shift of each new element that the old page has too. No place is used twice."""
    offers = []
    usual = np.array([(0, 0), (0, new.frame[3] - old.frame[3])])  # With the top, or the bottom.
    for index, nearby in enumerate(known.around(new.elements, _NEIGHBOURS)):
        box, shifts = new.elements[index], np.vstack([nearby, usual])
        is_near = abs(shifts[:, None] - shifts[None]).max(-1) <= NUDGE
        support = np.average(is_near, 1, weights=1 / np.arange(1, len(shifts) + 1))
        tried = np.zeros(len(shifts), bool)
        # Lines are told apart by their looks, but like icons only by their neighbours.
        doubt = 0.005 if boxes.is_oblong(box) else 0.1
        for rank in np.argsort(-support, kind="stable"):
            if not tried[rank]:
                tried |= is_near[rank]
                likeness, shift = _search(old, new, box, shifts[rank])
                least = SURE if boxes.is_solid(box) else 1
                if likeness > (_LIKE if support[rank] > 0.3 else least):
                    cost = (1 + doubt - likeness) * (1.3 - support[rank])
                    is_unlikely = abs(shift[0]) > _FAR_ASIDE or (
                        support[rank] < 0.25 and abs(shift).max() > NUDGE
                    )
                    offers.append((cost + 0.1 * is_unlikely, index, shift))
    found: dict[int, np.ndarray] = {}
    owners = np.full(old.grey.shape, -1, np.int32)
    for _, index, shift in sorted(offers, key=lambda offer: offer[:2]):
        place = owners[boxes.window(boxes.shifted(new.elements[index], -shift))]
        if index in found or not place.size:
            continue
        owner = int(place[place.shape[0] // 2, place.shape[1] // 2])
        if owner < 0 or abs(found[owner] - shift).max() <= 2 * _SEARCH:  # Boxes may be nested.
            found[index], place[:] = shift, index
    return found


def _search(old: Page, new: Page, box: np.ndarray, shift: np.ndarray) -> tuple[float, np.ndarray]:
    """The best correlation of an element with the old page, near where `shift` would put it."""
    box = boxes.grown(box, 1)
    source = boxes.shifted(box, -shift)
    if boxes.share_inside(source, old.frame) < 0.5:
        return 0, shift
    colors = boxes.crop(new.pixels, box)
    if np.array_equal(boxes.crop(old.pixels, source), colors):
        return 1, shift
    wanted = boxes.crop(new.grey, box)
    area = boxes.crop(old.grey, boxes.grown(source, _SEARCH))
    area, wanted = (cv2.GaussianBlur(x, (0, 0), 1) for x in (area, wanted))
    scores = cv2.matchTemplate(area, wanted, cv2.TM_CCOEFF_NORMED)
    _, best, _, place = cv2.minMaxLoc(scores)
    shift = shift + _SEARCH - np.array(place)
    tint = np.subtract(
        cv2.mean(boxes.crop(old.pixels, boxes.shifted(box, -shift))), cv2.mean(colors)
    )
    return best - min(abs(tint).max() / 500, 0.05), shift
