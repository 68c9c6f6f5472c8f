"""Decides what a user's correction of a pair says about each of its candidates."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.labeling.no_change import states_change
from medic_jax.photos import sentences
from medic_jax.photos.corrections.candidates import Candidate
from medic_jax.photos.corrections.wording import Statement, parse
from medic_jax.photos.screens.boxes import area, centres, sides
from medic_jax.photos.screens.boxes import overlap as overlapping
from medic_jax.text.taxonomy import NO_CHANGE

_NEAR = 0.3  # Of the picture's sides: how far a region may lie from the middle of the ninth named.
_WELL_PLACED = 0.7  # The overlap with the user's box at which the network's needs no change.
_ENDS = ("add", "drop")  # What the network may take the two ends of a move for.


class Marked(NamedTuple):
    """A box that the user drew or accepted. Its type and its noun may be empty."""

    box: Box
    type: str
    noun: str


@dataclasses.dataclass(frozen=True)
class Correction:
    """What is true of a pair. Its `type` may be empty, and `boxes` is None if they are unknown.

    Attributes:
        synonyms: The nouns in its further captions, which count as right and are not learned.
    """

    type: str
    caption: str = ""
    statements: tuple[Statement, ...] = ()
    boxes: tuple[Marked, ...] | None = None
    synonyms: tuple[str, ...] = ()

    @classmethod
    def read(cls, captions: Mapping[str, str], boxes: tuple[Marked, ...] | None) -> "Correction":
        """Takes a caption, which may be empty, for each of the pair's types, which may be too."""
        kind, caption = next(iter(captions.items()))
        if kind == NO_CHANGE or not (
            kind or boxes or states_change(caption, by_default=True) is not False
        ):
            return cls(NO_CHANGE, caption)
        said = [
            # A pair's type is that of its first clause. A later one may have a verb of its own.
            dataclasses.replace(x, type=(x.type if index else "") or name or x.type)
            for name, text in captions.items()
            for index, x in enumerate(parse(text) or [Statement()])
        ]
        return cls(said[0].type, caption, tuple(said), _updated(boxes, said[0]) if boxes else None)


def _updated(boxes: tuple[Marked, ...], said: Statement) -> tuple[Marked, ...]:
    """The first box may still have the model's type and noun, where the user corrected the rest."""
    first = boxes[0]
    if said.type and said.type not in (x.type for x in boxes):
        first = first._replace(type=said.type)
    if any(said.nouns) and {x.noun for x in boxes}.isdisjoint(filter(None, said.nouns)):
        first = first._replace(noun="")
    return (first, *boxes[1:])


class Lesson(NamedTuple):
    """The truth about one candidate.

    Attributes:
        nouns: Of the object before and after. One that is absent or unknown is empty.
        margin: How far the user's box reaches beyond the pixels that differ. It is None if there
            is no such box, or if the network's own fits it.
    """

    type: str
    nouns: tuple[str, str] = ("", "")
    template: str = ""
    margin: float | None = None


def lessons(candidates: Sequence[Candidate], correction: Correction) -> dict[int, Lesson]:
    """Returns lessons by their candidate's index. A candidate of which little is known has none."""
    if correction.type == NO_CHANGE:
        return dict.fromkeys(range(len(candidates)), Lesson(NO_CHANGE))
    said = correction.statements
    if correction.boxes is None:
        taught = _by_words(candidates, said)
        # A count, or a change that no candidate fits, may be about any of the others.
        is_complete = len(taught) >= len(said) and not any(x.is_plural for x in said)
        rest = (
            [n for n, x in enumerate(candidates) if is_complete or not x.clause] if taught else []
        )
        boxes = [candidates[n].change.box for n in taught]
    else:
        taught, rest = _by_boxes(candidates, correction, said), list(range(len(candidates)))
        boxes = [x.box for x in correction.boxes]
    has_move = any(x.type == "move" for x in said)
    for index in rest:
        own = candidates[index]
        is_end = has_move and own.clause and own.change.type in _ENDS
        if not (index in taught or is_end or any(overlap(own.box, x) for x in boxes)):
            taught[index] = Lesson(NO_CHANGE)
    return taught


def _by_words(candidates: Sequence[Candidate], said: Sequence[Statement]) -> dict[int, Lesson]:
    """Each clause is about the strongest region in the place that it names."""
    taught: dict[int, Lesson] = {}
    for statement in said:
        free = [n for n, x in enumerate(candidates) if n not in taught and _fits(x, statement)]
        if free:
            best = max(free, key=lambda n: _strength(candidates[n]))
            taught[best] = _lesson(candidates[best], statement)
    return taught


def _by_boxes(
    candidates: Sequence[Candidate], correction: Correction, said: Sequence[Statement]
) -> dict[int, Lesson]:
    taught: dict[int, Lesson] = {}
    for marked in correction.boxes or ():
        overlaps = {n: overlap(x.box, marked.box) for n, x in enumerate(candidates)}
        if not (free := [n for n, share in overlaps.items() if share and n not in taught]):
            continue
        best, kind = max(free, key=overlaps.__getitem__), marked.type or correction.type
        about = (x for x in said if x.type == kind and _fits(candidates[best], x))
        lesson = _lesson(candidates[best], next(about, Statement(kind)), marked.noun)
        own = candidates[best]
        wanted, tight = sides(np.array([marked.box, own.box]))
        is_well_placed = overlap(own.change.box, marked.box) > _WELL_PLACED
        margin = None if is_well_placed else float(np.mean(wanted - tight) / 2)
        taught[best] = lesson._replace(margin=margin)
    return taught


def _lesson(candidate: Candidate, statement: Statement, noun: str = "") -> Lesson:
    kind, template = statement.type or candidate.change.type, statement.template
    if kind == "move" and candidate.clause and candidate.change.type in _ENDS:
        kind, template = candidate.change.type, ""  # The ends are joined once they have a name.
    old, new = (statement.nouns or ("",))[0], noun or (statement.nouns or ("",))[-1]
    if kind != "replace":
        old = new
    elif len(statement.nouns) < 2:
        new = noun
    return Lesson(kind, (old * (kind != "add"), new * (kind != "drop")), template)


def _fits(candidate: Candidate, statement: Statement) -> bool:
    if not statement.places or (statement.type == "move" and len(statement.places) == 1):
        return True  # "Moved to the left" may be a direction.
    centre = centres(np.array(candidate.box))
    return bool(abs(centre - sentences.centre(statement.places[-1][1])).max() < _NEAR)


def _strength(candidate: Candidate) -> tuple[bool, float]:
    return bool(candidate.clause), candidate.change.weight


def overlap(first: Box, second: Box) -> float:
    """The area that two boxes share, over the area that they cover."""
    a, b = np.array([first, second])
    shared = overlapping(a, b).clip(0).prod()
    return float(shared / (area(a) + area(b) - shared))
