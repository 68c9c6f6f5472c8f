"""Flat pictures: line art with marks and holes, and pages with writing."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos import drawn, edits, textures
from medic_jax.datasets.photos.layers import Item, Layer, Plan, Scene, rotation
from medic_jax.datasets.photos.library import Library
from medic_jax.datasets.photos.textures import SIZE, blur, color, direction, log_uniform, mix


def line_art(rng: Generator, library: Library, plan: Plan) -> Scene:
    """Lines, pads and filled areas as on a plan or a circuit board, scanned twice."""
    art, width = np.zeros((SIZE, SIZE), np.uint8), log_uniform(rng, 1.5, 12)
    for _ in range(rng.choice([0, 0, 1, 3])):
        corner = rng.integers(-50, SIZE, 2)
        cv2.rectangle(art, corner.tolist(), (corner + rng.integers(20, 160, 2)).tolist(), 255, -1)
    for _ in range(rng.integers(1, 7)):
        turns = (rng.integers(8) + rng.integers(-1, 2, 4).cumsum()) * np.pi / 4
        path = rng.uniform(0, SIZE, 2) + np.cumsum(direction(turns).T * rng.uniform(15, 90), 0)
        offset = direction(turns[1] + np.pi / 2) * width * rng.uniform(2.2, 4)
        for copy in range(rng.choice([1, 2, 4, 8])):
            points = (path + copy * offset[None]).astype(np.int32)
            for shade, extra in ((0, 2), (255, 1)):
                cv2.polylines(art, [points], False, shade, round(width * extra), cv2.LINE_AA)
            cv2.circle(art, points[0].tolist(), round(width * rng.uniform(0.5, 2)), 255, -1)
    art = 255 - art if rng.random() < 0.2 else art
    ink, paper = np.zeros(3, np.float32), np.ones(3, np.float32)
    if rng.random() < 0.25:
        ink = textures.other_color(rng, paper := color(rng))
    roughness = rng.uniform(0, 0.13)

    def scan() -> np.ndarray:
        edge = rng.normal(0.5, roughness) + roughness * textures.noise(rng, 3).clip(-2, 2)
        inked = (blur(art / np.float32(255), 0.8) - edge.clip(0.2, 0.8)) * 3 + 0.5
        return mix(np.full((SIZE, SIZE, 3), paper), ink, inked.clip(0, 1))

    items, near = [], cv2.dilate(art, np.ones((7, 7))) > 0
    for number in range(plan.changes + rng.integers(4)):
        is_hole = rng.random() < 0.5
        free = art > 128 if is_hole else (art < 128) & (near | (rng.random() < 0.4))
        if not len(places := np.argwhere(free[6:-6, 6:-6]) + 6):
            continue
        side = log_uniform(rng, 3.5, 11)
        alpha = textures.blob(rng, round(side * rng.choice([1, 1, 1.5, 2.5])), round(side))
        noun = "hole" if is_hole else "mark"
        mark = drawn.flat(alpha, paper if is_hole else ink, noun, noun)
        centre = places[rng.integers(len(places)), ::-1].astype(float)
        mark = replace(mark, centre=centre, pose=rotation(rng.uniform(0, 3)))
        items.append(Item(None, mark, "add") if number < plan.changes else Item(mark, mark))
    return Scene((scan(), scan()), items)


def page(rng: Generator, library: Library, plan: Plan) -> Scene:
    """Rows of text, buttons, icons and pictures."""
    paper = np.ones(3, np.float32) if rng.random() < 0.6 else color(rng, 0.3)
    height, face = round(log_uniform(rng, 6, 30)), int(rng.choice([0, 0, 0, 1, 3, 4]))
    pen = np.full(3, 0.1 if paper.mean() > 0.5 else 0.9, np.float32)
    blocks: list[tuple[Layer, str]] = []
    top = rng.uniform(0, rng.choice([30, 30, 300]))
    while top < SIZE - height:
        left, tallest = rng.uniform(0, 50), 0
        while left < SIZE - 2 * height and rng.random() < 0.8:
            text = drawn.words(rng, int(rng.integers(2, 22))) if rng.random() < 0.7 else ""
            ink = pen if rng.random() < 0.8 else textures.other_color(rng, paper)
            layer = drawn.writing(text, height, ink, face) if text else _box(rng, library, height)
            rows, columns = layer.alpha.shape
            centre = np.array([int(left) + (columns - 1) / 2, int(top) + (rows - 1) / 2])
            blocks.append((replace(layer, centre=centre), text))
            left, tallest = left + columns + rng.uniform(4, 60), max(tallest, rows)
        top += tallest + height * rng.choice([0.1, 0.5, 2])
    # Another renderer puts text a little aside, and draws it thinner or bolder.
    items, nudge, weight = list[Item](), 0.0, 1.0
    if rng.random() < 0.4:
        nudge, weight = rng.uniform(0, 0.05) * height, log_uniform(rng, 0.5, 2)
    for number, index in enumerate(rng.permutation(len(blocks))):
        layer, text = blocks[index]
        manner = rng.random()
        if number >= plan.changes:
            shifted = replace(layer, centre=layer.centre + nudge * rng.uniform(-1, 1, 2))
            item = Item(layer, replace(shifted, alpha=layer.alpha**weight))
        elif manner < 0.3:
            item = edits.add(rng, layer)
        elif manner < 0.42:
            item = edits.move(rng, layer, 6, rigid=True)
        elif manner < (0.5 if text else 0.8):
            item = edits.recolor(rng, layer)
        elif text:
            item = _rewrite(rng, layer, text, height, face)
        else:
            item = edits.exchange(layer, _box(rng, library, height).resized(layer.size))
        items.insert(0, edits.either_way(rng, item))
    background = np.full((SIZE, SIZE, 3), paper, np.float32)
    return Scene((background, background), items)


def _box(rng: Generator, library: Library, height: int) -> Layer:
    """An icon, a picture, or a button."""
    if rng.random() < 0.3:
        return library.object(rng, height * rng.uniform(1, 3))
    rows, columns = np.minimum(height * rng.uniform((1.5, 2), (5, 10)), 150).astype(int).tolist()
    button = drawn.flat(np.ones((rows, columns), np.float32), color(rng), "button")
    if rng.random() < 0.3:
        return replace(button, colors=cv2.resize(library.scene(rng), (columns, rows)), noun="photo")
    label = drawn.writing(drawn.words(rng, 6), height, color(rng), 0).alpha[:rows, :columns]
    spare = np.subtract((rows, columns), label.shape)
    label = np.pad(label, np.stack([spare // 2, spare - spare // 2], -1))
    return replace(button, colors=mix(button.colors, float(button.colors.mean() < 0.5), label))


def _rewrite(rng: Generator, layer: Layer, text: str, height: int, face: int) -> Item:
    """Changes one character or several."""
    start, length = rng.integers(len(text)), rng.choice([1, 1, 3, 8])
    new = "".join(
        str(rng.choice([x for x in ("0123456789" if old.isdigit() else "aehknosux") if x != old]))
        for old in text[start : start + length]
    )
    edited = text[:start] + new + text[start + length :]
    alpha = drawn.writing(edited, height, layer.colors[0, 0], face, layer.alpha.shape[1]).alpha
    part = cv2.dilate((abs(alpha - layer.alpha) > 0.25).astype(np.float32), np.ones((3, 5)))
    return Item(replace(layer, part=part), replace(layer, alpha=alpha, part=part), "replace")
