"""A zero-padded 3x3 convolution by Winograd's algorithm, which a CPU runs faster."""

import math

import jax
import jax.numpy as jnp
import numpy as np

# For tiles of N cells, it evaluates polynomials at N + 1 of these points and at infinity.
_POINTS = (0, 1, -1, 0.5, -2, 2)
_TILES = (4, 5)
# The transform makes a kernel up to 5.4 times as large. Above this size, it is made in parts.
_LARGE_KERNEL = 2**20


def winograd(grid: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves with 36 multiplications per 4x4 tile or 49 per 5x5 tile. It needs float32."""
    batch, height, width, channels = grid.shape
    rows_in, rows_kernel, rows_out = _transforms(height)
    columns_in, columns_kernel, columns_out = _transforms(width)
    spans = len(rows_kernel), len(columns_kernel)
    # The transforms act on leading axes, so that the channels always stay together in memory.
    x = _along(1, columns_in, _along(0, rows_in, grid.transpose(1, 2, 0, 3)))
    x = x.reshape(spans[0], -1, spans[1], len(columns_in) // spans[1], batch, channels)
    x = x.swapaxes(1, 2)
    kernel_transform = np.kron(rows_kernel, columns_kernel).astype(np.float32)

    def multiply(points: tuple[jax.Array, np.ndarray]) -> jax.Array:
        tiles, transform = points
        kernels = _along(0, transform, kernel.reshape(9, channels, -1))
        return tiles.reshape(len(kernels), -1, channels) @ kernels

    if kernel.size <= _LARGE_KERNEL:
        y = multiply((x, kernel_transform))
    else:
        y = jax.lax.map(jax.checkpoint(multiply), (x, kernel_transform.reshape(*spans, 9)))
    y = y.reshape(*x.shape[:-1], -1).swapaxes(1, 2)
    y = y.reshape(len(rows_in), len(columns_in), batch, -1)
    return _along(0, rows_out, _along(1, columns_out, y)).transpose(2, 0, 1, 3)


def _along(axis: int, matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies `matrix` to one axis of `x`."""
    leading = x.shape[:axis]
    rows = x.reshape(*leading, x.shape[axis], -1)
    y = jnp.matmul(jnp.broadcast_to(matrix, (*leading, *matrix.shape)), rows)
    return y.reshape(*leading, -1, *x.shape[axis + 1 :])


def _vandermonde(span: int, terms: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at `span` points."""
    return np.vstack([np.vander(_POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])


def _transforms(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One axis's matrices, for the tile that needs the fewest multiplications.

    They map the cells to (point, tile), zero padding included, the kernel to the points, and
    (point, tile) back to the cells.
    """
    side = min(_TILES, key=lambda side: math.ceil(size / side) * (side + 2))
    span, tiles = side + 2, math.ceil(size / side)
    into = np.zeros((span, tiles, tiles * side + 2), np.float32)
    back = np.zeros((tiles * side, span, tiles), np.float32)
    for tile, start in enumerate(range(0, size, side)):
        into[:, tile, start : start + span] = np.linalg.inv(_vandermonde(span, span)).T
        back[start : start + side, :, tile] = _vandermonde(span, side).T
    unpadded = into[..., 1 : size + 1].reshape(-1, size)
    return unpadded, _vandermonde(span, 3), back[:size].reshape(size, -1)
