"""Labelled collages of free photographs, none of which `photos` was trained on.

The photographs come with scikit-image, and each is CC0 or in the public domain.
"""

import dataclasses
import functools
import io
from typing import NamedTuple

import cv2
import numpy as np
import skimage.data
from PIL import Image, ImageDraw

from medic_jax.text.taxonomy import NO_CHANGE

HEIGHT, WIDTH = 312, 416

_TEXTURES = ("brick", "grass", "gravel")
_SCENES = ("astronaut", "coffee", "chelsea", "rocket", "camera", "immunohistochemistry")
# An outline is made of ellipses, given by their bounds, and of polygons.
_OUTLINES: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "head": ("astronaut", [(155, 15, 302, 190)]),
    "badge": ("astronaut", [(133, 347, 208, 425)]),
    "helmet": ("astronaut", [(280, 345, 505, 511)]),
    "shuttle": ("astronaut", [(410, 0, 432, 0, 455, 50, 462, 275, 370, 275, 353, 215, 386, 80)]),
    "cup": ("coffee", [(76, 62, 481, 389), (172, 18, 409, 200)]),
    "cat": ("chelsea", [(35, 0, 370, 299)]),
    "coin": ("coins", [(305, 15, 365, 73)]),
    "rocket": ("rocket", [(322, 128, 334, 145, 336, 400, 308, 400, 310, 145)]),
    "man": (
        "camera",
        [(205, 63, 272, 110, 280, 235, 145, 378, 150, 510, 25, 510, 0, 260, 75, 135, 155, 105)],
    ),
}
# The model-labelled names of each object.
_WORDS = {
    "head": "person face head hair astronaut",
    "badge": "badge patch logo sticker emblem",
    "helmet": "helmet",
    "shuttle": "shuttle rocket spaceship spacecraft",
    "cup": "cup coffee espresso mug saucer",
    "cat": "cat",
    "coin": "coin medal",
    "rocket": "rocket missile",
    "man": "person photographer",
    "horse": "horse pony",
}


class Labelled(NamedTuple):
    """`boxes` are shares of the picture's sides. A move has two, and the first is where it ends."""

    before: np.ndarray
    after: np.ndarray
    type: str
    boxes: list[tuple[float, ...]]
    words: tuple[str, ...] = ()  # A true name of the changed object has one of these.
    nouns: tuple[str, ...] = ()  # A collage's changed object, and then any that replaces it.


@dataclasses.dataclass(frozen=True)
class _Sticker:
    pixels: np.ndarray  # RGBA, from 0 to 1.
    centre: tuple[float, float]
    side: float
    angle: float


def photographed(rng: np.random.Generator, pair: Labelled) -> Labelled:
    """Adds a camera's noise to both images, and half of the time moves it between them."""
    return pair._replace(
        before=_photograph(rng, pair.before, shaky=rng.random() < 0.5),
        after=_photograph(rng, pair.after, shaky=False),
    )


@functools.cache
def cut_out(name: str) -> np.ndarray:
    """An object as RGBA, from 0 to 1."""
    if name == "horse":
        alpha = 1.0 - skimage.data.horse()
        return np.dstack([_photo("gravel")[:328, :400] * 0.2 + (0.4, 0.2, 0.1), alpha])
    source, shapes = _OUTLINES[name]
    mask = Image.new("L", _photo(source).shape[1::-1])
    for shape in shapes:
        pen = ImageDraw.Draw(mask)
        (pen.ellipse if len(shape) == 4 else pen.polygon)(shape, fill=255)
    left, top, right, bottom = mask.getbbox() or (0, 0, 1, 1)
    return np.dstack([_photo(source), np.asarray(mask) / 255])[top:bottom, left:right]


@functools.cache
def _photo(name: str) -> np.ndarray:
    return np.asarray(Image.fromarray(getattr(skimage.data, name)()).convert("RGB")) / 255


def collage(rng: np.random.Generator, kind: str, view: np.ndarray | None = None) -> Labelled:
    """Objects in front of `view`, or of a new background."""
    names = rng.permutation([*_OUTLINES, "horse"])
    spots = rng.permutation([(x, y) for x in (0.2, 0.5, 0.8) for y in (0.3, 0.7)])
    spots = (spots + rng.uniform(-0.06, 0.06, spots.shape)) * (WIDTH, HEIGHT)
    old, other, *rest = (
        _Sticker(cut_out(name), tuple(spot), rng.uniform(45, 135), rng.normal(0, 12))
        for name, spot in zip(names, spots, strict=False)
    )
    rest, replace = rest[: rng.integers(3)], dataclasses.replace
    if kind == "color":
        old = replace(old, pixels=_dyed(old.pixels, hue := rng.uniform(0, 360)))
        new = replace(old, pixels=_dyed(old.pixels, hue + rng.uniform(70, 290)))
    elif kind == "texture":
        new = replace(old, pixels=_patterned(rng, old.pixels))
    elif kind == "move":
        new = replace(old, centre=other.centre, side=old.side * rng.uniform(0.8, 1.25))
        new = replace(new, angle=old.angle + rng.normal(0, 20))
    else:
        new = replace(other, centre=old.centre, side=old.side) if kind == "replace" else old
    scene = background(rng) if view is None else view
    for sticker in rest:
        scene, _ = _paste(scene, sticker)
    (before, was), (after, now) = _paste(scene, old), _paste(scene, new)
    before, after = scene if kind == "add" else before, scene if kind == "drop" else after
    before, after = (_shaded(rng, x, kind == NO_CHANGE) for x in (before, after))
    boxes = [] if kind == NO_CHANGE else [now, was] if kind in ("move", "replace") else [now]
    words = [_WORDS[name].split() for name in names[: 1 + (kind == "replace")]]
    every, nouns = tuple(word for own in words for word in own), tuple(own[0] for own in words)
    return Labelled(_bytes(before), _bytes(after), kind, boxes, every, nouns)


