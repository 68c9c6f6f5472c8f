"""Each type of change, as a function from a layer to an item. `either_way` orders its sides."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos import textures
from medic_jax.datasets.photos.layers import Item, Layer, rotation
from medic_jax.datasets.photos.textures import LUMA, SIZE, blur, direction, log_uniform, mix
from medic_jax.text.taxonomy import REVERSED

_SMALLEST_WITH_PARTS = 45  # In pixels.


def either_way(rng: Generator, item: Item) -> Item:
    """Swaps the two sides of half of the items."""
    if item.type is None or rng.random() < 0.5:
        return item
    return Item(item.after, item.before, REVERSED.get(item.type, item.type))


def add(rng: Generator, layer: Layer, *, in_part: float = 0.0) -> Item:
    """`in_part`, here and below, is the chance that only a part of the object changes."""
    if (part := _part(rng, layer, in_part)) is None:
        return Item(None, layer, "add")
    rest = replace(layer, alpha=layer.alpha - part, part=0 * part)
    return Item(rest, replace(layer, part=part), "add")


def recolor(rng: Generator, layer: Layer, *, in_part: float = 0.0) -> Item:
    part = _part(rng, layer, in_part)
    where = layer.alpha if part is None else part
    old = replace(layer, alpha=where).mean_color
    shading = layer.colors @ LUMA - old @ LUMA
    if rng.random() < 0.4:  # Dye or paint may also hide a pattern, or bring one out.
        shading = blur(shading, 1.5) + 0.04 * textures.clouds(rng, 9, shading.shape)
    painted = (textures.other_color(rng, old) + shading[..., None] * rng.uniform(0.6, 1.1)).clip(
        0, 1
    )
    return _repainted(layer, painted, part, "color")


def retexture(rng: Generator, layer: Layer, *, in_part: float = 0.0) -> Item:
    smooth = blur(layer.colors * layer.alpha[..., None], layer.size / 12)
    smooth /= blur(layer.alpha, layer.size / 12)[..., None] + 1e-3
    base = smooth if rng.random() < 0.6 else layer.colors
    relief = rng.uniform(0.12, 0.35) * textures.pattern(rng, layer.alpha.shape)
    painted = (base + relief[..., None] * (0.5 + textures.color(rng, 0.7))).clip(0, 1)
    return _repainted(layer, painted, _part(rng, layer, in_part), "texture")


def exchange(layer: Layer, other: Layer) -> Item:
    placed = replace(other, centre=layer.centre, depth=layer.depth, shadow=layer.shadow)
    return Item(layer, placed, "replace")


def move(rng: Generator, layer: Layer, least: float, *, rigid: bool = False) -> Item:
    """Carries, slides or turns an object. A shift is at least `least` pixels, to exceed parallax.

    A `rigid` layer, such as a block of a page, looks the same wherever it goes.
    """
    least, manner = max(least, 0.17 * layer.size, 8), rng.random()
    if not rigid and layer.size > _SMALLEST_WITH_PARTS and least < 25 and manner < 0.2:
        return Item(layer, _turned(rng, layer), "move")
    most = 0.9 * layer.size if manner < 0.45 else 0.75 * SIZE
    least = least if manner < 0.45 else max(least, min(0.8 * layer.size, 80))
    for _ in range(20):
        centre = layer.centre + rng.uniform(least, max(least, most)) * direction(rng.uniform(0, 7))
        if (abs(centre - SIZE / 2) < 0.42 * SIZE).all():
            break
    moved = replace(layer, centre=centre)
    if rigid:
        return Item(layer, moved, "move")
    far = min(float(np.linalg.norm(centre - layer.centre)) / 80, 1) * rng.random() ** 0.5
    stretch = np.exp(far * (rng.normal(0, 0.25) + rng.normal(0, 0.12, 2)))
    stretch[0] *= -1 if rng.random() < 0.4 * far else 1
    angle = rng.normal(0, far * rng.choice([0.1, 0.1, 0.8]))
    light = np.exp(far * rng.normal(0, 0.18) * (1 + textures.noise(rng, 40, layer.alpha.shape)))
    colors = (layer.colors * light[..., None]).clip(0, 1).astype(np.float32)
    pose = layer.pose @ rotation(angle) * stretch
    return Item(layer, replace(moved, pose=pose, colors=colors), "move")


def _turned(rng: Generator, layer: Layer) -> Layer:
    """Turns an object on the spot, tips it over, or bends it as a body or a lid does."""
    match rng.integers(3):
        case 0:
            angle = rng.choice([-1, 1]) * rng.uniform(0.35, 1.6)
            return replace(layer, pose=layer.pose @ rotation(angle))
        case 1:
            squash = rng.permutation([rng.uniform(0.4, 0.7), rng.choice([1, 1, -1])])
            return replace(layer, pose=layer.pose * squash)
    margin = layer.size // 4
    colors = np.pad(layer.colors, ((margin, margin), (margin, margin), (0, 0)), "edge")
    alpha = np.pad(layer.alpha, margin)
    y, x = np.indices(alpha.shape, np.float32)
    bend = (textures.half_plane(rng, alpha.shape) * 5 / layer.size + 0.5).clip(0, 1)
    across, down = (direction(rng.uniform(0, 7)) * margin).tolist()
    x, y = x + across * bend, y + down * bend
    colors, alpha = (cv2.remap(image, x, y, cv2.INTER_LINEAR) for image in (colors, alpha))
    return replace(layer, colors=colors, alpha=alpha)


def _repainted(layer: Layer, painted: np.ndarray, part: np.ndarray | None, kind: str) -> Item:
    colors = painted.astype(np.float32) if part is None else mix(layer.colors, painted, part)
    return Item(replace(layer, part=part), replace(layer, colors=colors, part=part), kind)


def _part(rng: Generator, layer: Layer, chance: float) -> np.ndarray | None:
    """The alpha of a patch of one colour, or else of one end of the object. None is all of it."""
    if layer.size < _SMALLEST_WITH_PARTS or rng.random() >= chance:
        return None
    patch = segment(rng, layer.colors + 2 * (layer.alpha[..., None] < 0.5), layer.alpha)
    if patch is None:
        patch = textures.half_plane(rng, layer.alpha.shape).clip(0, 1)
    part = patch * layer.alpha
    return part if 20 < part.sum() < 0.7 * layer.alpha.sum() else None


def segment(rng: Generator, picture: np.ndarray, within: np.ndarray) -> np.ndarray | None:
    """The soft mask of a compact patch that stands out from what is around it, if one is found."""
    smooth, seeds = blur(picture.astype(np.float32), 1.0), np.argwhere(within > 0.9)
    for y, x in seeds[rng.integers(len(seeds), size=10)].tolist() if len(seeds) else ():
        filled = np.zeros(np.add(within.shape, 2), np.uint8)
        reach = (log_uniform(rng, 0.08, 0.3),) * 3
        flags = cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY | 4 | 1 << 8
        area, *_, (_, _, width, height) = cv2.floodFill(
            smooth, filled, (x, y), 0, reach, reach, flags
        )
        if not (40 < area < 0.3 * within.size and area > 0.35 * width * height):
            continue
        mask = cv2.morphologyEx(filled[1:-1, 1:-1].copy(), cv2.MORPH_CLOSE, np.ones((5, 5)))
        mask = cv2.dilate(mask, np.ones((3, 3)))
        ring = cv2.dilate(mask, np.ones((7, 7))) - mask
        if np.linalg.norm(np.subtract(cv2.mean(smooth, mask), cv2.mean(smooth, ring))) > 0.22:
            return blur(mask.astype(np.float32), 0.7)
    return None
