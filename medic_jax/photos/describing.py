"""Gathers like changes, names what changed, and chooses what to say about each group."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from medic_jax.photos.finding import Change, joined
from medic_jax.photos.naming import Namer, Subject
from medic_jax.photos.sentences import Clause, Thing

MAX_CLAUSES = 4
_MAX_NAMED = 5  # Naming is slow, so only the largest of each group is named, and only so many.
# Two objects whose features have the first cosine get the same name. Two of the same name with the
# second are taken for one.
_ALIKE, _RELATED = 0.7, 0.5
_SURE_ENOUGH_TO_NAME = 0.96  # A less likely change is seldom a whole object.
_MIN_TYPE_PROBABILITY = 0.5  # Below this, a clause says only that something changed.
_LARGEST_HOUSE = 0.04  # As a share of the picture.
_NOUN_OF_KIND = {"district": "building", "writing": "text"}  # Any other kind is its own noun.

# By a clause's type and its old and new noun: each change, with the object before and after.
_Members = dict[tuple[str | None, ...], list[tuple[Change, Thing, Thing]]]


@dataclasses.dataclass(frozen=True)
class Group:
    """Like changes, the largest first, and the one clause that describes them."""

    changes: tuple[Change, ...]
    clause: Clause


def describe(namer: Namer, images: Sequence[np.ndarray], changes: Sequence[Change]) -> list[Group]:
    """Groups the changes that have the same type and name. The most important group comes first."""
    merged: _Members = {}
    clusters = _clusters(changes)
    things = _things(namer, images, [cluster[0] for cluster in clusters])
    for cluster, (old, new) in zip(clusters, things, strict=True):
        key = _stated_type(cluster[0], old, new), old.noun, new.noun
        merged.setdefault(key, []).extend((change, old, new) for change in cluster)
    _join_namesakes(merged)
    groups = []
    for (stated, *_), members in merged.items():
        (first, old, new), own = members[0], tuple(change for change, *_ in members)
        clause = Clause(
            stated,
            old,
            new,
            boxes=tuple(change.box for change in own),
            origin=first.boxes[0] if stated == "move" else None,
            is_land=first.kind in ("building", "district"),
            is_counted=not any(_is_district(change, len(own)) for change in own),
        )
        groups.append(Group(own, clause))
    return sorted(groups, key=lambda group: -sum(change.weight for change in group.changes))


def _join_namesakes(merged: _Members) -> None:
    """If the only thing of some name left one place and a like one came to another, it moved."""
    for noun in {old for stated, old, _ in merged if stated == "drop" and old}:
        gone, come = merged["drop", noun, None], merged.get(("add", None, noun), [])
        if len(gone) == len(come) == 1:
            (start, *_), (end, *things) = gone[0], come[0]
            if end.kind == "object" and start.looks[0] @ end.looks[1] > _RELATED:
                del merged["drop", noun, None], merged["add", None, noun]
                move = joined(start, end), things[0], things[1]
                merged.setdefault(("move", None, noun), []).append(move)


def _is_district(change: Change, among: int) -> bool:
    """Whether a region holds several buildings, as a large one among others usually does."""
    is_large = among > 1 and change.weight > _LARGEST_HOUSE
    return change.kind == "district" or (change.kind == "building" and is_large)


def _clusters(changes: Sequence[Change]) -> list[list[Change]]:
    def is_like(a: Change, b: Change) -> bool:
        is_same = a.kind != "object" or a.looks[a.side] @ b.looks[b.side] > _ALIKE
        return (a.type, a.kind) == (b.type, b.kind) and is_same

    clusters: list[list[Change]] = []
    for change in changes:
        if own := next((x for x in clusters if is_like(x[0], change)), None):
            own.append(change)
        else:
            clusters.append([change])
    return clusters


def _things(
    namer: Namer, images: Sequence[np.ndarray], changes: Sequence[Change]
) -> list[list[Thing]]:
    """For each change, the object in each picture in which its type has one."""
    things, subjects = [[Thing(), Thing()] for _ in changes], {}
    for rank, change in enumerate(changes):
        may_look = rank < _MAX_NAMED and change.probability >= _SURE_ENOUGH_TO_NAME
        known = None if change.kind == "object" else _NOUN_OF_KIND.get(change.kind, change.kind)
        shown = change.type in ("drop", "replace", "color"), change.type != "drop"
        for side in np.flatnonzero(shown).tolist():
            things[rank][side] = Thing(known)
            if may_look and (not known or namer.has_own_nouns):
                subjects[rank, side] = Subject(
                    images[side], images[1 - side], change.boxes[side], change.masks[side]
                )
    for (rank, side), thing in zip(subjects, namer([*subjects.values()]), strict=True):
        things[rank][side] = thing
    return things


def _stated_type(change: Change, old: Thing, new: Thing) -> str | None:
    """None stands for a change that is better left vague."""
    if change.types[change.type] < _MIN_TYPE_PROBABILITY:
        return None
    is_same_thing = change.type == "replace" and old.noun == new.noun
    return (
        None if is_same_thing or (change.type, change.kind) == ("texture", "field") else change.type
    )