def background(rng: np.random.Generator) -> np.ndarray:
    """Part of a photograph, or a plain wall above a floor."""
    is_room = rng.random() < 0.5
    photo = _photo(rng.choice(_TEXTURES if is_room else _SCENES))
    height = int(rng.uniform(0.5, 1) * min(len(photo), photo.shape[1] * 0.75))
    width = height * 4 // 3
    top, left = rng.integers(len(photo) - height + 1), rng.integers(photo.shape[1] - width + 1)
    view = cv2.resize(photo[top : top + height, left : left + width], (WIDTH, HEIGHT))
    if is_room:
        floor, wall = rng.uniform(0.2, 0.8, (2, 1)) + rng.normal(0, 0.07, (2, 3))
        view = floor + (view - view.mean()) * rng.uniform(0, 0.8)
        view[: rng.integers(HEIGHT // 2)] = wall
    return view


def _paste(scene: np.ndarray, sticker: _Sticker) -> tuple[np.ndarray, tuple[float, ...]]:
    scale = sticker.side / max(sticker.pixels.shape)
    small = cv2.resize(sticker.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    middle = np.array(small.shape[1::-1]) / 2
    placement = cv2.getRotationMatrix2D(tuple(middle), sticker.angle, 1)
    placement[:, 2] += sticker.centre - middle
    layer = cv2.warpAffine(small, placement, (WIDTH, HEIGHT))
    alpha = layer[..., 3:]
    shadow = cv2.GaussianBlur(np.roll(alpha, (5, 3), (0, 1)), (0, 0), 4)[..., None]
    x, y, width, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
    box = x / WIDTH, y / HEIGHT, (x + width) / WIDTH, (y + height) / HEIGHT
    return scene * (1 - 0.4 * shadow) * (1 - alpha) + layer[..., :3] * alpha, box


def _dyed(pixels: np.ndarray, hue: float) -> np.ndarray:
    hsv = cv2.cvtColor(pixels[..., :3].astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0], hsv[..., 1], hsv[..., 2] = hue % 360, 0.7, 0.25 + 0.7 * hsv[..., 2]
    return np.dstack([cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), pixels[..., 3]])


def _patterned(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    pattern = cv2.resize(_photo(rng.choice(_TEXTURES))[:160, :160], pixels.shape[1::-1])
    gain = 1 + 0.4 * (pattern - pattern.mean()) / pattern.std()
    return np.dstack([(pixels[..., :3] * gain).clip(0, 1), pixels[..., 3]])


def _shaded(rng: np.random.Generator, scene: np.ndarray, often: bool) -> np.ndarray:
    """Perhaps under a shadow, whose edge may be hard or soft."""
    if rng.random() > (0.6 if often else 0.1):
        return scene
    corners = (rng.random(2) + rng.normal(0, 0.25, (4, 2))) * (WIDTH, HEIGHT)
    shadow = cv2.fillConvexPoly(np.zeros((HEIGHT, WIDTH)), cv2.convexHull(corners.astype("i4")), 1)
    shadow = cv2.GaussianBlur(shadow, (0, 0), np.exp(rng.uniform(0, 3)))
    return scene * (1 - rng.uniform(0.2, 0.55) * shadow[..., None])


def _photograph(rng: np.random.Generator, image: np.ndarray, *, shaky: bool) -> np.ndarray:
    """With a camera's noise and JPEG's. A shaky one also has another pose and exposure."""
    values = image / 255
    if shaky:
        size = image.shape[1::-1]
        corners = (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size).astype(np.float32)
        moved = corners + rng.uniform(-12, 12, (4, 2)).astype(np.float32)
        pose = cv2.getPerspectiveTransform(corners, moved)
        values = cv2.warpPerspective(values, pose, size, borderMode=cv2.BORDER_REFLECT)
        values = values ** rng.uniform(0.8, 1.25) * rng.uniform(0.7, 1.2) * rng.normal(1, 0.04, 3)
    values = values + rng.normal(0, rng.uniform(0, 0.02), values.shape)
    file = io.BytesIO()
    Image.fromarray(_bytes(values)).save(file, "JPEG", quality=int(rng.integers(50, 96)))
    return np.asarray(Image.open(file))


def _bytes(values: np.ndarray) -> np.ndarray:
    return (255 * values.clip(0, 1)).round().astype(np.uint8)
