"""Scenes of objects: in a photograph, on a table, in a crowd and in a cartoon.

Unchanged objects are cut out, pasted and resampled just as changed ones are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos import drawn, edits, textures
from medic_jax.datasets.photos.layers import Item, Layer, Plan, Scene, rotation
from medic_jax.datasets.photos.library import Library
from medic_jax.datasets.photos.textures import SIZE, blur, color, log_uniform, mix

_TYPES = ("add", "move", "color", "texture", "replace")  # Half of the additions become removals.


def photograph(rng: Generator, library: Library, plan: Plan) -> Scene:
    background = library.scene(rng)
    largest = 190 / max(plan.changes, 1) ** 0.55
    busy = blur(abs(cv2.Laplacian(blur(background @ textures.LUMA, 1), cv2.CV_32F)), 8)
    layers: list[Layer] = []
    for _ in range(plan.changes + rng.integers(4)):
        size = (
            log_uniform(rng, plan.smallest, 30 if rng.random() < 0.15 else 190) + plan.parallax / 2
        )
        size = max(size, log_uniform(rng, 4, 50))
        size, source = min(size, largest), rng.random()
        if source < 0.3 and (lifted := _lift(rng, background)) and lifted[1].size > plan.smallest:
            background = lifted[0]
            layers.append(lifted[1])
            continue
        if source > 0.95:
            text = drawn.words(rng, int(rng.integers(3, 14)))
            layer = drawn.writing(text, int(size / 8) + 9, color(rng), int(rng.integers(5)))
        elif source > 0.93:
            layer = drawn.scribble(rng, size, color(rng))
        elif source > 0.88:
            layer = _lit_like(rng, _patch(rng, library, 1.3 * size), background)
        else:
            noun = "person" if source > 0.77 else "car" if source > 0.73 else ""
            layer = _lit_like(rng, library.object(rng, size, noun), background)
        layers.append(_placed(rng, layer, layers, busy))
    items = _edit(rng, library, layers, plan, (0.53, 0.14, 0.16, 0.06, 0.11))
    if plan.parallax > 8 and rng.random() < 0.5:  # Something near the camera comes into view.
        near = drawn.flat(np.ones((2 * SIZE, 120), np.float32), color(rng, 0.4), "")
        near = library.object(rng, 150) if rng.random() < 0.5 else near
        edge = SIZE / 2 + rng.choice([-1, 1]) * (SIZE + near.alpha.shape[1] - 20) / 2
        near = replace(near, centre=np.array([edge, rng.uniform(60, 200)]), depth=1.8)
        items.append(Item(near, near))
    return Scene((background, background), items)


def table(rng: Generator, library: Library, plan: Plan) -> Scene:
    horizon = np.arange(SIZE)[:, None] + rng.normal(0, 0.1) * np.arange(SIZE)[None]
    wall = library.scene(rng) if rng.random() < 0.3 else textures.surface(rng)
    top = (horizon - rng.uniform(-60, 170)).clip(0, 1)
    background = mix(wall, textures.surface(rng), top)
    layers: list[Layer] = []
    count = max(plan.changes, 1) + rng.choice([0, 1, 1, 2, 4, 7])
    for _ in range(count):
        layer = library.object(rng, log_uniform(rng, 16 + plan.parallax, 60 + 130 / count**0.7))
        layers.append(_placed(rng, _lit_like(rng, layer, background), layers))
    items = _edit(rng, library, layers, plan, (0.33, 0.47, 0.07, 0.04, 0.09))
    return Scene((background, background), items)


def crowd(rng: Generator, library: Library, plan: Plan) -> Scene:
    """Many like objects, of which some come or go."""
    background = library.scene(rng) if rng.random() < 0.7 else textures.surface(rng)
    noun = str(rng.choice(["person", "car", "car from above", library.noun(rng)]))
    size, layers = log_uniform(rng, 16, 55), list[Layer]()
    for _ in range(plan.changes + rng.integers(2, 12)):
        layer = library.object(rng, size * rng.uniform(0.8, 1.3), noun)
        layers.append(_placed(rng, _lit_like(rng, layer, background), layers))
    items = [edits.add(rng, x) if n < plan.changes else Item(x, x) for n, x in enumerate(layers)]
    leaving = rng.choice([0, 0.5, 1])
    items = [Item(x.after, None, "drop") if x.type and rng.random() < leaving else x for x in items]
    return Scene((background, background), items[::-1])


def cartoon(rng: Generator, library: Library, plan: Plan) -> Scene:
    """A busy picture in flat colours with small changes, as in a puzzle."""
    background = np.full((SIZE, SIZE, 3), 1 - color(rng) * 0.5, np.float32)
    for _ in range(rng.integers(4)):
        background = mix(background, color(rng), (50 * textures.noise(rng, 120) - 20).clip(0, 1))
    layers: list[Layer] = []
    for _ in range(plan.changes + rng.integers(6, 20)):
        layers.append(_placed(rng, library.object(rng, log_uniform(rng, 9, 75)), layers))
    items = _edit(rng, library, layers, plan, (0.5, 0.08, 0.3, 0.04, 0.08), 0.7)
    return Scene((background, background), items)


def _edit(
    rng: Generator,
    library: Library,
    layers: Sequence[Layer],
    plan: Plan,
    shares: Sequence[float],
    in_part: float = 0.3,
) -> list[Item]:
    """Changes the first layers, with the `shares` of `_TYPES`, and orders all by their size."""
    makers: dict[str, Callable[[Layer], Item]] = {
        "add": lambda x: edits.add(rng, x, in_part=in_part / 3),
        "move": lambda x: edits.move(rng, x, 2.5 * plan.parallax),
        "color": lambda x: edits.recolor(rng, x, in_part=in_part),
        "texture": lambda x: edits.retexture(rng, x, in_part=in_part),
        "replace": lambda x: edits.exchange(x, library.object(rng, x.size * rng.uniform(0.7, 1.2))),
    }
    items = []
    for number, layer in sorted(enumerate(layers), key=lambda x: -x[1].size):
        kind = str(rng.choice(_TYPES, p=shares))
        if layer.kind != "object" or (kind == "color" and not plan.has_colors):
            kind = "add"
        item = makers[kind](layer) if number < plan.changes else Item(layer, layer)
        items.append(edits.either_way(rng, item))
    return items


def _placed(
    rng: Generator, layer: Layer, others: Sequence[Layer], busy: np.ndarray | None = None
) -> Layer:
    """Puts a layer at the best of a few random places: clear of others, and on plain ground."""
    places = rng.uniform(0.07 * SIZE, 0.93 * SIZE, (rng.choice([1, 4, 8]), 2))
    cost = np.zeros(len(places))
    for other in others:
        gaps = np.linalg.norm(places - other.centre[None], axis=1) / (layer.size + other.size)
        cost += (0.55 - gaps).clip(0)
    if busy is not None:
        cost += 10 * busy[tuple(places[:, ::-1].astype(int).T)]
    angle = rng.normal(0, rng.choice([0.03, 0.03, 0.6]))
    return replace(layer, centre=places[cost.argmin()], pose=rotation(angle))


def _lit_like(rng: Generator, layer: Layer, background: np.ndarray) -> Layer:
    """Gives a cut-out some of the background's light, a depth and often a shadow."""
    ambient = background[::8, ::8].mean((0, 1))
    gain = (ambient / 0.45 + 0.1) ** rng.uniform(0, 0.6) * log_uniform(rng, 0.6, 1.2)
    grey = (layer.colors @ textures.LUMA)[..., None]
    colors = layer.colors[..., rng.permutation(3)] if rng.random() < 0.15 else layer.colors
    colors = (grey + (colors - grey) * rng.uniform(0.5, 1.1)) * gain[None, None]
    colors = mix(colors, ambient, np.full(layer.alpha.shape, rng.uniform(0, 0.2))).clip(0, 1)
    alpha = layer.alpha * blur(layer.alpha, rng.uniform(0.3, 1.0)) ** 0.5
    shadow = rng.choice([0, 1]) * rng.uniform(0.2, 1)
    return replace(layer, colors=colors, alpha=alpha, depth=rng.uniform(-0.6, 1), shadow=shadow)


