"""The objects of a scene. Lengths are in CLEVR's units, with z up and the floor at z = 0."""

import dataclasses
import math
import random

import numpy as np

SHAPES = ("cube", "sphere", "cylinder")
MATERIALS = ("rubber", "metal")
HALF_WIDTHS = {"small": 0.35, "large": 0.7}
COLORS = {  # Linear reflectance, out of 255.
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
MAX_OBJECTS = 10

_EXTENT = 3.0  # Centres lie within this of the origin along x and y.
_GAP = 0.15
_PLACEMENT_TRIES = 50


@dataclasses.dataclass(frozen=True)
class Object:
    """A solid resting on the floor at (`x`, `y`), turned by `angle` radians about the vertical."""

    size: str
    color: str
    material: str
    shape: str
    x: float = 0.0
    y: float = 0.0
    angle: float = 0.0

    @property
    def half_width(self) -> float:
        """Half of the width, which is also the height of the centre."""
        return HALF_WIDTHS[self.size]

    @property
    def footprint(self) -> float:
        """The radius of the circle of floor that the object may cover."""
        return self.half_width * (math.sqrt(2) if self.shape == "cube" else 1)

    def outline(self) -> np.ndarray:
        """Returns surface points [N, 3] whose convex hull approximates the solid."""
        turns = (
            self.angle + np.pi / 4 + np.linspace(0, 2 * np.pi, 5 if self.shape == "cube" else 33)
        )
        heights = np.linspace(-1, 1, 33)
        radii = np.sqrt(1 - heights**2) if self.shape == "sphere" else np.ones_like(heights)
        x, y = (self.footprint * np.outer(radii, wave(turns)).ravel() for wave in (np.cos, np.sin))
        z = np.repeat(self.half_width * (1 + heights), len(turns))
        return np.stack([self.x + x, self.y + y, z], -1)


Scene = tuple[Object, ...]


def sample_object(rng: random.Random) -> Object:
    """Samples an object with uniformly drawn attributes and no position yet."""
    return Object(
        size=rng.choice(list(HALF_WIDTHS)),
        color=rng.choice(list(COLORS)),
        material=rng.choice(MATERIALS),
        shape=rng.choice(SHAPES),
        angle=rng.uniform(0, math.pi / 2),
    )


def place(rng: random.Random, item: Object, others: Scene) -> Object | None:
    """Moves `item` to a random spot clear of `others`; None if the floor is too crowded."""
    reach = item.footprint + _GAP
    for _ in range(_PLACEMENT_TRIES):
        x, y = rng.uniform(-_EXTENT, _EXTENT), rng.uniform(-_EXTENT, _EXTENT)
        if all(math.hypot(x - other.x, y - other.y) > reach + other.footprint for other in others):
            return dataclasses.replace(item, x=x, y=y)
    return None


def sample_scene(rng: random.Random, count: int) -> Scene:
    """Samples `count` objects, none touching another."""
    scene: Scene = ()
    while len(scene) < count:
        item = place(rng, sample_object(rng), scene)
        scene = (*scene, item) if item else ()
    return scene
