"""Batches of 3-vectors, held as one array per component.

A trailing axis of length 3 would keep XLA from vectorising over rays on a CPU.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Vec:
    """Points, directions or RGB colours. A component is an array or a number; all broadcast."""

    x: Any
    y: Any
    z: Any

    def __add__(self, other: Any) -> "Vec":
        return _componentwise(jnp.add, self, other)

    def __sub__(self, other: Any) -> "Vec":
        return _componentwise(jnp.subtract, self, other)

    def __mul__(self, other: Any) -> "Vec":
        return _componentwise(jnp.multiply, self, other)

    def dot(self, other: "Vec") -> jax.Array:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self) -> "Vec":
        return self * jax.lax.rsqrt(self.dot(self) + 1e-12)

    def reflect(self, normal: "Vec") -> "Vec":
        """Reflects this direction in a surface with the unit `normal`."""
        return self - normal * (2 * self.dot(normal))

    def turn(self, cos: jax.Array, sin: jax.Array) -> "Vec":
        """Rotates this vector anticlockwise about the z axis."""
        return Vec(self.x * cos - self.y * sin, self.x * sin + self.y * cos, self.z)


def where(condition: jax.Array, chosen: Any, otherwise: Any) -> Vec:
    """`jnp.where` for vectors."""
    return _componentwise(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def _componentwise(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Vec:
    a, b = (v if isinstance(v, Vec) else Vec(v, v, v) for v in (first, second))
    return Vec(function(a.x, b.x), function(a.y, b.y), function(a.z, b.z))
