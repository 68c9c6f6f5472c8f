"""The routers' wide 3x3 convolutions as matrix products, which a CPU runs faster."""

import math

import jax
import jax.numpy as jnp

from medic_jax.models import hardware, ops
from medic_jax.models.fast.products import project
from medic_jax.vision.winograd import winograd

# With fewer cells in a batch, or fewer channels, rearranging costs more than it saves.
_WINOGRAD_MIN_CELLS, _MIN_CHANNELS = 1024, 512


def convolve(grid: jax.Array, kernel: jax.Array) -> jax.Array:
    is_wide = min(kernel.shape[-2:]) >= _MIN_CHANNELS
    if not (is_wide and hardware.is_cpu() and grid.dtype == jnp.float32):
        return ops.convolve(grid, kernel)
    form = winograd if math.prod(grid.shape[:-1]) >= _WINOGRAD_MIN_CELLS else unfolded
    return form(grid, kernel)


def unfolded(grid: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves by im2col: one matrix product, with each 3x3 patch copied into a row."""
    _, height, width, _ = grid.shape
    padded = jnp.pad(grid, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
    rows = jnp.concatenate(shifts, -1)
    return project(rows, kernel.reshape(-1, kernel.shape[-1]))
