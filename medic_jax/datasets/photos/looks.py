"""What differs between two pictures without being a change in the scene.

`NUISANCES` need no word. `CONDITIONS` are strong enough that a person would mention them.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from medic_jax.datasets.photos.textures import (
    LUMA,
    SIZE,
    blur,
    clouds,
    color,
    direction,
    half_plane,
    log_uniform,
    mix,
    noise,
)

Look = Callable[[Generator, np.ndarray], np.ndarray]

_Y, _X = np.indices((SIZE, SIZE), np.float32)


def _grey(picture: np.ndarray) -> np.ndarray:
    return (picture @ LUMA)[..., None]


def _greenery(picture: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(blur(picture, 1.5))
    return ((green - np.maximum(0.9 * red, blue)) * 14).clip(0, 1)


def _sky(picture: np.ndarray) -> np.ndarray:
    """A soft mask of what is bright, smooth, blue or grey, and high in the picture."""
    red, green, blue = cv2.split(picture)
    rough = blur(abs(blue - blur(blue, 2)), 3)
    likely = (
        (6 * blue - 3).clip(0, 1)
        * (1.5 - 70 * rough).clip(0, 1)
        * (blue > red - 0.03)
        * (blue > green - 0.03)
    )
    return blur(likely * (3 - 4.5 * _Y / SIZE).clip(0, 1), 1.5)


def exposure(rng: Generator, picture: np.ndarray) -> np.ndarray:
    gain = np.exp(rng.uniform(-0.18, 0.18) + rng.normal(0, 0.045, 3)).astype(np.float32)
    picture = _grey(picture) + (picture - _grey(picture)) * rng.uniform(0.75, 1.25)
    return (picture.clip(0) * gain[None, None]) ** log_uniform(rng, 0.85, 1.18)


def _uneven_light(rng: Generator, picture: np.ndarray) -> np.ndarray:
    light = np.exp(rng.uniform(0.05, 0.25) * noise(rng, log_uniform(rng, 40, 200)))
    return picture * light[..., None] ** (1 + rng.normal(0, 0.15, (1, 1, 3)))


def _shadows(rng: Generator, picture: np.ndarray) -> np.ndarray:
    match rng.integers(4):
        case 0:  # Of a wall.
            inside = np.minimum(half_plane(rng), half_plane(rng) + 40) > 0
        case 1:  # Of a pole.
            inside = abs(half_plane(rng)) < log_uniform(rng, 1.5, 18)
        case 2:  # Of leaves.
            inside = clouds(rng, log_uniform(rng, 15, 120)) + noise(rng, 150) > 0.6
        case _:  # Of bushes and other small things.
            inside = noise(rng, log_uniform(rng, 12, 35)) + 0.25 * noise(rng, 4) > 1.7
    shade = blur(inside.astype(np.float32), log_uniform(rng, 0.6, 7)) * rng.uniform(0.2, 0.7)
    return picture * (1 - shade[..., None] * np.array([[[1, 0.97, rng.uniform(0.8, 1)]]])) * 1.08


def _relief(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """Light from another side, which brightens some surfaces and edges and darkens others."""
    grey = blur(picture @ LUMA, 1.5)
    edges = np.roll(grey, rng.integers(-4, 5, 2), (0, 1)) - grey
    surfaces = np.sin(blur(picture, 1) @ rng.normal(0, 5, 3).astype(np.float32) + rng.uniform(0, 7))
    return (
        picture * np.exp(rng.uniform(0, 0.9) * edges + rng.uniform(0, 0.25) * surfaces)[..., None]
    )


def _glare(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """Reflections, and patches of wet ground."""
    patches = (clouds(rng, log_uniform(rng, 25, 100)) - 0.7).clip(0, 1)
    return mix(picture, float(rng.random() < 0.6), patches * rng.uniform(0.1, 0.35))


def _specks(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """Litter, fallen leaves, stains, insects and snowflakes."""
    for shade in (0.08, 0.95):
        specks = np.zeros((SIZE, SIZE), np.uint8)
        for centre in rng.integers(SIZE, size=(rng.choice([0, 1, 1, 2, 4, 20]), 2)).tolist():
            axes = round(log_uniform(rng, 0.6, 4.5)), round(log_uniform(rng, 0.5, 2.4))
            cv2.ellipse(specks, centre, axes, rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
        share = blur(specks / np.float32(255), 0.6) * rng.uniform(0.4, 1)
        picture = mix(picture, shade + rng.normal(0, 0.04, 3), share)
    return picture


def _lamps(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """A bright or outstanding spot lights up, as a lamp or a glint does."""
    grey = blur(picture @ LUMA, 1.2)
    outstanding = grey - blur(grey, 7)
    y, x = np.unravel_index((outstanding * (1 + 0.4 * noise(rng, 60))).argmax(), grey.shape)
    is_near = np.hypot(_X - x, _Y - y) < rng.uniform(5, 22)
    lit = (is_near & (outstanding + 0.04 * noise(rng, 8) > 0.35 * outstanding[y, x])).astype("f4")
    glow = blur(lit, rng.uniform(0.6, 1.6)) * 1.3 + blur(lit, rng.uniform(3, 9)) * rng.uniform(
        0, 1.2
    )
    return picture + glow[..., None] * np.array(
        [[[1, rng.uniform(0.55, 1), rng.uniform(0.25, 0.6)]]]
    )


def _season(rng: Generator, picture: np.ndarray) -> np.ndarray:
    autumn = _grey(picture) * rng.uniform((1.1, 0.8, 0.5), (1.6, 1.1, 0.9))[None, None]
    autumn = autumn * (1 + 0.15 * clouds(rng, 8))[..., None]
    return mix(picture, autumn, _greenery(picture) * rng.uniform(0.5, 1))


def _foliage(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """Leaves and ripples that have swayed."""
    sway = blur(_greenery(picture), 2) * rng.uniform(1, 4) + rng.uniform(0, 0.7)
    x, y = (axis + sway * noise(rng, 7) for axis in (_X, _Y))
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def _weather(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """Other clouds."""
    cover = (clouds(rng, 60) + rng.normal()).clip(0, 1)
    sky = mix(np.full_like(picture, (0.45, 0.6, 0.9)), rng.uniform(0.6, 1), cover)
    return mix(picture, sky, _sky(picture) * rng.uniform(0.4, 1))


def rain(rng: Generator, picture: np.ndarray) -> np.ndarray:
    streaks, length = np.zeros((SIZE, SIZE), np.uint8), log_uniform(rng, 4, 35)
    fall = direction(rng.normal(np.pi / 2, 0.25)) * length
    for start in rng.uniform(-10, SIZE, (round(log_uniform(rng, 12, 300)), 2)):
        top, end = np.array([start, start + fall * rng.uniform(0.4, 1.5)], int).tolist()
        thickness = 1 + (length > 10 and rng.random() < 0.25)
        cv2.line(streaks, top, end, int(rng.integers(70, 256)), thickness, cv2.LINE_AA)
    return mix(picture, 0.9, blur(streaks / np.float32(255), 0.5) * rng.uniform(0.25, 1))


def _defocus(rng: Generator, picture: np.ndarray) -> np.ndarray:
    return blur(picture, rng.uniform(0.4, 0.8))


def _grain(rng: Generator, picture: np.ndarray) -> np.ndarray:
    return picture + log_uniform(rng, 0.004, 0.045) * rng.standard_normal(picture.shape, np.float32)


# Each with the chance that it affects a picture, when the two were taken at different times.
NUISANCES: tuple[tuple[Look, float], ...] = (
    (_foliage, 0.25),
    (_season, 0.15),
    (_weather, 0.2),
    (_relief, 0.25),
    (_shadows, 0.3),
    (_specks, 0.4),
    (_lamps, 0.12),
    (_glare, 0.15),
    (_uneven_light, 0.4),
)
# These come from the camera, so they also affect two pictures of the same moment.
CAMERA: tuple[tuple[Look, float], ...] = ((exposure, 0.6), (_defocus, 0.2), (_grain, 0.45))


def _dark(rng: Generator, picture: np.ndarray) -> np.ndarray:
    gain = rng.uniform(0.2, 0.58) if picture.std() > 0.03 else rng.uniform(0, 0.5)
    return picture ** rng.uniform(1, 1.4) * gain


def _night(rng: Generator, picture: np.ndarray) -> np.ndarray:
    sky, grey = _sky(picture), picture @ LUMA
    pools = (noise(rng, log_uniform(rng, 25, 90)) + rng.uniform(-0.2, 1)).clip(0, 1.5)
    lamp = np.array([1, 0.72, 0.35]) if rng.random() < 0.6 else color(rng) + 0.2
    moon = rng.uniform(0.04, 0.25) * np.array([0.7, 0.8, 1.2])
    light = moon[None, None] + (pools * (1 - sky))[..., None] * lamp[None, None] * rng.uniform(
        0.3, 1.1
    )
    if rng.random() < 0.4:  # Floodlights of several colours.
        light *= np.exp(0.6 * np.dstack([noise(rng, 30) for _ in range(3)]))
    lit = mix(
        _relief(rng, _relief(rng, picture)) ** rng.uniform(1, 1.6) * light,
        moon * rng.uniform(0, 0.9),
        sky,
    )
    details = abs(grey - blur(grey, 3)) * noise(rng, 12)
    lights = (details > np.quantile(details[::3, ::3], rng.uniform(0.96, 0.999))).astype(np.float32)
    glow = blur(lights, 0.7) + rng.uniform(0.5, 2) * blur(lights, 4)
    return lit + glow[..., None] * (lamp[None, None] + 0.2)


def _snow(rng: Generator, picture: np.ndarray) -> np.ndarray:
    grey = blur(picture @ LUMA, 1)
    ledges = (np.roll(grey, 2, 0) - grey) * 9
    ground = (_Y / SIZE - rng.uniform(0.5, 0.8)) * 9 - 25 * blur(abs(grey - blur(grey, 3)), 3) + 1
    cover = np.maximum.reduce([ground, _greenery(picture) * (1 + noise(rng, 2)), ledges - 0.2])
    white = (0.8 + 0.15 * grey + 0.03 * clouds(rng, 20))[..., None] * np.array([[[0.96, 0.98, 1]]])
    faded = _grey(picture) + (picture - _grey(picture)) * rng.uniform(0.3, 0.8)
    return mix(faded, white, cover.clip(0, 1) * (1 - _sky(picture)))


def _haze(rng: Generator, picture: np.ndarray) -> np.ndarray:
    density = rng.uniform(0.45, 0.7) + 0.3 * (0.5 - _Y / SIZE) + 0.07 * noise(rng, 90)
    return mix(picture, rng.uniform(0.65, 0.9) + rng.normal(0, 0.02, 3), density.clip(0, 0.92))


def _recolored(rng: Generator, picture: np.ndarray) -> np.ndarray:
    if rng.random() < 0.4 and abs(picture - _grey(picture)).mean() > 0.05:
        hsv = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + rng.uniform(50, 310)) % 360
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    cast = np.cos(rng.uniform(0, 7) + np.array([0, 2.1, 4.2])) * rng.uniform(0.25, 0.55)
    where = np.maximum(
        np.maximum(_sky(picture), (1.4 - 2 * _Y / SIZE).clip(0, 1)), rng.choice([0.2, 1])
    )
    return mix(picture, picture * np.exp(cast - 0.1)[None, None], where)


def _black_and_white(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """A print, which may have yellowed, or an infrared camera's view with its own lamp."""
    grey = picture @ LUMA
    if rng.random() < 0.4:
        grey = picture @ rng.dirichlet([3, 1, 1]).astype(np.float32) + 0.25 * _greenery(picture)
        lamp = 1.25 - rng.uniform(0, 1.3) * ((_X / SIZE - 0.5) ** 2 + (_Y / SIZE - 0.6) ** 2)
        grey = grey.clip(0) ** rng.uniform(0.55, 1.1) * lamp
    elif rng.random() < 0.4:
        grey = grey * rng.uniform(0.6, 1) + rng.uniform(0, 0.12)
    sepia = rng.choice([0, rng.uniform(0, 0.22)]) * np.array([[[rng.uniform(0.1, 0.7), 0, -1]]])
    return grey[..., None] * (1 + sepia)


