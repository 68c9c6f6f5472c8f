"""The user's folder of pictures, as backgrounds and as objects to paste."""

import functools
import zlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from medic_jax.datasets.photos import drawn, textures
from medic_jax.datasets.photos.layers import Layer
from medic_jax.datasets.photos.textures import SIZE, log_uniform
from medic_jax.errors import UserError
from medic_jax.io.images import load_image
from medic_jax.vision.alignment import resize, shrink

OBJECTS, AERIAL, FROM_ABOVE = "objects", "aerial", " from above"
_HELD_OUT_EVERY = 20  # One picture in this many is kept for validation and testing.


class Library:
    """Draws random pictures from `paths`, or makes them up where it has none.

    A picture in `objects/NOUN/` is a cut-out of that noun, one in a folder `aerial` shows land from
    above, and any other is a scene. Validation and test pairs get pictures of their own.
    """

    def __init__(self, folder: Path, paths: Sequence[Path], split: str) -> None:
        self._scenes, self._land = list[Path](), list[Path]()
        self._objects: dict[str, list[Path]] = {}
        for path in paths:
            is_held_out = zlib.crc32(path.as_posix().encode()) % _HELD_OUT_EVERY == 0
            if len(paths) >= 10 * _HELD_OUT_EVERY and is_held_out == (split == "train"):
                continue
            if path.parts[-3:-2] == (OBJECTS,):
                self._objects.setdefault(path.parent.name, []).append(folder / path)
            else:
                (self._land if AERIAL in path.parts else self._scenes).append(folder / path)

    def scene(self, rng: Generator) -> np.ndarray:
        if self._scenes:
            return _crop(rng, self._scenes)
        picture = textures.surface(rng)
        for _ in range(rng.integers(1, 5)):
            patch = (30 * textures.noise(rng, 100) - 10).clip(0, 1)
            picture = textures.mix(picture, textures.surface(rng), patch)
        return picture

    def land(self, rng: Generator) -> np.ndarray | None:
        if not self._land:
            return None
        return np.rot90(_crop(rng, self._land), int(rng.integers(4))).copy()

    def noun(self, rng: Generator) -> str:
        """A noun that it has pictures of, or "". One with many pictures is likelier."""
        if not self._objects:
            return ""
        weights = np.array([len(paths) for paths in self._objects.values()]) ** 0.8
        return list(self._objects)[rng.choice(len(weights), p=weights / weights.sum())]

    def has(self, noun: str) -> bool:
        return noun in self._objects

    def object(self, rng: Generator, size: float, noun: str = "") -> Layer:
        """An object whose longer side is `size`."""
        if not self.has(noun := noun or self.noun(rng)):
            return drawn.shape(rng, size)
        paths = self._objects[noun]
        pixels = _cut_out(paths[rng.integers(len(paths))])[:, :: rng.choice([1, -1])]
        pixels = pixels.astype(np.float32) / 255
        name = noun.removesuffix(FROM_ABOVE)
        kind = "building" if name in ("house", "building") and name != noun else "object"
        return Layer(pixels[..., :3], pixels[..., 3].copy(), name, kind).resized(size)


def _crop(rng: Generator, paths: Sequence[Path]) -> np.ndarray:
    pixels = _scene(paths[int(rng.integers(len(paths)))])
    side = max(round(min(pixels.shape[:2]) * min(log_uniform(rng, 0.4, 1.4), 1)), 1)
    top, left = (rng.integers(n - side + 1) for n in pixels.shape[:2])
    crop = resize(pixels[top : top + side, left : left + side], (SIZE, SIZE))
    return (cv2.flip(crop, 1) if rng.random() < 0.5 else crop).astype(np.float32) / 255


@functools.lru_cache(2048)
def _scene(path: Path) -> np.ndarray:
    return shrink(np.asarray(load_image(path)), 640)


@functools.lru_cache(4096)
def _cut_out(path: Path) -> np.ndarray:
    load_image(path)  # It explains what is wrong with a file, but drops the transparency.
    with Image.open(path) as image:
        pixels = ImageOps.exif_transpose(image).convert("RGBA")
    if not (box := pixels.getbbox()):
        raise UserError(f"{path} is wholly transparent. Remove it from data.source.")
    return shrink(np.asarray(pixels.crop(box)), SIZE)
