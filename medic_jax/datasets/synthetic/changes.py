"""Samples scenes and changes, rejecting any that the images would not show clearly."""

import dataclasses
import functools
import math
import random
from collections.abc import Iterable, Sequence

import numpy as np

from medic_jax.datasets.synthetic import render, views
from medic_jax.datasets.synthetic.scene import (
    COLORS,
    MATERIALS,
    MAX_OBJECTS,
    Object,
    Scene,
    place,
    sample_object,
    sample_scene,
)
from medic_jax.text.taxonomy import CLEVR, NO_CHANGE, REVERSED

# The least visible share of a silhouette: for an object that a caption names, and for any.
CLEARLY_VISIBLE = 0.75
_MIN_VISIBLE = 0.25

_MIN_MOVE = 1.5  # On the floor: more than the width of a large object.
# On screen (width 2), a move must span three times the shift that the camera causes, clipped to
# these bounds, since a drastic camera shifts objects further than any could move.
_MOVE_ON_SCREEN = (0.25, 0.5)
_TRIES = 40


@dataclasses.dataclass(frozen=True)
class Shot:
    """A scene and a view, which together determine one image."""

    scene: Scene
    view: views.View

    @functools.cached_property
    def visibility(self) -> dict[Object, float]:
        """The share of each object's silhouette that the image shows."""
        shares = render.visibility(self.scene, self.view.camera)
        return dict(zip(self.scene, shares.tolist(), strict=True))

    def can_name(self, item: Object) -> bool:
        """Checks that `item` is clearly visible and that no other object looks the same."""
        lookalikes = sum(_attributes(other) == _attributes(item) for other in self.scene)
        return lookalikes == 1 and self.visibility[item] >= CLEARLY_VISIBLE


@dataclasses.dataclass(frozen=True)
class Change:
    """A change between two shots. `old` and `new` are the changed object in each, or None."""

    type: str
    before: Shot
    after: Shot
    old: Object | None
    new: Object | None

    @property
    def box(self) -> tuple[float, float, float, float] | None:
        """The object's bounding box in the after image, or where it would be if not removed."""
        item = self.new or self.old
        return self.after.view.camera.box(item) if item else None

    @property
    def outcome(self) -> str | None:
        """The new colour or material, for a change of either."""
        if self.new is None:
            return None
        return {"color": self.new.color, "texture": self.new.material}.get(self.type)

    def reversed(self) -> "Change":
        """Returns the change seen when the two images are swapped."""
        return Change(opposite(self.type), self.after, self.before, self.new, self.old)


Changes = tuple[Change, ...]
"""The changes of one pair, in the order of `CLEVR.names`. They share their two shots."""


def opposite(change_type: str) -> str:
    """Returns the type of the change that undoes `change_type`."""
    return REVERSED.get(change_type, change_type)


def reverse(changes: Changes) -> Changes:
    """Returns the changes seen when the two images are swapped."""
    return _in_order(change.reversed() for change in changes)


def sample_changes(
    rng: random.Random,
    types: Sequence[str],
    viewpoint: float,
    objects: tuple[int, int],
    most_changes: int = 1,
) -> list[Changes]:
    """Samples one pair for each of `types`. The pairs share one shot of a new scene.

    Each pair shows its type, and up to `most_changes` types in all.
    """
    # Drawn once, or rejections would favour sparse scenes and few changes.
    count = rng.randint(*objects)
    plans = [_plan(rng, name, most_changes, count, objects) for name in types]
    while True:
        home = views.sample_home(rng, viewpoint)
        base = Shot(sample_scene(rng, count), views.sample_view(rng, home, viewpoint))
        if min(base.visibility.values()) < _MIN_VISIBLE:
            continue
        pairs = []
        for names, backwards in plans:
            if not (changes := _sample_pair(rng, names, base, home, viewpoint)):
                break
            pairs.append(reverse(changes) if backwards else changes)
        else:
            return pairs