def _blurred(rng: Generator, picture: np.ndarray) -> np.ndarray:
    return blur(picture, log_uniform(rng, 1.1, 5))


def _style(rng: Generator, picture: np.ndarray) -> np.ndarray:
    """An ink drawing, a pencil sketch or a cartoon, which follows the picture only loosely."""
    x, y = (axis + rng.uniform(0, 2) * noise(rng, 25) for axis in (_X, _Y))
    picture = cv2.remap(picture, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    grey = blur(picture @ LUMA, 0.6)
    lines = (1 + (grey / (blur(grey, 2) + 0.01) - 0.98) * rng.uniform(5, 18)).clip(0, 1)
    match rng.integers(3):
        case 0:
            hatching = 0.1 * np.sin(2 * half_plane(rng))
            fill = ((grey + hatching - np.quantile(grey, 0.25)) * 8 + 0.5).clip(0, 1)[..., None]
        case 1:
            fill = 0.8 + 0.2 * grey[..., None]
        case _:
            smooth = cv2.medianBlur((picture.clip(0, 1) * 255).astype(np.uint8), 7) / 255
            fill = np.round(smooth**0.7 * 4) / 4
    return fill * lines[..., None] * np.ones((1, 1, 3))


# By the names of `taxonomy.LOOKS`.
CONDITIONS: dict[str, Look] = {
    "darker": _dark,
    "night": _night,
    "snow": _snow,
    "haze": _haze,
    "black_and_white": _black_and_white,
    "blurred": _blurred,
    "style": _style,
    "recolored": _recolored,
}
