"""Names the changes on a page, and chooses what to say about each."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.photos.describing import MAX_CLAUSES, Group
from medic_jax.photos.finding import MAX_CHANGES, Change
from medic_jax.photos.naming import WRITING, Namer, color_name
from medic_jax.photos.screens import boxes, writing
from medic_jax.photos.screens.comparison import Comparison
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.sentences import Clause, Thing

_WIDE, _ROW = 0.4, 100  # A block this wide, relative to the page, is a row up to this height.
_ICON = 40  # In pixels. What is no larger is not named.
_LEAST_SIDE = 4


class Describer:
    """Describes the findings of one comparison. `backdrop` is the colour that is transparent."""

    def __init__(
        self, namer: Namer, comparison: Comparison, backdrop: Sequence[int] | None
    ) -> None:
        self._namer, self._backdrop = namer, backdrop
        self._old, self._new, self._findings, self._kept = comparison

    def groups(self) -> list[Group]:
        """Findings that would get the same words share a clause. Naming is slow, so few get one."""
        groups: dict[object, Group] = {}
        for rank, finding in enumerate(self._findings[:MAX_CHANGES]):
            box = self._fractions(finding.box)
            change = Change.certain(finding.type, box, finding.text)
            if rank < 2 * MAX_CLAUSES and len(groups) < MAX_CLAUSES:
                clause = self._clause(finding, box)
            else:
                clause = Clause(
                    finding.type, Thing(), Thing(finding.noun), (box,), text=finding.text
                )
            is_unique = rank >= 2 * MAX_CLAUSES or clause.text or clause.label or clause.origin
            key = rank if is_unique else (clause.type, clause.old, clause.new)
            if like := groups.get(key):
                clause = dataclasses.replace(like.clause, boxes=(*like.clause.boxes, box))
            groups[key] = Group((*(like.changes if like else ()), change), clause)
        return list(groups.values())

    def _clause(self, finding: Finding, box: Box) -> Clause:
        kind, text = finding.type, finding.text
        if kind == "text":
            return Clause(kind, Thing("text"), Thing("text"), (box,), text=text)
        if kind in ("add", "drop"):
            thing = self._thing(finding, side=int(kind == "add"))
            old, new = (Thing(), thing) if kind == "add" else (thing, Thing())
            place = box if kind == "add" else self._fractions(finding.old_box, self._old)
            return Clause(
                kind,
                old,
                new,
                (place,),
                label="".join(text or ()),
                is_over_text=finding.is_over_text,
            )
        label = "" if finding.noun else self._label(finding.box)
        if kind == "replace":
            old, new = (self._thing(finding, side) for side in (0, 1))
            is_other = old.noun and new.noun and old.noun != new.noun
            noun = old.noun if old.noun == new.noun else "text" if label else None
            return (
                Clause(kind, old, new, (box,))
                if is_other
                else Clause(None, Thing(), Thing(noun), (box,))
            )
        noun = finding.noun or ("text" if label else self._thing(finding, 1).noun)
        if kind == "color" and finding.colors:
            old, new = (Thing(noun, self._color(x)) for x in finding.colors)
            return Clause(kind, old, new, (box,), label=label)
        if kind == "move":
            origin = self._fractions(finding.old_box)
            return Clause(kind, Thing(), Thing(noun), (box,), origin, label=label)
        return Clause("font" if label else None, Thing(), Thing(noun), (box,), label=label)

    def _thing(self, finding: Finding, side: int) -> Thing:
        """What a finding's box holds on the old or the new page."""
        page, other = (self._old, self._new)[:: 1 if side == 0 else -1]
        box, opposite = (finding.old_box, finding.box)[:: 1 if side == 0 else -1]
        if finding.noun:
            return Thing(finding.noun)
        box = boxes.intersection(box, page.frame) if boxes.share_inside(box, page.frame) else box
        pixels, (width, height) = boxes.crop(page.pixels, box), boxes.sides(box)
        is_flat = np.ptp(pixels, axis=(0, 1)).max() < 8
        if (
            finding.type != "replace"
            and self._makes_room(finding)
            and height <= _ROW
            and finding.text
        ):
            return Thing("row")
        if (finding.text or is_flat) and width > _WIDE * page.frame[2]:
            if height <= _LEAST_SIDE:
                return Thing("line")
            return Thing("section", self._panel_color(page, pixels))
        differs = (
            cv2.absdiff(
                pixels, boxes.crop(other.pixels, boxes.shifted(box, opposite[:2] - box[:2]))
            ).max(-1)
            > 40
        )
        if finding.type != "replace" and not finding.text and (noun := _strokes(differs)):
            return Thing(noun, self._color(np.median(pixels[differs], 0)))
        if max(width, height) <= _ICON:
            return Thing("icon" if min(width, height) > _ICON / 4 else "mark")
        margin = boxes.grown(box, int(max(width, height)) // 2)
        own = boxes.crop(page.pixels, margin)
        others = boxes.crop(other.pixels, boxes.shifted(margin, opposite[:2] - box[:2]))
        inner = boxes.shifted(box, -margin[:2]) / np.tile(boxes.sides(margin), 2)
        thing = self._namer(own, others, tuple(inner.tolist()), np.ones((1, 1), bool))
        return Thing() if thing.noun in WRITING else thing  # It would have been read.

    def _makes_room(self, finding: Finding) -> bool:
        """Whether what is below a block has shifted by its height, relative to what is above."""
        kept = self._kept if finding.type == "add" else self._kept.reversed()
        box = finding.box if finding.type == "add" else finding.old_box
        is_in_column = boxes.overlap(kept.boxes, box)[:, 0] > 0
        heights, shifts = boxes.centres(kept.boxes)[is_in_column, 1], kept.shifts[is_in_column, 1]
        shifts = np.append(0, shifts[np.argsort(heights)])
        above = np.count_nonzero(heights < box[1])
        return bool(np.diff(shifts[above : above + 2]).sum() >= boxes.sides(box)[1] - _LEAST_SIDE)

    def _label(self, box: np.ndarray) -> str:
        """The words in a box of the after page, if its elements are writing."""
        elements = self._new.elements[boxes.overlap(self._new.elements, box).min(1) > 3]
        if not len(elements) or boxes.area(elements).sum() < 0.2 * boxes.area(box):
            return ""
        words = writing.read(self._new, writing.rows(elements[:200])[:1])
        return writing.sentence([x for x in words if boxes.share_inside(x.boxes, box).max() > 0.5])

    def _panel_color(self, page: Page, pixels: np.ndarray) -> str | None:
        own, usual = (self._color(np.median(x[::4, ::4], (0, 1))) for x in (pixels, page.pixels))
        return own if own != usual else None

    def _color(self, color: np.ndarray) -> str | None:
        """A screen's colours do not depend on the light, so pale and dark ones have names too."""
        if self._backdrop and abs(color - self._backdrop).max() < 3:
            return "transparent"
        if np.ptp(color) < 24:
            return ("black", "dark gray", "gray", "light gray", "white")[
                np.digitize(color.mean(), (40, 100, 180, 250))
            ]
        return color_name(color.astype(np.uint8)[None])

    def _fractions(self, box: np.ndarray, page: Page | None = None) -> Box:
        """A box that lies beyond the page becomes a strip along its edge."""
        size = (page or self._new).frame[2:]
        start = np.clip(box[:2], 0, np.maximum(size - _LEAST_SIDE, 0))
        end = np.minimum(
            np.maximum(box[2:], start + np.minimum(boxes.sides(box), _LEAST_SIDE)), size
        )
        left, top, right, bottom = (np.r_[start, end] / np.tile(size, 2)).tolist()
        return left, top, right, bottom


def _strokes(ink: np.ndarray) -> str | None:
    """The noun for thin strokes, unless they are as small as an icon's."""
    mask = np.pad(ink, 1).view(np.uint8)
    if not ink.any() or cv2.distanceTransform(mask, cv2.DIST_L2, 3).max() > _LEAST_SIDE:
        return None
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    widths, lengths = np.sort([cv2.minAreaRect(x)[1] for x in outlines]).T
    if (lengths > 3 * (widths + 1)).all():
        return "line" if len(outlines) == 1 else "lines"
    return "drawing" if max(ink.shape) > _ICON else None
