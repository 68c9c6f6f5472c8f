"""Renders a scene to pixels, and measures how much of each object is visible.

Most of an image is smooth floor, which gets one cheap ray a pixel. The pixels on or beside an
object are then traced in full, with several rays each, in chunks of a fixed size.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.datasets.synthetic import geometry, shading
from medic_jax.datasets.synthetic.geometry import FAR, NO_OBJECT, Solids
from medic_jax.datasets.synthetic.scene import MAX_OBJECTS, Scene
from medic_jax.datasets.synthetic.vectors import Vec
from medic_jax.datasets.synthetic.views import ASPECT, FOCAL_LENGTH, Camera, View

_CHUNK = 512
# Offsets from a pixel's centre. The grid is rotated, which gives upright edges four grey levels.
_SUBPIXELS = np.array([(-3, -1), (-1, 3), (1, -3), (3, 1)], np.float32) / 8
_PROBES = 12  # `visibility` aims a square of rays this wide at each object.


def render(scene: Scene, view: View, size: tuple[int, int]) -> np.ndarray:
    """Renders an sRGB image, uint8 [height, width, 3], with a 3:2 field of view at any `size`."""
    inputs = jax.device_put(
        (
            geometry.pack(scene),
            view.camera.frame.astype(np.float32),
            np.asarray(view.lamps, np.float32),
        )
    )
    floor, covered = _draw_floor(*inputs, size=size)
    pixels = np.flatnonzero(_dilate(np.asarray(covered))).astype(np.int32)
    chunks = np.pad(pixels, (0, -len(pixels) % _CHUNK), mode="edge").reshape(-1, _CHUNK)
    patches = [_draw_pixels(*inputs, chunk, size=size) for chunk in chunks]
    samples = np.array(patches).reshape(len(chunks), 3, len(_SUBPIXELS), _CHUNK)
    linear = np.array(floor)
    # Clipping each ray keeps a glint from spreading over the whole of a large pixel.
    linear[:, chunks] = np.minimum(samples, 1).mean(axis=2).swapaxes(0, 1)
    return np.stack(list(_srgb(linear)), axis=-1).reshape(*size, 3)


def visibility(scene: Scene, camera: Camera) -> np.ndarray:
    """Returns the share of each object's silhouette that is in frame and not occluded."""
    return np.asarray(_probe(geometry.pack(scene), camera.frame.astype(np.float32)))[: len(scene)]


@functools.partial(jax.jit, static_argnames="size")
def _draw_floor(
    solids: Solids, frame: jax.Array, lamps: jax.Array, size: tuple[int, int]
) -> tuple[list[jax.Array], jax.Array]:
    """Returns the channels of the shadowed floor, and a mask of the pixels that objects cover."""
    rows, columns = jnp.indices(size, jnp.float32).reshape(2, -1)
    rays = _pixel_rays(frame, rows, columns, size)
    _, slot = geometry.trace(solids, *rays)
    color = shading.floor_radiance(solids, lamps, *rays)
    return jax.tree.leaves(color), slot.reshape(size) != NO_OBJECT


@functools.partial(jax.jit, static_argnames="size")
def _draw_pixels(
    solids: Solids, frame: jax.Array, lamps: jax.Array, pixels: jax.Array, size: tuple[int, int]
) -> list[jax.Array]:
    """Traces the flat indices `pixels` in full. Returns channels of shape [subpixels * pixels]."""
    rows, columns = (
        (index[None, :] + offsets[:, None]).ravel()
        for index, offsets in zip(jnp.divmod(pixels, size[1]), _SUBPIXELS.T, strict=True)
    )
    return jax.tree.leaves(
        shading.radiance(solids, lamps, *_pixel_rays(frame, rows, columns, size))
    )


@jax.jit
def _probe(solids: Solids, frame: jax.Array) -> jax.Array:
    eye, right, up, forward = (Vec(*row) for row in frame)
    target = jnp.repeat(jnp.arange(MAX_OBJECTS), _PROBES**2)
    reach = np.linspace(-1.5, 1.5, _PROBES, dtype=np.float32)  # In half-widths.
    across, above = (np.tile(grid.ravel(), MAX_OBJECTS) for grid in np.meshgrid(reach, reach))
    solid = solids.per_ray(target)
    direction = (solid.centre + (right * across + up * above) * solid.half_width - eye).unit()

    def outline(slot: jax.Array, inside: jax.Array) -> jax.Array:
        hit = geometry.intersect(solids.at(slot), eye, direction) < FAR
        return inside | (hit & (target == slot))

    silhouette = jax.lax.fori_loop(0, solids.filled, outline, jnp.zeros(target.shape, bool))
    edge = direction.dot(forward) / FOCAL_LENGTH
    framed = (abs(direction.dot(right)) < edge) & (abs(direction.dot(up)) < edge / ASPECT)
    shown = framed & (geometry.trace(solids, eye, direction)[1] == target)
    seen, whole = (mask.reshape(MAX_OBJECTS, -1).sum(axis=1) for mask in (shown, silhouette))
    return seen / jnp.maximum(whole, 1)


def _pixel_rays(
    frame: jax.Array, rows: jax.Array, columns: jax.Array, size: tuple[int, int]
) -> tuple[Vec, Vec]:
    eye, right, up, forward = (Vec(*row) for row in frame)
    across = (2 * columns + 1) / size[1] - 1
    above = (1 - (2 * rows + 1) / size[0]) / ASPECT
    return eye, (forward * FOCAL_LENGTH + right * across + up * above).unit()


def _srgb(linear: np.ndarray) -> np.ndarray:
    curve = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * np.minimum(curve, 1) + 0.5).astype(np.uint8)


def _dilate(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
