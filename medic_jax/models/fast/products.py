"""Matrix products of a few rows, such as a decoding step's, laid out for XLA's CPU kernels."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.models import hardware

_PARTS = 4  # A single row is multiplied by this many blocks of the matrix.


def project(x: jax.Array, matrix: jax.Array) -> jax.Array:
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    if not _is_thin(*rows.shape):
        y = rows @ matrix
    elif len(rows) > 1:  # The kernels repack their right operand on every call, but not their left.
        y = jax.lax.optimization_barrier(matrix.T @ jax.lax.optimization_barrier(rows.T)).T
    else:
        parts = math.gcd(len(matrix), _PARTS)
        pieces, blocks = rows.reshape(parts, 1, -1), matrix.reshape(parts, -1, matrix.shape[1])
        y = jnp.matmul(pieces, blocks, preferred_element_type=jnp.float32).sum(0).astype(x.dtype)
    return y.reshape(*x.shape[:-1], -1)


def transpose_kernels_once(params: Any, rows: int) -> Callable[[], Any]:
    """Returns a getter of `params` for a loop whose body multiplies `rows` rows by the kernels.

    `project` would transpose each kernel in every iteration. Here that is done before the loop.
    The getter transposes them back, and the compiler cancels that against `project`'s transpose.
    """

    def is_transposed(path: jax.tree_util.KeyPath, x: jax.Array) -> bool:
        is_kernel = path[-1] == jax.tree_util.DictKey("kernel") and x.ndim == 2
        return is_kernel and rows > 1 and _is_thin(rows, len(x))

    flags = jax.tree.map_with_path(is_transposed, params)
    held = jax.tree.map(lambda x, t: jax.lax.optimization_barrier(x.T) if t else x, params, flags)
    return lambda: jax.tree.map(lambda x, t: x.T if t else x, held, flags)


def _is_thin(rows: int, depth: int) -> bool:
    """Whether a product's time goes into reading its matrix, and not into arithmetic."""
    return hardware.is_cpu() and rows <= 64 and depth >= 128
