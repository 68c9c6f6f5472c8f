"""Land from above, on which buildings come and go while the vegetation changes unremarked."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos import drawn, edits, textures
from medic_jax.datasets.photos.layers import Item, Layer, Plan, Scene, rotation
from medic_jax.datasets.photos.library import FROM_ABOVE, Library
from medic_jax.datasets.photos.textures import SIZE, clouds, direction, log_uniform, mix

_GROUND = np.array([[0.3, 0.36, 0.22], [0.45, 0.4, 0.3], [0.38, 0.36, 0.34], [0.62, 0.56, 0.45]])


def aerial(rng: Generator, library: Library, plan: Plan) -> Scene:
    changes = plan.changes
    size = log_uniform(rng, 22, 48) if rng.random() < 0.65 else log_uniform(rng, 6, 22)
    town = library.land(rng) if rng.random() < 0.65 else None
    is_later = rng.random() < 0.8
    # Years later, open ground may look quite different.
    if town is None:
        renewal = rng.choice([0, 0.3, 0.6, 1.0 if changes else 0.5])
        old = _ground(rng)
    else:
        renewal, old = rng.uniform(0, 0.35), _another_year(rng, town) if is_later else town
    new = mix(
        old if town is None else town,
        _ground(rng),
        (renewal * (1 + 0.3 * clouds(rng, 90))).clip(0, 1),
    )
    items = []
    if changes and town is not None and rng.random() < 0.55:
        old, district = _district(rng, old, new)
        items, changes, size = [district], 0, 0
    for _ in range(rng.choice([0, 10, 40]) if size else 0):
        tree = replace(
            drawn.tree(rng, size * rng.uniform(0.2, 0.7)), centre=rng.uniform(0, SIZE, 2)
        )
        is_kept = rng.random() > renewal + 0.1
        other = tree.resized(tree.size * rng.uniform(0.7, 1.3)) if is_kept else None
        items.append(Item(tree, other) if rng.random() < 0.4 else Item(other, tree))
    if changes and rng.random() < 0.15:
        items.append(_field(rng))
        changes -= 1
    standing = rng.choice([0, 3, 12, 40]) if town is None else 0
    lots, streets = _streets(rng, size or 20)
    paving = np.full(3, rng.uniform(0.3, 0.7), np.float32) + rng.normal(0, 0.015, 3)
    if town is None and (changes > 1 or standing):
        new = mix(new, paving, streets)
        old = mix(old, paving * rng.uniform(0.85, 1.15), streets * bool(standing))
    if size and rng.random() < 0.2:  # One large building, with its yard.
        lots = [(rng.uniform(50, 200, 2), rng.uniform(0, 3))]
        size, standing = rng.uniform(60, 190), 1
    for number, (centre, angle) in enumerate(lots[: changes + standing]):
        house = replace(_building(rng, library, size), centre=centre, depth=rng.uniform(0, 0.4))
        house = replace(house, pose=rotation(angle), shadow=rng.uniform(0.4, 1))
        is_new = number < changes
        if size > 20 and rng.random() < 0.7:  # A drive or a yard.
            alpha = textures.blob(rng, round(size * rng.uniform(0.3, 1.2)), round(size * 0.9))
            beside = centre + 0.4 * size * direction(angle + np.pi / 2)
            yard = drawn.flat(alpha, paving * rng.uniform(0.8, 1.3), "")
            yard = replace(yard, centre=beside, pose=house.pose)
            items.insert(0, Item(None if is_new else yard, yard))
        faded = replace(house, colors=(house.colors * log_uniform(rng, 0.75, 1.35)).clip(0, 1))
        items.append(Item(None, house, "add") if is_new else Item(faded, house))
    if rng.random() < 0.7:
        return Scene((old, new), items)
    undone = [Item(x.after, x.before, "drop" if x.type == "add" else x.type) for x in items]
    return Scene((new, old), undone)


def _another_year(rng: Generator, town: np.ndarray) -> np.ndarray:
    """The same town with other shadows, other lawns and fields, and another contrast."""
    grey = textures.blur(town @ textures.LUMA, 1)
    raised = np.roll(grey, rng.integers(-6, 7, 2), (0, 1)) - grey
    town = town * (1 - (5 * raised - 0.4).clip(0, 1) * rng.uniform(0, 0.7))[..., None]
    is_plain = (1.6 - 45 * textures.blur(abs(grey - textures.blur(grey, 2)), 2)).clip(0, 1)
    is_green = ((town[..., 1] - town[..., 0]) * 25).clip(0, 1)
    town = mix(town, _ground(rng), np.maximum(is_plain / 2, is_green) * rng.uniform(0, 0.8))
    return ((town - town.mean()) * log_uniform(rng, 0.8, 2) + town.mean()).clip(0, 1)


def _district(rng: Generator, town: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, Item]:
    """Returns a town before a part of it was built, and that part."""
    area = np.minimum(
        textures.half_plane(rng) + rng.uniform(-20, 150), textures.half_plane(rng) + 70
    )
    alpha = (area / 3 + 0.5).clip(0, 1)
    bare = _ground(rng) * (town.mean() / 0.42) ** 0.5
    scrub = (clouds(rng, log_uniform(rng, 8, 40)) - rng.uniform(0.3, 3)).clip(0, 0.3) * 3
    bare = mix(bare, (0.2 + 0.05 * clouds(rng, 3))[..., None] * _GROUND[0] * 3, scrub)
    built = Layer(later, alpha, "building", "district", centre=np.full(2, (SIZE - 1) / 2))
    return mix(town, bare, alpha), Item(None, built, "add")


def _ground(rng: Generator) -> np.ndarray:
    ground = np.zeros((SIZE, SIZE, 3), np.float32)
    for number in range(rng.choice([1, 2, 3, 5, 12])):
        light = 1 + rng.uniform(0.04, 0.2) * clouds(rng, log_uniform(rng, 6, 60))
        light += 0.05 * textures.pattern(rng, light.shape)
        soil = rng.dirichlet(np.full(len(_GROUND), 0.5)) @ _GROUND
        where = textures.half_plane(rng) if number else np.ones_like(light)
        where = (rng.uniform(4, 25) - abs(where) if number > 3 else where).clip(0, 1)
        ground = mix(ground, light[..., None] * soil[None, None], where)
    return ground


def _streets(rng: Generator, size: float) -> tuple[list[tuple[np.ndarray, float]], np.ndarray]:
    """Returns the centre and angle of each lot along parallel streets, and the streets' alpha."""
    angle, origin = rng.uniform(0, np.pi), rng.uniform(60, 190, 2)
    along, across = direction(angle), direction(angle + np.pi / 2)
    streets, lots = np.zeros((SIZE, SIZE), np.uint8), list[tuple[np.ndarray, float]]()
    spacing, bend = size * rng.uniform(1.0, 1.6), rng.normal(0, 0.0012)
    steps = np.arange(-SIZE, SIZE, spacing)
    for row in rng.permutation([0, 1, -1])[: rng.integers(1, 4)] * size * rng.uniform(3.6, 5):
        line = origin[None] + np.outer(steps, along) + np.outer(row + bend * steps**2, across)
        cv2.polylines(streets, [line.astype(np.int32)], False, 255, int(size / 2.5), cv2.LINE_AA)
        for side in rng.permutation([1, -1]):
            turns = angle + np.arctan(2 * bend * steps) + (side > 0) * np.pi
            lots += zip(line + side * size * across[None], turns.tolist(), strict=True)
    lots = [lot for lot in lots if (abs(lot[0] - SIZE / 2) < SIZE / 2).all()]
    order = rng.permutation(len(lots)) if rng.random() < 0.4 else range(len(lots))
    return [lots[n] for n in order], streets / np.float32(255)


def _building(rng: Generator, library: Library, size: float) -> Layer:
    size *= rng.uniform(0.8, 1.0)
    if library.has(noun := f"house{FROM_ABOVE}") and size < 70 and rng.random() < 0.6:
        return replace(library.object(rng, size, noun), noun="building")
    return drawn.roof(rng, size)


def _field(rng: Generator) -> Item:
    """A field that has been dug up or cleared."""
    width, height = rng.integers(20, 90, 2).tolist()
    colors = _ground(rng)[:height, :width]
    field = Layer(colors, textures.blob(rng, width, height), "field", "field")
    field = replace(field, centre=rng.uniform(30, 220, 2), pose=rotation(rng.uniform(0, 3)))
    bare = _GROUND[-1] * rng.uniform(1, 1.4) + 0.08 * clouds(rng, 8, (height, width))[..., None]
    dug = replace(field, colors=bare.clip(0, 1).astype(np.float32))
    return edits.either_way(rng, Item(field, dug, "texture"))