def _patch(rng: Generator, library: Library, size: float) -> Layer:
    """A soft-edged piece of another photograph, which stands in for a pond, a hedge or a wall."""
    side = min(round(size), SIZE)
    rows, columns = rng.permutation([side, max(round(side * rng.uniform(0.3, 1)), 4)]).tolist()
    alpha = blur(textures.blob(rng, columns, rows), rng.uniform(0.5, 2.5))
    return Layer(library.scene(rng)[-rows:, :columns], alpha, "")


def _lift(rng: Generator, picture: np.ndarray) -> tuple[np.ndarray, Layer] | None:
    """Turns a patch of a photograph into a layer, and paints the background in behind it."""
    mask = edits.segment(rng, picture, np.ones((SIZE, SIZE), np.float32))
    if mask is None:
        return None
    hole = cv2.dilate((mask > 0.1).astype(np.uint8), np.ones((3, 3)))
    left, top, width, height = cv2.boundingRect(hole)
    known, sigma = 1 - hole.astype(np.float32), max(min(width, height) / 4, 2)

    def spread(image: np.ndarray) -> np.ndarray:
        return cv2.resize(blur(image[::4, ::4], sigma / 4), (SIZE, SIZE))

    filling = spread(picture * known[..., None]) / (spread(known)[..., None] + 1e-8)
    beside = np.roll(picture, rng.permutation([0, 1]) * (height, width), (0, 1))
    filling += rng.uniform(0.2, 1) * (beside - blur(beside, 2))  # A smooth patch would show.
    window = np.s_[top : top + height, left : left + width]
    centre = np.array([left + (width - 1) / 2, top + (height - 1) / 2])
    alpha = blur(hole.astype(np.float32), 0.7)
    layer = Layer(picture[window], alpha[window], "", centre=centre, depth=rng.uniform(-0.3, 0.3))
    return mix(picture, filling.clip(0, 1), alpha), layer
