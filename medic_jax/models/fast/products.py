"""Matrix products, arranged so that they run at full speed on a CPU too."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.models import hardware

_PARTS = 4  # A single row is multiplied by this many blocks of the matrix.


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """`x @ matrix` for rows [..., M, C] and a matrix [..., C, F], with equal leading axes."""
    return _cpu_matmul(x, matrix) if hardware.is_cpu() else x @ matrix


def project(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """`x` [..., C] times one `matrix` [C, F], in the type of `x`."""
    rows = matmul(x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype))
    return rows.reshape(*x.shape[:-1], -1)


def row_products(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x.mT @ y`.

    XLA's fast CPU kernels do not sum over rows, and its fallback runs at half their speed. A
    real transpose of the narrower operand costs far less. The barrier keeps it from being undone.
    """
    if not hardware.is_cpu():
        return x.mT @ y
    if x.shape[-1] > y.shape[-1]:
        return jax.lax.optimization_barrier(row_products(y, x)).mT
    return matmul(jax.lax.optimization_barrier(x.mT), y)


def _is_thin(rows: int, depth: int) -> bool:
    """Whether a product's time goes into reading its matrix, as it does in decoding."""
    return rows <= 64 and depth >= 128


@jax.custom_vjp
def _cpu_matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    if x.ndim > 2 or not _is_thin(*x.shape):
        return x @ matrix
    if len(x) > 1:  # The kernels repack their right operand on every call, but not their left.
        return jax.lax.optimization_barrier(matrix.T @ jax.lax.optimization_barrier(x.T)).T
    parts = math.gcd(len(matrix), _PARTS)
    rows, blocks = x.reshape(parts, 1, -1), matrix.reshape(parts, -1, matrix.shape[1])
    return jnp.matmul(rows, blocks, preferred_element_type=jnp.float32).sum(0).astype(x.dtype)


_cpu_matmul.defvjp(
    lambda x, matrix: (x @ matrix, (x, matrix)),
    lambda saved, gradient: (gradient @ saved[1].mT, row_products(saved[0], gradient)),
)


def for_loop(params: Any, rows: int) -> Callable[[], Any]:
    """A getter of `params` for the body of a loop that multiplies `rows` rows by their kernels.

    Where `matmul` wants the kernels transposed, that is done here, once. The getter's transpose
    then cancels against its own.
    """
    if rows == 1 or not hardware.is_cpu():
        return lambda: params

    def is_turned(path: jax.tree_util.KeyPath, x: jax.Array) -> bool:
        is_kernel = path[-1] == jax.tree_util.DictKey("kernel") and x.ndim == 2
        return is_kernel and _is_thin(rows, len(x))

    turned = jax.tree.map_with_path(is_turned, params)
    held = jax.tree.map(lambda x, t: jax.lax.optimization_barrier(x.T) if t else x, params, turned)
    return lambda: jax.tree.map(lambda x, t: x.T if t else x, held, turned)
