"""Names the changes on a page, and chooses what to say about each."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.photos.describing import MAX_CLAUSES, Group
from medic_jax.photos.finding import MAX_CHANGES, Change
from medic_jax.photos.naming import WRITING, Namer, Subject, color_name
from medic_jax.photos.screens import boxes, writing
from medic_jax.photos.screens.comparison import Comparison
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.sentences import Clause, Thing

_MAX_NAMED = 2 * MAX_CLAUSES
_WIDE = 0.4  # A block that spans this much of the page is a section.
_ROW, _ICON, _THIN = 100, 40, 4  # The largest of each, in pixels.
_GREYS = {"black": 40, "dark gray": 100, "gray": 180, "light gray": 250, "white": 256}


class Describer:
    """Describes the findings of one comparison. `backdrop` is the colour that is transparent."""

    def __init__(self, namer: Namer, found: Comparison, backdrop: Sequence[int] | None) -> None:
        self._namer, self._backdrop = namer, backdrop
        self._old, self._new, self._findings, self._kept = found

    def groups(self) -> list[Group]:
        """Findings that would get the same words share a clause. Naming is slow, so few get one."""
        groups: dict[object, Group] = {}
        for rank, finding in enumerate(self._findings[:MAX_CHANGES]):
            # What has gone is shown where it was, even if its neighbours have closed the gap.
            across = finding.shift * (finding.type == "drop", 0)
            box = _fractions(boxes.shifted(finding.box, -across), self._new)
            is_named = rank < _MAX_NAMED and len(groups) < MAX_CLAUSES
            clause = Clause(None, Thing(), Thing(finding.noun), (box,))
            clause = self._clause(finding, box) if is_named else clause
            is_unique = not is_named or clause.text or clause.label or clause.origin
            key = rank if is_unique else (clause.type, clause.old, clause.new)
            changes = (Change.certain(finding.type, box, finding.text),)
            if like := groups.get(key):
                clause = dataclasses.replace(like.clause, boxes=(*like.clause.boxes, box))
            groups[key] = Group((*like.changes, *changes) if like else changes, clause)
        return list(groups.values())

    def _clause(self, finding: Finding, box: Box) -> Clause:
        kind, label = finding.type, "".join(finding.text or ())
        if kind == "text":
            return Clause(kind, Thing("text"), Thing("text"), (box,), text=finding.text)
        if kind == "add":
            thing, is_over = self._block(finding, 1), finding.is_over_text
            return Clause(kind, Thing(), thing, (box,), label=label, is_over_text=is_over)
        if kind == "drop":
            place = _fractions(finding.old_box, self._old)
            return Clause(kind, self._block(finding, 0), Thing(), (place,), label=label)
        noun, label = self._subject(finding)
        if kind == "color" and finding.colors:
            old, new = (Thing(noun, self._color(x)) for x in finding.colors)
            return Clause(kind, old, new, (box,), label=label)
        if kind == "move":
            origin = _fractions(finding.old_box, self._new)
            return Clause(kind, Thing(), Thing(noun), (box,), origin, label=label)
        if kind == "replace" and noun and not label:
            old = self._thing(finding, 0)
            if old.noun not in (None, noun):
                return Clause(kind, old, Thing(noun), (box,))
        stated = "font" if kind == "texture" and noun == "text" else None
        return Clause(stated, Thing(), Thing(noun), (box,), label=label if stated else "")

    def _subject(self, finding: Finding) -> tuple[str | None, str]:
        """The noun for what both pages have, and the first words in it."""
        box, page = finding.box, self._new
        elements = page.elements[boxes.overlap(page.elements, box).min(1) > 3][:200]
        lines = writing.rows(elements) if len(elements) else elements
        words = writing.read(page, lines[:1])
        label = writing.sentence([x for x in words if boxes.share_inside(x.boxes, box).max() > 0.5])
        width, height = boxes.sides(box)
        is_large = width > _WIDE * page.frame[2] or height > _ROW
        if finding.noun == "background":
            is_button = not is_large and self._thing(finding, 1).noun == "button"
            return "button" if is_button else "background", label * (len(lines) == 1)
        if label and boxes.area(elements).sum() > 0.2 * boxes.area(box):
            return "text", label
        if finding.type == "color" and width > _WIDE * page.frame[2]:
            return "background", ""
        if is_large and label:
            return "section", label
        return self._thing(finding, 1).noun, label

    def _block(self, finding: Finding, side: int) -> Thing:
        """What came to the new page, or went from the old one."""
        own, other = self._crops(finding, side, 0)
        page, (height, width) = (self._old, self._new)[side], own.shape[:2]
        if finding.text and height <= _ROW and self._makes_room(finding):
            return Thing("row")
        if finding.noun:
            return Thing(finding.noun)
        ink = cv2.absdiff(own, other).max(-1) > 40
        if not finding.text and (noun := _strokes(ink)):
            return Thing(noun, self._color(np.median(own[ink], 0)))
        if (
            (finding.text or _is_flat(own))
            and height > _THIN
            and (width > _WIDE * page.frame[2] or height >= page.frame[3])
        ):
            color, usual = (self._color(np.median(x[::4, ::4], (0, 1))) for x in (own, page.pixels))
            return Thing("section", color if color != usual else None)
        return self._thing(finding, side)

    def _thing(self, finding: Finding, side: int) -> Thing:
        """What SigLIP sees in a finding's box on the old or the new page."""
        sides = boxes.sides(finding.box)
        if sides.max() <= _ICON:
            return Thing("icon" if sides.min() > _ICON / 4 else "mark")
        margin = int(sides.min()) // 2 + 8
        own, other = self._crops(finding, side, margin)
        inner = np.r_[margin, margin, sides + margin] / np.tile(sides + 2 * margin, 2)
        (thing,) = self._namer([Subject(own, other, tuple(inner.tolist()), np.ones((1, 1), bool))])
        return Thing() if thing.noun in WRITING else thing  # Writing would have been read.

    def _crops(self, finding: Finding, side: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
        """A finding's pixels on one page, and then on the other."""
        old = boxes.crop(self._old.pixels, boxes.grown(finding.old_box, margin))
        new = boxes.crop(self._new.pixels, boxes.grown(finding.box, margin))
        return (new, old) if side else (old, new)

    def _makes_room(self, finding: Finding) -> bool:
        """Whether what is below a block has shifted by its height, relative to what is above."""
        kept = self._kept if finding.type == "add" else self._kept.reversed()
        box = finding.box if finding.type == "add" else finding.old_box
        is_in_column = boxes.overlap(kept.boxes, box)[:, 0] > 0
        heights, shifts = boxes.centres(kept.boxes)[is_in_column, 1], kept.shifts[is_in_column, 1]
        shifts = np.append(0, shifts[np.argsort(heights)])
        above = np.count_nonzero(heights < box[1])
        return bool(np.diff(shifts[above : above + 2]).sum() >= boxes.sides(box)[1] - _THIN)

    def _color(self, color: np.ndarray) -> str | None:
        """A screen's colours do not depend on the light, so every grey has a name."""
        if self._backdrop and abs(color - self._backdrop).max() < 3:
            return "transparent"
        if np.ptp(color) < 24:
            return next(name for name, limit in _GREYS.items() if color.mean() < limit)
        return color_name(color.astype(np.uint8)[None])


def _is_flat(pixels: np.ndarray) -> bool:
    return bool(np.mean(abs(pixels - np.median(pixels[::4, ::4], (0, 1))[None, None]) < 8) > 0.9)


def _strokes(ink: np.ndarray) -> str | None:
    """The noun for thin strokes, unless they are as small as an icon's."""
    mask = np.pad(ink, 1).view(np.uint8)
    if not ink.any() or cv2.distanceTransform(mask, cv2.DIST_L2, 3).max() > _THIN:
        return None
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    widths, lengths = np.sort([cv2.minAreaRect(x)[1] for x in outlines]).T
    if (lengths > 3 * (widths + 1)).all():
        return "line" if len(outlines) == 1 else "lines"
    return "drawing" if max(ink.shape) > _ICON else None


def _fractions(box: np.ndarray, page: Page) -> Box:
    """A box that lies beyond the page becomes a strip along its edge."""
    size = page.frame[2:]
    start = np.clip(box[:2], 0, np.maximum(size - _THIN, 0))
    end = np.minimum(np.maximum(box[2:], start + np.minimum(boxes.sides(box), _THIN)), size)
    left, top, right, bottom = (np.r_[start, end] / np.tile(size, 2)).tolist()
    return left, top, right, bottom
