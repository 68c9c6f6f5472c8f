"""A zero-padded 3x3 convolution by Winograd's algorithm, which a CPU runs faster."""

import jax
import jax.numpy as jnp
import numpy as np

# Winograd's F(4x4, 3x3) evaluates its polynomials at these points and at infinity.
_POINTS = (0, 1, -1, 0.5, -2)
_SPAN = len(_POINTS) + 1
_TILE = _SPAN - 2


def winograd(grid: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves with 36 multiplications per 4x4 tile, in place of 144. It needs float32."""
    batch, height, width, channels = grid.shape
    (rows_in, rows_out), (columns_in, columns_out) = _transforms(height), _transforms(width)
    # The transforms act on leading axes, so that the channels always stay together in memory.
    x = _along(1, columns_in, _along(0, rows_in, grid.transpose(1, 2, 0, 3)))
    x = x.reshape(_SPAN, -1, _SPAN, len(columns_in) // _SPAN, batch, channels).swapaxes(1, 2)
    tiles = x.reshape(_SPAN**2, -1, channels)
    kernel_transform = np.kron(_vandermonde(3), _vandermonde(3)).astype(np.float32)
    y = jnp.matmul(tiles, _along(0, kernel_transform, kernel.reshape(9, channels, -1)))
    y = y.reshape(*x.shape[:-1], -1).swapaxes(1, 2)
    y = y.reshape(len(rows_in), len(columns_in), batch, -1)
    return _along(0, rows_out, _along(1, columns_out, y)).transpose(2, 0, 1, 3)


def _along(axis: int, matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Applies `matrix` to one axis of `x`."""
    leading = x.shape[:axis]
    rows = x.reshape(*leading, x.shape[axis], -1)
    y = jnp.matmul(jnp.broadcast_to(matrix, (*leading, *matrix.shape)), rows)
    return y.reshape(*leading, -1, *x.shape[axis + 1 :])


def _vandermonde(terms: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices from one axis's cells to (point, tile) and back, zero padding included."""
    tiles = -(-size // _TILE)
    into = np.zeros((_SPAN, tiles, tiles * _TILE + 2), np.float32)
    back = np.zeros((tiles * _TILE, _SPAN, tiles), np.float32)
    for tile, start in enumerate(range(0, size, _TILE)):
        into[:, tile, start : start + _SPAN] = np.linalg.inv(_vandermonde(_SPAN)).T
        back[start : start + _TILE, :, tile] = _vandermonde(_TILE).T
    return into[..., 1 : size + 1].reshape(-1, size), back[:size].reshape(size, -1)
