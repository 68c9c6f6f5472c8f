"""The objects that the generator can draw by itself."""

import dataclasses
import functools
import string

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from medic_jax.datasets.photos import textures
from medic_jax.datasets.photos.layers import Layer
from medic_jax.datasets.photos.textures import blob, color, log_uniform, noise

_ROOFS = (0.42, 0.41, 0.39), (0.3, 0.3, 0.31), (0.45, 0.39, 0.33), (0.6, 0.35, 0.27), (0.85,) * 3


def flat(alpha: np.ndarray, ink: np.ndarray, noun: str, kind: str = "object") -> Layer:
    return Layer(np.full((*alpha.shape, 3), ink, np.float32), alpha, noun, kind)


def shape(rng: Generator, size: float) -> Layer:
    """A shaded solid with a few patches, which stands in for an object."""
    width, height = (max(round(size * x), 3) for x in rng.permutation([1, rng.uniform(0.3, 1)]))
    alpha = blob(rng, width, height)
    colors = np.full((height, width, 3), color(rng), np.float32)
    for _ in range(rng.integers(3)):
        patch = (4 * noise(rng, size / 2, alpha.shape) - 2).clip(0, 1)
        colors = textures.mix(colors, color(rng), patch)
    light = 1 + rng.uniform(0, 0.8) * textures.half_plane(rng, alpha.shape) / size
    return Layer((colors * light[..., None]).clip(0, 1), alpha, "shape")


def scribble(rng: Generator, size: float, ink: np.ndarray) -> Layer:
    side = round(size) + 6
    points = rng.uniform(3, side - 3, (rng.integers(2, 7), 1, 2)).astype(np.float32)
    curve = cv2.resize(points, (1, 40), interpolation=cv2.INTER_CUBIC).astype(np.int32)
    alpha = np.zeros((side, side), np.uint8)
    cv2.polylines(alpha, [curve], False, 255, int(rng.integers(1, 4)), cv2.LINE_AA)
    return flat(alpha / np.float32(255), ink, "mark", "mark")


def words(rng: Generator, length: int) -> str:
    """Made-up words, or a number."""
    if rng.random() < 0.3:
        return "".join(rng.choice(list(string.digits * 2 + ".,:"), min(length, 7)))
    text = "".join(rng.choice(list(string.ascii_lowercase + "aeeioutns" + " " * 6), length))
    return (str.upper if rng.random() < 0.2 else str.capitalize)(text.strip() or "a")


@functools.cache
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height)


def writing(text: str, height: int, ink: np.ndarray, face: int, width: int = 0) -> Layer:
    """One line of text. `face` is 0 for Pillow's font, or one more than an OpenCV font's number."""
    canvas = np.zeros((round(1.5 * height), (len(text) + 1) * height), np.uint8)
    if face:
        bold = 1 + height // 16
        cv2.putText(canvas, text, (1, height), face - 1, height / 32, 255, bold, cv2.LINE_AA)
    else:
        image = Image.fromarray(canvas)
        ImageDraw.Draw(image).text((1, 0), text, 255, _font(height))
        canvas = np.asarray(image)
    left, _, used, _ = cv2.boundingRect(canvas)
    alpha = canvas[:, : width or left + used + height // 2] / np.float32(255)
    return flat(alpha, ink, "text", "writing")


def roof(rng: Generator, size: float) -> Layer:
    """A building from above: flat and large, or of a few wings with sloping sides."""
    width, height = max(round(size), 4), max(round(size * rng.uniform(0.45, 1)), 3)
    y, x = np.indices((height, width), np.float32)
    heights = np.zeros((height, width), np.float32)
    for wing in range(rng.integers(1, 5)):
        left, top, right, bottom = rng.uniform(0, 0.45 if wing else 0.15, 4) * ([width, height] * 2)
        across = np.minimum(x + 1 - left, width - right - x)
        along = np.minimum(y + 1 - top, height - bottom - y)
        heights = np.maximum(heights, np.minimum(across * rng.choice([1, 1, 9]), along))
    is_flat = size > 65 or rng.random() < 0.15
    slopes = np.tensordot(rng.normal(0, 0.2, 2), np.gradient(heights), 1).clip(-0.35, 0.35)
    light = 1 + 0.04 * noise(rng, 2, heights.shape) + (0 if is_flat else slopes)
    light -= 0.4 * is_flat * (noise(rng, 3, heights.shape) > 2.2)  # Vents and skylights.
    paint = np.array(_ROOFS[-1 if is_flat and rng.random() < 0.6 else rng.integers(len(_ROOFS))])
    colors = light[..., None] * (paint * rng.uniform(0.7, 1.25) + rng.normal(0, 0.015, 3))
    alpha = heights.clip(0, 1).astype(np.float32)
    return Layer(colors.clip(0, 1).astype(np.float32), alpha, "building", "building", shadow=0.8)


def tree(rng: Generator, size: float) -> Layer:
    """A tree from above."""
    side = max(round(size), 3)
    leaves = np.array([0.16, 0.24, 0.14]) * log_uniform(rng, 0.6, 1.5)
    layer = flat(blob(rng, side, side), leaves, "tree")
    light = 1 + 0.35 * noise(rng, 2, (side, side))
    return dataclasses.replace(layer, colors=layer.colors * light[..., None].clip(0), shadow=1.0)
