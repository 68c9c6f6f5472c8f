"""Shading: the radiance along a ray, in linear RGB.

The scene is lit by a sun and three spot lamps. Soft shadows and light bounced off the floor are
closed-form estimates, so there is no sampling noise. Metal reflects the scene with one bounce.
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
    """The light from one source at each of a batch of points."""

    towards: Vec
    color: Vec
    softness: float


# Key, fill and back, in the order of `views.LAMP_POSITIONS`.
_LAMPS = (
    _Lamp(Vec(7.45, 6.88, 5.9), Vec(-0.638, 0.475, -0.607), (0.27, 1.25), 0.07),
    _Lamp(Vec(0.99, 1.08, 1.37), Vec(0.741, 0.466, -0.484), (0.13, 0.88), 0.09),
    _Lamp(Vec(1.96, 1.94, 1.92), Vec(-0.119, -0.382, -0.916), (0.35, 0.89), 0.1),
)
_SUN = _Light(Vec(0.40, -0.23, 0.887), Vec(0.154, 0.154, 0.154), 0.45)

# Light is measured by how bright it makes the floor, whose reflectance is thus 1.
_RUBBER_REFLECTANCE = 1.02
_RUBBER_SHEEN = 0.002
_MIRRORED_METAL_REFLECTANCE = 0.65
_ROUGH_SHARE = 0.3  # The diffuse share of metal's reflection; the rest is a sharp mirror image.
_SHADOW_DEPTH = 0.95  # Light that bounces off the objects fills in the rest.
_FLOOR_GLOW = Vec(0.23, 0.225, 0.215)
_BACKDROP = 0.135
_BACKDROP_BEARING = Vec(-0.755, 0.656, 0.0)
_UP = Vec(0.0, 0.0, 1.0)


def floor_radiance(solids: Solids, lamps: jax.Array, origin: Vec, direction: Vec) -> Vec:
    """Computes `radiance` much more cheaply, for rays known to miss every object."""
    distance = geometry.floor_distance(origin, direction)
    lit = _irradiance(solids, lamps, origin + direction * distance, _UP, NO_OBJECT)
    return where(distance < FAR, lit, _sky(direction))


def radiance(solids: Solids, lamps: jax.Array, origin: Vec, direction: Vec) -> Vec:
    """Returns the colour seen along unit rays, with the lamps at the positions `lamps` [3, 3]."""
    distance, slot = geometry.trace(solids, origin, direction)
    point = origin + direction * distance
    solid = solids.per_ray(slot)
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
    in_metal = solid.color * (seen * (1 - _ROUGH_SHARE) + _haze(mirrored) * _ROUGH_SHARE)
    return where(metal, in_metal, seen) + gloss


def _matte(solids: Solids, lamps: jax.Array, point: Vec, slot: jax.Array) -> Vec:
    """Returns the diffuse colour at `point`. Metal that is reflected in metal counts as matte."""
    solid, on_floor = solids.per_ray(slot), slot == NO_OBJECT
    normal = where(on_floor, _UP, geometry.normal(solid, point))
    # A surface sees less floor as it tilts up, and more of its own shadow the lower it is.
    bounce = _FLOOR_GLOW * (0.5 * (1 - normal.z) * jnp.minimum(0.75 + 0.3 * point.z, 1))
    reflectance = solid.color * jnp.where(
        solid.metal > 0, _MIRRORED_METAL_REFLECTANCE, _RUBBER_REFLECTANCE
    )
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
    """Returns the direct light on a surface, shadowed by every solid except that in slot `skip`."""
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
    """Returns the share of a light that passes `solid`, from the angle at which it clears it."""
    offset = point - solid.centre
    along = jnp.maximum(-offset.dot(light.towards), 1e-3)
    gap = geometry.clearance(solid, offset + light.towards * along)
    return 1 - _SHADOW_DEPTH * _smoothstep(1.0, -1.0, gap / (light.softness * along))


def _gloss(solid: Solid, lamps: jax.Array, point: Vec, normal: Vec, direction: Vec) -> Vec:
    """Returns the specular highlights: a glint in a halo on metal, a faint sheen on rubber."""
    mirrored = direction.reflect(normal)
    # The flat tops are brushed in circles, which draws each highlight out along a radius.
    radial = point - solid.centre
    grain = Vec(-radial.y, radial.x, 0.0).unit()
    on_top = _smoothstep(0.99, 1.0, normal.z) * (solid.bevel < solid.half_width)
    on_metal = on_rubber = Vec(0.0, 0.0, 0.0)
    for light in _lights(lamps, point)[1:]:
        miss = 1 - mirrored.dot(light.towards)
        streak = on_top * _lobe((mirrored - light.towards).dot(grain) ** 2, 0.15) * _lobe(miss, 0.7)
        glint = 220 * _lobe(miss, 0.004) + 5 * _lobe(miss, 0.08)
        on_metal += light.color * (glint + 3 * streak)
        on_rubber += light.color * (0.3 * _lobe(miss, 0.3))
    return where(solid.metal > 0, on_metal * (solid.color + 0.05), on_rubber + _RUBBER_SHEEN)


def _lobe(miss: jax.Array, width: float) -> jax.Array:
    """Returns a long-tailed peak of height 1. `miss` is 1 - cos(angle from the peak)."""
    return (width / (width + miss)) ** 3


def _sky(direction: Vec) -> jax.Array:
    """Returns the sky's brightness: a grey backdrop behind the scene, and dark elsewhere."""
    top = 0.15 + 0.7 * _smoothstep(-0.2, 0.9, direction.dot(_BACKDROP_BEARING))
    return _BACKDROP * _smoothstep(1.0, 0.3, direction.z / top)


def _haze(direction: Vec) -> Vec:
    """Returns the blurred floor and sky that rough metal reflects."""
    horizon = direction.z - 0.3 * direction.dot(_BACKDROP_BEARING)
    return _FLOOR_GLOW * (0.15 + 0.9 * _smoothstep(0.7, -0.5, horizon))


def _smoothstep(start: float, end: float, value: jax.Array) -> jax.Array:
    ramp = jnp.clip((value - start) / (end - start), 0, 1)
    return ramp * ramp * (3 - 2 * ramp)
