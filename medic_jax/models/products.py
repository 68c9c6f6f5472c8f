"""Matrix products, arranged so that they run at full speed on a CPU too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from medic_jax.models import hardware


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


@jax.custom_vjp
def _cpu_matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return x @ matrix


_cpu_matmul.defvjp(
    lambda x, matrix: (x @ matrix, (x, matrix)),
    lambda saved, gradient: (gradient @ saved[1].mT, row_products(saved[0], gradient)),
)


class Mixture(NamedTuple):
    """A feature [..., C] that is a weighted sum of a few fixed vectors, kept as its two factors."""

    shares: jax.Array  # [..., Z]
    vectors: jax.Array  # [Z, C]

    def dense(self) -> jax.Array:
        return project(self.shares, self.vectors)

    def mean(self) -> jax.Array:
        """Of a grid [B, H, W, C], over its cells, in float32."""
        return self.shares.mean((1, 2), dtype=jnp.float32) @ self.vectors

    def project(self, matrix: jax.Array) -> jax.Array:
        """`dense() @ matrix`. With more rows than vectors, it is quicker to project the vectors."""
        if self.shares[..., 0].size < len(self.vectors):
            return project(self.dense(), matrix)
        return project(self.shares, project(self.vectors.astype(self.shares.dtype), matrix))
