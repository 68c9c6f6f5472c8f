"""Samples a pair: a scene, its changes, two views of it and their looks."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos import graphics, land, looks, scenes
from medic_jax.datasets.photos.layers import Plan, Scene, View, render, rotation
from medic_jax.datasets.photos.library import Library
from medic_jax.datasets.photos.textures import LUMA, SIZE, blur, direction, log_uniform
from medic_jax.text.taxonomy import UNRELATED

MOST_CHANGES = 15
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * (SIZE - 1)


class Change(NamedTuple):
    type: str
    noun: str  # Empty for a patch of a photograph, which has no known name.
    kind: str


@dataclasses.dataclass(frozen=True)
class Pair:
    """Two pictures and the truth about them.

    Attributes:
        pictures: uint8 [2, SIZE, SIZE, 3].
        masks: For each picture, the change that each pixel belongs to, counted from 1, or 0.
        homography: From the before picture to the after one, with the errors of a registration.
        looks: For each picture, the `taxonomy.LOOKS` that it has and the other lacks.
        camera: `rotated`, `mirrored`, `viewpoint`, or "" if the camera moved little.
    """

    pictures: np.ndarray
    masks: np.ndarray
    changes: tuple[Change, ...]
    homography: np.ndarray
    looks: tuple[tuple[str, ...], tuple[str, ...]]
    camera: str = ""


class _Genre(NamedTuple):
    """A kind of scene, its share of the pairs, and the chance of each thing in one of them."""

    make: Callable[[Generator, Library, Plan], Scene]
    share: float
    many_changes: float
    parallax: float
    other_time: float
    condition: float
    untouched: float  # Not even the camera's noise differs, as in an edited file.


_GENRES = (
    _Genre(scenes.photograph, 0.55, 0.08, 0.42, 0.55, 0.27, 0.1),
    _Genre(scenes.table, 0.14, 0.05, 0.45, 0.3, 0.14, 0.02),
    _Genre(scenes.crowd, 0.04, 0.8, 0.2, 0.4, 0.08, 0.05),
    _Genre(scenes.cartoon, 0.035, 0.7, 0.0, 0.0, 0.05, 0.6),
    _Genre(land.aerial, 0.12, 0.7, 0.2, 0.9, 0.0, 0.05),
    _Genre(graphics.line_art, 0.04, 0.8, 0.0, 0.0, 0.0, 0.8),
    _Genre(graphics.page, 0.075, 0.25, 0.0, 0.0, 0.06, 0.8),
)
_UNCHANGED, _UNRELATED, _RAINY, _GREY = 0.27, 0.015, 0.06, 0.07  # Shares of the pairs.


def sample_pair(rng: Generator, library: Library) -> Pair:
    if rng.random() < _UNRELATED:
        return _unrelated(rng, library)
    genre = _GENRES[rng.choice(len(_GENRES), p=[x.share for x in _GENRES])]
    conditions = [str(rng.choice(list(looks.CONDITIONS)))] * (rng.random() < genre.condition)
    if conditions and genre.make is graphics.page:
        conditions = [str(rng.choice(["darker", "darker", "blurred"]))]
    is_untouched = rng.random() < genre.untouched
    count = rng.choice([1, 1, 1, 2, 2, 3])
    if rng.random() < genre.many_changes:
        count = rng.integers(3, MOST_CHANGES + 1)
    if rng.random() < (0.55 if conditions else _UNCHANGED):
        count = 0
    has_parallax = not is_untouched and rng.random() < genre.parallax
    parallax = has_parallax * log_uniform(rng, 1.5, 5 if genre.make is land.aerial else 55)
    # A night or a winter is seldom photographed from just the same spot, or on the same day.
    is_long_after = bool({"night", "snow"} & {*conditions})
    if is_long_after and not is_untouched and rng.random() < 0.5:
        parallax = log_uniform(rng, 4, 45)
    is_later = not is_untouched and (is_long_after or rng.random() < genre.other_time)
    is_grey = genre.parallax > 0 and not conditions and rng.random() < _GREY
    has_colors = not is_grey and {*conditions} <= {"darker", "blurred", "haze"}
    plan = Plan(int(count), parallax, 14 if is_later or conditions else 5, has_colors)
    scene = genre.make(rng, library, plan)

    homography, camera = _camera(rng, parallax, is_still=is_untouched or not genre.parallax)
    suns = rng.normal(0, rng.choice([0.1, 0.25]), (2, 2))
    views = (
        View(homography, parallax * direction(rng.normal(0, 0.6)) * rng.choice([-1, 1]), suns[0]),
        View(np.eye(3), np.zeros(2), suns[int(is_later)]),
    )
    pictures, masks = zip(*(render(scene, n, x, rng) for n, x in enumerate(views)), strict=True)
    shared = _shared_look(rng, is_photographed=genre.parallax > 0, is_grey=is_grey)
    affected, finished = int(rng.integers(2)), []
    if conditions == ["black_and_white"] and pictures[0].std(-1).mean() < 0.02:
        conditions = []  # It has no colour to lose.
    for side, picture in enumerate(pictures):
        chances = [*looks.NUISANCES * is_later]
        if not conditions:
            picture = shared(picture)
            chances.append((looks.rain, _RAINY if genre.make is scenes.photograph else 0))
        chances += [(looks.CONDITIONS[name], 1.0) for name in conditions if side == affected]
        chances += [x for x in looks.CAMERA if not is_untouched]
        if genre.make is land.aerial and is_later:  # Another year means another sensor.
            chances += [(looks.exposure, 0.8)] * 2
        finished.append(_finish(rng, picture, chances))
    error = log_uniform(rng, 0.1, 1.0) + parallax * rng.uniform(0, 0.4)
    error *= rng.random() < (0.3 if is_untouched else 0.8)
    found = _jitter(rng, error) @ np.linalg.inv(homography)
    changes, numbered = _visible_changes(scene, np.stack(masks))
    own = tuple(conditions)
    sides = ((), own) if affected else (own, ())
    return Pair(np.stack(finished), numbered, changes, found, sides, camera)


def _unrelated(rng: Generator, library: Library) -> Pair:
    view, pictures = View(np.eye(3), np.zeros(2), np.zeros(2)), []
    for _ in range(2):
        make = scenes.photograph if rng.random() < 0.85 else graphics.page
        picture, _ = render(make(rng, library, Plan(0)), 0, view, rng)
        pictures.append(_finish(rng, picture, looks.CAMERA))
    masks = np.zeros((2, SIZE, SIZE), np.uint8)
    return Pair(np.stack(pictures), masks, (), np.eye(3), ((UNRELATED,), (UNRELATED,)))


def _camera(rng: Generator, parallax: float, *, is_still: bool) -> tuple[np.ndarray, str]:
    """The homography from the scene to the before picture, and the word for it."""
    if is_still or (not parallax and rng.random() < 0.5):
        return np.eye(3), ""
    linear, word = np.eye(2), "viewpoint" if parallax > 15 else ""
    if (manner := rng.random()) < 0.03:
        linear, word = rotation(rng.integers(1, 4) * np.pi / 2), "rotated"
    elif manner < 0.05:
        linear, word = np.diag([-1.0, 1.0]), "mirrored"
    elif manner < 0.15:
        linear, word = rotation(rng.normal(0, 0.1)) * log_uniform(rng, 0.7, 1.5), "viewpoint"
    centre = np.full(2, (SIZE - 1) / 2)
    turn = np.vstack([np.column_stack([linear, centre - linear @ centre]), (0, 0, 1)])
    return turn @ _jitter(rng, rng.uniform(1, 9) + parallax / 3), word


def _jitter(rng: Generator, pixels: float) -> np.ndarray:
    moved = _CORNERS + rng.normal(0, pixels, (4, 2)) + rng.normal(0, pixels / 2, (1, 2))
    return cv2.getPerspectiveTransform(_CORNERS, moved.astype(np.float32))


def _shared_look(
    rng: Generator, *, is_photographed: bool, is_grey: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """Both pictures may be dim, flat, soft or colourless, as those of a poor camera are."""
    draw = rng.random(3) if is_photographed else np.ones(3)
    gain = rng.uniform(0.35, 0.75) if draw[0] < 0.15 else 1
    veil, softness = rng.uniform(0, 0.35) * (draw[1] < 0.2), rng.uniform(0.5, 1.4)

    def look(picture: np.ndarray) -> np.ndarray:
        picture = blur(picture, softness) if draw[2] < 0.25 else picture
        picture = np.repeat((picture @ LUMA)[..., None], 3, -1) if is_grey else picture
        return (picture * (1 - veil) + veil / 2) * gain

    return look


def _finish(
    rng: Generator, picture: np.ndarray, chances: Iterable[tuple[looks.Look, float]]
) -> np.ndarray:
    for look, chance in chances:
        if rng.random() < chance:
            picture = look(rng, picture.clip(0, 1).astype(np.float32))
    return (picture.clip(0, 1) * 255).round().astype(np.uint8)


def _visible_changes(scene: Scene, masks: np.ndarray) -> tuple[tuple[Change, ...], np.ndarray]:
    """Leaves out the changes that are hidden or out of view, and numbers the others from 1."""
    numbers, changes = np.zeros(256, np.uint8), list[Change]()
    for number in np.unique(masks[masks > 0]):
        item = scene.items[number - 1]
        layer, kind = item.after or item.before, item.type
        assert layer
        assert kind
        if kind == "move" and not all(shown := (masks == number).any((1, 2))):
            kind = "add" if shown[1] else "drop"
        changes.append(Change(kind, layer.noun, layer.kind))
        numbers[number] = len(changes)
    return tuple(changes), numbers[masks]
