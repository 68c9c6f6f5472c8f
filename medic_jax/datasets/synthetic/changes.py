"""Scenes and changes to them, drawn until the pictures would show the change clearly."""

import dataclasses
import functools
import math
import random
from collections.abc import Sequence

import numpy as np

from medic_jax.datasets.synthetic import render, views
from medic_jax.datasets.synthetic.scene import (
    COLORS,
    MATERIALS,
    Object,
    Scene,
    place,
    sample_object,
    sample_scene,
)
from medic_jax.taxonomy import NO_CHANGE

# Shares of a silhouette: of an object that a caption may name, and of any object at all.
CLEARLY_VISIBLE = 0.75
_VISIBLE = 0.25

_MIN_MOVE = 1.5  # On the floor: more than the width of a large object.
# In the picture, whose width is 2, a move spans three times the shift that the camera causes,
# within these bounds. A drastic camera shifts objects further than any could move.
_MOVE_ON_SCREEN = (0.25, 0.5)
_TRIES = 40


@dataclasses.dataclass(frozen=True)
class Shot:
    """All that decides one picture."""

    scene: Scene
    view: views.View

    @functools.cached_property
    def visibility(self) -> dict[Object, float]:
        """The share of each object's silhouette that the picture shows."""
        shares = render.visibility(self.scene, self.view.camera)
        return dict(zip(self.scene, shares.tolist(), strict=True))

    def can_name(self, item: Object) -> bool:
        """Whether `item` is clearly visible and has no twin."""
        twins = sum(_looks(other) == _looks(item) for other in self.scene)
        return twins == 1 and self.visibility[item] >= CLEARLY_VISIBLE


@dataclasses.dataclass(frozen=True)
class Change:
    """Two shots, and the object that differs as it is in each; None where there is none."""

    type: str
    before: Shot
    after: Shot
    old: Object | None
    new: Object | None

    def reversed(self) -> "Change":
        """The change that the same two pictures show in the other order."""
        return Change(opposite(self.type), self.after, self.before, self.new, self.old)


def opposite(change_type: str) -> str:
    """The type of the change that undoes one of `change_type`."""
    return {"add": "drop", "drop": "add"}.get(change_type, change_type)


def sample_changes(
    rng: random.Random, types: Sequence[str], viewpoint: float, objects: tuple[int, int]
) -> list[Change]:
    """A change of each of `types`. They all share one shot of a new scene."""
    count = rng.randint(*objects)  # Drawn once, or rejections would favour sparse scenes.
    # A full scene cannot gain an object, so its addition is a removal played backwards.
    backwards = {objects[0]: "drop", objects[1]: "add"}.get(count)
    while True:
        home = views.sample_home(rng, viewpoint)
        base = Shot(sample_scene(rng, count), views.sample_view(rng, home, viewpoint))
        if min(base.visibility.values()) < _VISIBLE:
            continue
        changes = []
        for name in types:
            flip = name == backwards
            change = _sample_change(rng, opposite(name) if flip else name, base, home, viewpoint)
            if change is None:
                break
            changes.append(change.reversed() if flip else change)
        else:
            return changes


def _sample_change(
    rng: random.Random, change_type: str, base: Shot, home: views.Camera, viewpoint: float
) -> Change | None:
    nameable = [item for item in base.scene if base.can_name(item)]
    if not nameable:
        return None
    for _ in range(_TRIES):
        old = None if change_type in ("add", NO_CHANGE) else rng.choice(nameable)
        rest = tuple(item for item in base.scene if item is not old)
        new = _replacement(rng, change_type, old, rest)
        if new is None and change_type in ("add", "move"):
            continue
        after = Shot((*rest, new) if new else rest, views.sample_view(rng, home, viewpoint))
        change = Change(change_type, base, after, old, new)
        if _is_clear(change):
            return change
    return None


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
    if min(after.visibility.values()) < _VISIBLE or (new and not after.can_name(new)):
        return False
    # An object counts as absent only if the picture would have shown it.
    if new and not old:
        return Shot(after.scene, before.view).can_name(new)
    if old and not new:
        return Shot(before.scene, after.view).can_name(old)
    return True


def _moves_far(before: Shot, after: Shot, old: Object, new: Object) -> bool:
    if math.hypot(new.x - old.x, new.y - old.y) < _MIN_MOVE:
        return False
    first, second = before.view.camera, after.view.camera
    shift = max(math.dist(first.project(item), second.project(item)) for item in (old, new))
    move = min(math.dist(camera.project(old), camera.project(new)) for camera in (first, second))
    return bool(move >= np.clip(3 * shift, *_MOVE_ON_SCREEN))


def _looks(item: Object) -> tuple[str, ...]:
    return item.size, item.color, item.material, item.shape
