"""A scene as flat layers at several depths, and the views that a camera takes of it."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos.textures import SIZE, blur, direction, half_plane, noise

_PIXELS = np.indices((SIZE, SIZE), np.float32)[::-1].transpose(1, 2, 0).copy()


@dataclasses.dataclass(frozen=True)
class Layer:
    """An object, and where it stands.

    Attributes:
        colors, alpha: Its picture [H, W, 3] and opacity [H, W].
        kind: One of `taxonomy.KINDS`.
        pose: The linear map [2, 2] from its picture to the scene.
        depth: How far it shifts when the camera moves, relative to the camera's step.
        shadow: The length of its shadow, relative to the scene's light.
        part: The pixels [H, W] that an edit has changed, unless that is all of them.
    """

    colors: np.ndarray
    alpha: np.ndarray
    noun: str
    kind: str = "object"
    centre: np.ndarray = dataclasses.field(default_factory=lambda: np.full(2, SIZE / 2))
    pose: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(2))
    depth: float = 0.0
    shadow: float = 0.0
    part: np.ndarray | None = None

    @property
    def size(self) -> int:
        return max(self.alpha.shape)

    @property
    def mean_color(self) -> np.ndarray:
        return np.tensordot(self.alpha, self.colors, 2) / (self.alpha.sum() + 1e-6)

    def resized(self, size: float) -> "Layer":
        shape = [max(round(n * size / self.size), 2) for n in self.alpha.shape[::-1]]
        method = cv2.INTER_AREA if size < self.size else cv2.INTER_LINEAR
        weighted = cv2.resize(self.colors * self.alpha[..., None], shape, interpolation=method)
        alpha = cv2.resize(self.alpha, shape, interpolation=method)
        colors = weighted / np.maximum(alpha, 1e-3)[..., None]
        return dataclasses.replace(self, colors=colors, alpha=alpha)


class Item(NamedTuple):
    """A layer as each picture shows it, if it does, and the type of its change, if any."""

    before: Layer | None
    after: Layer | None
    type: str | None = None


class Scene(NamedTuple):
    """The background of each picture, and the items in front of it, the farthest first."""

    backgrounds: tuple[np.ndarray, np.ndarray]
    items: list[Item]


class Plan(NamedTuple):
    """What a scene is asked for.

    Attributes:
        parallax: How far near objects shift between the views, in pixels. A move exceeds it.
        smallest: The least size of a changed object. Anything smaller might be litter or a glint.
        has_colors: Whether both pictures will show true colours, so that a new one can be seen.
    """

    changes: int
    parallax: float = 0
    smallest: float = 5
    has_colors: bool = True


class View(NamedTuple):
    """A camera and a light.

    Attributes:
        homography: From the scene's plane of depth 0 to the picture.
        step: The camera's sideways step, as the shift in pixels of a layer of depth 1.
        sun: The offset of a shadow of length 1, relative to its object's size.
    """

    homography: np.ndarray
    step: np.ndarray
    sun: np.ndarray


def rotation(angle: float) -> np.ndarray:
    return np.stack([direction(angle), direction(angle + np.pi / 2)], -1)


def render(scene: Scene, side: int, view: View, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns a picture, and a map of the changed item, counted from 1, that each pixel shows."""
    places = cv2.perspectiveTransform(_PIXELS, np.linalg.inv(view.homography))
    if view.step.any():  # The background has a depth too, with smooth slopes and sudden steps.
        slope = half_plane(rng) / SIZE  # Two walls may meet at a corner.
        depth = 0.3 * noise(rng, 130) + rng.normal(0, 1.2) * slope.clip(0)
        depth += 0.25 * np.tanh(rng.choice([2, 8]) * noise(rng, 90))
        places -= depth[..., None] * view.step.astype(np.float32)[None, None]
    picture = cv2.remap(
        scene.backgrounds[side], places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )
    changed = np.zeros((SIZE, SIZE), np.uint8)
    for number, item in enumerate(scene.items, 1):
        if layer := (item.before, item.after)[side]:
            _paint(picture, changed, layer, number if item.type else 0, view, rng)
    return picture, changed


def _paint(
    picture: np.ndarray, changed: np.ndarray, layer: Layer, number: int, view: View, rng: Generator
) -> None:
    height, width = layer.alpha.shape
    # From another side, a solid object shows another outline.
    turn = min(np.linalg.norm(view.step) / 200, 0.14) * abs(layer.depth)
    pose = layer.pose @ (np.eye(2) + rng.normal(0, turn, (2, 2)))
    origin = layer.centre + layer.depth * view.step - pose @ ((width - 1) / 2, (height - 1) / 2)
    to_picture = view.homography @ np.vstack([np.column_stack([pose, origin]), (0, 0, 1)])
    corners = np.array([[[0, 0], [width, 0], [0, height], [width, height]]], np.float32)
    corners = cv2.perspectiveTransform(corners, to_picture)[0]
    cast = view.sun * layer.shadow * min(layer.size, 70)
    margin = 3 + 1.5 * np.abs(cast).max()
    left, top = (corners.min(0) - margin).clip(0, SIZE).astype(int).tolist()
    right, bottom = (corners.max(0) + margin).clip(0, SIZE).astype(int).tolist()
    if right <= left or bottom <= top:
        return

    def warp(image: np.ndarray, x: float = 0, y: float = 0) -> np.ndarray:
        shift = np.array([[1, 0, x - left], [0, 1, y - top], [0, 0, 1]])
        return cv2.warpPerspective(image, shift @ to_picture, (right - left, bottom - top))

    window, alpha = np.s_[top:bottom, left:right], warp(layer.alpha)
    if layer.shadow:
        shade = blur(warp(layer.alpha, *cast), 0.5 + rng.uniform(0, 0.08) * margin)
        picture[window] *= 1 - rng.uniform(0.3, 0.85) * shade[..., None]
    picture[window] *= 1 - alpha[..., None]
    picture[window] += warp(layer.colors * layer.alpha[..., None])
    changed[window][alpha > 0.5] = 0
    if number:
        own = alpha if layer.part is None else warp(layer.part)
        changed[window][own > 0.3 * own.max()] = number