def _plan(
    rng: random.Random, first: str, most_changes: int, count: int, objects: tuple[int, int]
) -> tuple[list[str], bool]:
    """Chooses the types to apply to a scene of `count` objects, and whether to reverse the pair."""
    names = [first]
    if most_changes > 1 and first != NO_CHANGE:
        others = [name for name in CLEVR.changes if name != first]
        names += rng.sample(others, rng.randrange(most_changes))
    while True:
        # A full scene cannot gain an object, so its addition is a removal played backwards.
        backwards = not objects[0] <= count + ("add" in names) - ("drop" in names) <= objects[1]
        applied = [opposite(name) for name in names] if backwards else names
        gained = "add" in applied
        if len(applied) - gained <= count and count + gained <= MAX_OBJECTS:
            return applied, backwards
        names.pop()


def _sample_pair(
    rng: random.Random, types: Sequence[str], base: Shot, home: views.Camera, viewpoint: float
) -> Changes:
    """Samples a change of each type, each to a different object; empty if the scene allows none."""
    nameable = [item for item in base.scene if base.can_name(item)]
    if len(nameable) < max(1, len(types) - ("add" in types)):
        return ()
    for _ in range(_TRIES):
        if not (edits := _sample_edits(rng, types, base.scene, nameable)):
            continue
        olds, news = zip(*edits.values(), strict=True)
        scene = (*(item for item in base.scene if item not in olds), *filter(None, news))
        after = Shot(scene, views.sample_view(rng, home, viewpoint))
        changes = _in_order(Change(name, base, after, *edit) for name, edit in edits.items())
        if all(map(_is_clear, changes)):
            return changes
    return ()


def _sample_edits(
    rng: random.Random, types: Sequence[str], scene: Scene, nameable: Sequence[Object]
) -> dict[str, tuple[Object | None, Object | None]]:
    """Samples each type's object before and after; empty if the floor is too crowded."""
    edits, untouched, taken = {}, list(nameable), scene
    for name in types:
        old = None if name in ("add", NO_CHANGE) else rng.choice(untouched)
        # Nothing takes the place of another object, which would look like that one changing.
        new = _replacement(rng, name, old, tuple(item for item in taken if item is not old))
        if new is None and name in ("add", "move"):
            return {}
        edits[name] = old, new
        untouched = [item for item in untouched if item is not old]
        taken = (*taken, new) if new else taken
    return edits


def _in_order(changes: Iterable[Change]) -> Changes:
    return tuple(sorted(changes, key=lambda change: CLEVR.names.index(change.type)))


def _replacement(
    rng: random.Random, change_type: str, old: Object | None, rest: Scene
) -> Object | None:
    if old is None:
        return place(rng, sample_object(rng), rest) if change_type == "add" else None
    if change_type == "color":
        return dataclasses.replace(old, color=rng.choice([c for c in COLORS if c != old.color]))
    if change_type == "texture":
        return dataclasses.replace(old, material=MATERIALS[1 - MATERIALS.index(old.material)])
    return place(rng, old, rest) if change_type == "move" else None


def _is_clear(change: Change) -> bool:
    before, after, old, new = change.before, change.after, change.old, change.new
    if old and new and change.type == "move" and not _moves_far(before, after, old, new):
        return False
    # A new object that looks like an earlier one could be mistaken for that one, moved.
    if new and any(
        _attributes(item) == _attributes(new) for item in before.scene if item is not old
    ):
        return False
    if min(after.visibility.values()) < _MIN_VISIBLE or (new and not after.can_name(new)):
        return False
    # An object counts as absent only if the image would have shown it.
    if new and not old:
        return Shot((*before.scene, new), before.view).can_name(new)
    if old and not new:
        return Shot((*after.scene, old), after.view).can_name(old)
    return True


def _moves_far(before: Shot, after: Shot, old: Object, new: Object) -> bool:
    if math.hypot(new.x - old.x, new.y - old.y) < _MIN_MOVE:
        return False
    first, second = before.view.camera, after.view.camera
    shift = max(math.dist(first.project(item), second.project(item)) for item in (old, new))
    move = min(math.dist(camera.project(old), camera.project(new)) for camera in (first, second))
    return bool(move >= np.clip(3 * shift, *_MOVE_ON_SCREEN))


def _attributes(item: Object) -> tuple[str, ...]:
    return item.size, item.color, item.material, item.shape
