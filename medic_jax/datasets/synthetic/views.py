"""Camera and lamp positions, and how far they move between the images of a scene."""

import dataclasses
import functools
import math
import random

import numpy as np

from medic_jax.datasets.synthetic.scene import Object

MILD = 0.1
CLEVR_CHANGE = 0.25
DRASTIC = 1.0

# The image spans [-1, 1] from left to right and [-1, 1] / ASPECT from bottom to top.
ASPECT = 3 / 2
FOCAL_LENGTH = 35 / 16  # A 35 mm lens on a 32 mm sensor.

Point = tuple[float, float, float]

# CLEVR's key, fill and back lamps.
LAMP_POSITIONS = ((6.45, -2.91, 4.26), (-4.67, -4.01, 3.01), (-1.17, 2.65, 5.82))
_LAMP_JITTER = 1.0

# A pose is (azimuth, elevation, distance). Each scene draws a home pose within `_SPREAD` of
# `_CENTRE`, and each of its images draws a pose within `_JITTER` of home. The rows are the
# values at `_STRENGTHS`, between which they are interpolated.
_STRENGTHS = (0.0, MILD, CLEVR_CHANGE, DRASTIC)
_CENTRE = ((-41, 28.5, 11.4), (-41, 28.5, 11.4), (-41, 28.5, 11.4), (-41, 38, 11.5))
_SPREAD = ((11, 8, 1.4), (11, 8, 1.4), (11, 8, 1.4), (0, 0, 0))
_JITTER = ((0, 0, 0), (6.5, 3.3, 0.85), (10.5, 5.5, 1.5), (180, 18, 3))


@dataclasses.dataclass(frozen=True)
class Camera:
    """An upright camera that looks at the origin. Angles are in degrees."""

    azimuth: float
    elevation: float
    distance: float

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """The camera's position and its right, up and forward unit vectors, as [4, 3]."""
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        x, y = math.cos(azimuth), math.sin(azimuth)
        level, rise = math.cos(elevation), math.sin(elevation)
        back = np.array([x * level, y * level, rise])
        return np.array([self.distance * back, (-y, x, 0), (-x * rise, -y * rise, level), -back])

    def project(self, item: Object) -> tuple[float, float]:
        """Returns the centre of `item` on screen, as (right, up) from the middle."""
        right, up, depth = self.frame[1:] @ ((item.x, item.y, item.half_width) - self.frame[0])
        return FOCAL_LENGTH * right / depth, FOCAL_LENGTH * up / depth

    def box(self, item: Object) -> tuple[float, float, float, float]:
        """Returns the box (left, top, right, bottom) of `item`, as fractions of the image."""
        right, up, depth = self.frame[1:] @ (item.outline() - self.frame[0]).T
        x, y = (1 + FOCAL_LENGTH * right / depth) / 2, (1 - ASPECT * FOCAL_LENGTH * up / depth) / 2
        return tuple(np.clip([x.min(), y.min(), x.max(), y.max()], 0, 1).tolist())

    def on_floor(self, item: Object) -> tuple[float, float]:
        """Returns the floor position of `item` from the origin, as (right, away from camera)."""
        x, y = math.cos(math.radians(self.azimuth)), math.sin(math.radians(self.azimuth))
        return item.y * x - item.x * y, -item.x * x - item.y * y


@dataclasses.dataclass(frozen=True)
class View:
    """A camera and lamps: all that differs between two images of one scene."""

    camera: Camera
    lamps: tuple[Point, ...] = LAMP_POSITIONS


def sample_home(rng: random.Random, viewpoint: float) -> Camera:
    """Samples the camera pose around which the images of one scene are taken."""
    return Camera(*_jitter(rng, _interpolate(viewpoint, _CENTRE), _interpolate(viewpoint, _SPREAD)))


def sample_view(rng: random.Random, home: Camera, viewpoint: float) -> View:
    """Samples a camera near `home`, further off as `viewpoint` grows, and jitters the lamps."""
    pose = (home.azimuth, home.elevation, home.distance)
    camera = Camera(*_jitter(rng, pose, _interpolate(viewpoint, _JITTER)))
    jitter = (_LAMP_JITTER, _LAMP_JITTER, _LAMP_JITTER)
    return View(camera, tuple(_jitter(rng, lamp, jitter) for lamp in LAMP_POSITIONS))


@functools.lru_cache
def _interpolate(viewpoint: float, table: tuple[Point, ...]) -> Point:
    a, b, c = (float(np.interp(viewpoint, _STRENGTHS, column)) for column in np.transpose(table))
    return a, b, c


def _jitter(rng: random.Random, centre: Point, reach: Point) -> Point:
    a, b, c = (mid + rng.uniform(-half, half) for mid, half in zip(centre, reach, strict=True))
    return a, b, c
