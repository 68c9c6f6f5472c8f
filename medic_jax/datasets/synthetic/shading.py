"""The light that comes back along a ray, in linear RGB.

The studio has a sun and three spot lamps. Soft shadows and the light that bounces off the floor
are closed-form estimates, so there is no sampling noise. Metal mirrors the scene once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from medic_jax.datasets.synthetic import geometry
from medic_jax.datasets.synthetic.geometry import FAR, NO_OBJECT, Solid, Solids
from medic_jax.datasets.synthetic.vectors import Vec, where


class _Lamp(NamedTuple):
    power: Vec
    axis: Vec  # The beam's unit direction.
    cone: tuple[float, float]  # Cosines off the axis at which the beam starts and is full.
    softness: float  # Half the angle that a penumbra spans, in radians.


class _Light(NamedTuple):
    """What one source sends to each of a batch of points."""

    towards: Vec
    color: Vec
    softness: float


# Key, fill and back, in the order of `views.LAMP_POSITIONS`.
_LAMPS = (
    _Lamp(Vec(6.0, 5.4, 4.3), Vec(-0.78, 0.35, -0.52), (0.0, 1.0), 0.06),
    _Lamp(Vec(1.3, 1.4, 1.9), Vec(0.68, 0.59, -0.44), (0.0, 1.0), 0.08),
    _Lamp(Vec(2.0, 2.0, 2.0), Vec(0.18, -0.41, -0.9), (0.7, 0.9), 0.09),
)
_SUN = _Light(Vec(0.40, -0.23, 0.887), Vec(0.15, 0.15, 0.15), 0.45)

# Light is measured by how bright it makes the floor, whose reflectance is thus 1.
_RUBBER_REFLECTANCE = 1.0
_FLOOR_GLOW = Vec(0.21, 0.205, 0.195)
_BACKDROP = 0.135
_BACKDROP_BEARING = Vec(-0.755, 0.656, 0.0)
_UP = Vec(0.0, 0.0, 1.0)


def floor_radiance(solids: Solids, lamps: jax.Array, origin: Vec, direction: Vec) -> Vec:
    """`radiance` for rays known to miss every object, at a fraction of its cost."""
    distance = geometry.floor_distance(origin, direction)
    lit = _irradiance(solids, lamps, origin + direction * distance, _UP, NO_OBJECT)
    return where(distance < FAR, lit, _sky(direction))


def radiance(solids: Solids, lamps: jax.Array, origin: Vec, direction: Vec) -> Vec:
    """The colour seen along unit rays, with the lamps at the positions `lamps` [3, 3]."""
    distance, slot = geometry.trace(solids, origin, direction)
    point = origin + direction * distance
    solid = solids.at(slot)
    normal = geometry.normal(solid, point)
    metal = (slot != NO_OBJECT) & (solid.metal > 0)
    mirrored = direction.reflect(normal)
    gloss = where(slot != NO_OBJECT, _gloss(solid, lamps, point, normal, direction), 0.0)

    # A ray ends on the surface that it met, or on the one that it sees in the metal. Only that
    # end is lit, so shadows are worked out once.
    onward, next_slot = geometry.trace(solids, point, mirrored, skip=slot)
    seen = _matte(
        solids,
        lamps,
        point=where(metal, point + mirrored * onward, point),
        slot=jnp.where(metal, next_slot, slot),
    )
    escaped = jnp.where(metal, onward, distance) >= FAR
    seen = where(escaped, _sky(where(metal, mirrored, direction)), seen)
    return where(metal, seen * solid.color, seen) + gloss


def _matte(solids: Solids, lamps: jax.Array, point: Vec, slot: jax.Array) -> Vec:
    """The colour of the floor or an object at `point`. Metal seen in metal counts as matte."""
    solid, on_floor = solids.at(slot), slot == NO_OBJECT
    normal = where(on_floor, _UP, geometry.normal(solid, point))
    bounce = _FLOOR_GLOW * (0.5 * (1 - normal.z))
    reflectance = solid.color * jnp.where(solid.metal > 0, 0.5, _RUBBER_REFLECTANCE)
    light = _irradiance(solids, lamps, point, normal, slot) + bounce
    return light * where(on_floor, 1.0, reflectance)


def _lights(lamps: jax.Array, point: Vec) -> list[_Light]:
    lights = [_SUN]
    for lamp, position in zip(_LAMPS, lamps, strict=True):
        offset = Vec(*position) - point
        nearness = jax.lax.rsqrt(offset.dot(offset))
        towards = offset * nearness
        beam = _smoothstep(*lamp.cone, -towards.dot(lamp.axis))
        lights.append(_Light(towards, lamp.power * (beam * nearness**2), lamp.softness))
    return lights


def _irradiance(
    solids: Solids, lamps: jax.Array, point: Vec, normal: Vec, skip: jax.Array | int
) -> Vec:
    """The direct light on a surface, shadowed by every solid but the one in slot `skip`."""
    lights = _lights(lamps, point)

    def shade(slot: jax.Array, shares: list[jax.Array]) -> list[jax.Array]:
        solid = solids.at(slot)
        return [
            share * jnp.where(slot == skip, 1, _unblocked(solid, point, light))
            for share, light in zip(shares, lights, strict=True)
        ]

    facing = [jnp.maximum(normal.dot(light.towards), 0) for light in lights]
    facing = [jnp.broadcast_to(share, point.x.shape) for share in facing]
    shares = jax.lax.fori_loop(0, solids.filled, shade, facing)
    parts = (light.color * share for light, share in zip(lights, shares, strict=True))
    return sum(parts, Vec(0.0, 0.0, 0.0))


def _unblocked(solid: Solid, point: Vec, light: _Light) -> jax.Array:
    """The share of a light that gets past `solid`, from the angle by which the ray clears it."""
    offset = point - solid.centre
    along = jnp.maximum(-offset.dot(light.towards), 1e-3)
    gap = geometry.clearance(solid, offset + light.towards * along)
    return _smoothstep(-1.0, 1.0, gap / (light.softness * along))


def _gloss(solid: Solid, lamps: jax.Array, point: Vec, normal: Vec, direction: Vec) -> Vec:
    """The lamps' highlights: a glint in a halo on metal, a faint sheen on rubber."""
    mirrored = direction.reflect(normal)
    on_metal = on_rubber = Vec(0.0, 0.0, 0.0)
    for light in _lights(lamps, point)[1:]:
        miss = 1 - mirrored.dot(light.towards)
        on_metal += light.color * (90 * _lobe(miss, 0.006) + 4 * _lobe(miss, 0.08))
        on_rubber += light.color * (0.2 * _lobe(miss, 0.25))
    return where(solid.metal > 0, on_metal * (solid.color + 0.05), on_rubber)


def _lobe(miss: jax.Array, width: float) -> jax.Array:
    """A peak of height 1 with long tails; `miss` is one less the cosine of the angle off it."""
    return (width / (width + miss)) ** 3


def _sky(direction: Vec) -> jax.Array:
    """The brightness above the horizon: a grey backdrop behind the scene, and dark elsewhere."""
    top = 0.1 + 0.6 * _smoothstep(0.0, 0.9, direction.dot(_BACKDROP_BEARING))
    return 0.008 + _BACKDROP * _smoothstep(1.0, 0.3, direction.z / top)


def _smoothstep(start: float, end: float, value: jax.Array) -> jax.Array:
    ramp = jnp.clip((value - start) / (end - start), 0, 1)
    return ramp * ramp * (3 - 2 * ramp)
