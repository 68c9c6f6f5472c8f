"""Ray intersection with cubes, spheres, cylinders and the floor.

Axes: S object slots, R rays. Loops run over the filled slots only and branch on the shape, so
the cost depends on the objects present, while one compilation serves every scene.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.datasets.synthetic.scene import COLORS, MAX_OBJECTS, SHAPES, Scene
from medic_jax.datasets.synthetic.vectors import Vec, where

NO_OBJECT = -1
FAR = 1e3

_BEVELS = {"cube": 0.14, "sphere": 1.0, "cylinder": 0.07}  # Edge radius over half-width.
_CUBE_CORNER = 1.6  # A ball of this many half-widths rounds off the corners of a cube.


class Solid(NamedTuple):
    """One object, or one for each ray. `shape` indexes `SHAPES`, and `metal` is 0 or 1."""

    x: jax.Array
    y: jax.Array
    half_width: jax.Array
    bevel: jax.Array
    cos: jax.Array
    sin: jax.Array
    shape: jax.Array
    metal: jax.Array
    red: jax.Array
    green: jax.Array
    blue: jax.Array

    @property
    def centre(self) -> Vec:
        return Vec(self.x, self.y, self.half_width)

    @property
    def color(self) -> Vec:
        return Vec(self.red, self.green, self.blue)

    def local(self, vector: Vec) -> Vec:
        """Rotates `vector` into the solid's own axes."""
        return vector.turn(self.cos, -self.sin)


class Solids(NamedTuple):
    """A scene as arrays: a row for each field of `Solid`, of which `filled` slots are in use."""

    table: jax.Array | np.ndarray  # [fields, S]
    filled: jax.Array | np.int32

    def at(self, slot: jax.Array) -> Solid:
        return Solid(*jax.lax.dynamic_index_in_dim(self.table, slot, axis=1, keepdims=False))

    def per_ray(self, slots: jax.Array) -> Solid:
        """Gathers the solid in each of `slots` [R]; all zeros for `NO_OBJECT`."""
        # XLA would fuse a gather into every use of it, none of which would then vectorise.
        one_hot = jax.nn.one_hot(slots, MAX_OBJECTS, axis=0)
        return Solid(*jnp.matmul(self.table, one_hot, precision="highest"))


def pack(scene: Scene) -> Solids:
    """Packs `scene` into the fixed-shape arrays that the jitted functions take."""
    table = np.ones((len(Solid._fields), MAX_OBJECTS), np.float32)
    for slot, item in enumerate(scene):
        table[:, slot] = (
            item.x,
            item.y,
            item.half_width,
            item.half_width * _BEVELS[item.shape],
            math.cos(item.angle),
            math.sin(item.angle),
            SHAPES.index(item.shape),
            item.material == "metal",
            *(channel / 255 for channel in COLORS[item.color]),
        )
    return Solids(table, np.int32(len(scene)))


def intersect(solid: Solid, origin: Vec, direction: Vec) -> jax.Array:
    """Returns the distance [R] along each unit ray to one solid, or `FAR` if it misses."""
    hits = (_hit_cube, _hit_sphere, _hit_cylinder)
    return jax.lax.switch(solid.shape.astype(int), hits, solid, origin, direction)


def trace(
    solids: Solids, origin: Vec, direction: Vec, skip: jax.Array | int = NO_OBJECT
) -> tuple[jax.Array, jax.Array]:
    """Returns the distance [R] to the first hit, and its slot [R] (`NO_OBJECT`: floor or sky).

    The solids are convex, so a ray that leaves one passes its slot as `skip`.
    """

    def nearer(slot: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        distance = intersect(solids.at(slot), origin, direction)
        wins = (distance < best[0]) & (slot != skip)
        return jnp.where(wins, distance, best[0]), jnp.where(wins, slot, best[1])

    floor = floor_distance(origin, direction)
    return jax.lax.fori_loop(0, solids.filled, nearer, (floor, jnp.full(floor.shape, NO_OBJECT)))


def floor_distance(origin: Vec, direction: Vec) -> jax.Array:
    """Returns the distance [R] along each unit ray to the floor, or `FAR` if it misses."""
    return jnp.where(direction.z < 0, jnp.minimum(-origin.z / direction.z, FAR), FAR)


def normal(solid: Solid, point: Vec) -> Vec:
    """Returns the unit normal at a `point` of the surface, which curves over bevelled edges.

    Each solid is a core dilated by its bevel (a sphere's core is a point), and the normal points
    away from the nearest point of that core.
    """
    p = solid.local(point - solid.centre)
    core = solid.half_width - solid.bevel
    x, y, z = (v - jnp.clip(v, -core, core) for v in (p.x, p.y, p.z))
    outside = jnp.maximum(1 - core * jax.lax.rsqrt(p.x**2 + p.y**2 + 1e-12), 0)
    away = where(_is_cube(solid), Vec(x, y, z), Vec(p.x * outside, p.y * outside, z))
    return away.turn(solid.cos, solid.sin).unit()


def clearance(solid: Solid, offset: Vec) -> jax.Array:
    """Approximates the signed distance to the surface from the point `offset` off the centre."""
    p = solid.local(offset)
    height = jnp.where(solid.shape == SHAPES.index("sphere"), p.z**2, 0)
    squared = jnp.where(_is_cube(solid), jnp.maximum(p.x**2, p.y**2), p.x**2 + p.y**2 + height)
    return jnp.sqrt(jnp.maximum(squared, p.z**2)) - solid.half_width


def _is_cube(solid: Solid) -> jax.Array:
    return solid.shape == SHAPES.index("cube")


# A solid is an intersection of slabs, tubes and balls. A ray is inside each for one span.
_Span = tuple[jax.Array, jax.Array]


def _hit_cube(solid: Solid, origin: Vec, direction: Vec) -> jax.Array:
    o, d, half = solid.local(origin - solid.centre), solid.local(direction), solid.half_width
    slabs = _slab(o.x, d.x, half), _slab(o.y, d.y, half), _slab(o.z, d.z, half)
    return _entry_distance(_ball(o, d, _CUBE_CORNER * half), *slabs)


def _hit_sphere(solid: Solid, origin: Vec, direction: Vec) -> jax.Array:
    return _entry_distance(_ball(origin - solid.centre, direction, solid.half_width))


def _hit_cylinder(solid: Solid, origin: Vec, direction: Vec) -> jax.Array:
    o, d, half = origin - solid.centre, direction, solid.half_width
    tube = _ball(Vec(o.x, o.y, 0.0), Vec(d.x, d.y, 0.0), half)
    return _entry_distance(tube, _slab(o.z, d.z, half))


def _slab(origin: jax.Array, direction: jax.Array, half_width: jax.Array) -> _Span:
    inverse = 1 / jnp.where(direction == 0, 1e-9, direction)
    middle, half = -origin * inverse, half_width * jnp.abs(inverse)
    return middle - half, middle + half


def _ball(origin: Vec, direction: Vec, radius: jax.Array) -> _Span:
    inverse = 1 / (direction.dot(direction) + 1e-12)
    middle = -origin.dot(direction) * inverse
    nearest = origin + direction * middle
    half = jnp.sqrt(jnp.maximum(radius**2 - nearest.dot(nearest), 0) * inverse)
    return middle - half, middle + half


def _entry_distance(first: _Span, *others: _Span) -> jax.Array:
    enter, leave = first
    for start, end in others:
        enter, leave = jnp.maximum(enter, start), jnp.minimum(leave, end)
    return jnp.where((enter > 0) & (enter < leave), enter, FAR)
