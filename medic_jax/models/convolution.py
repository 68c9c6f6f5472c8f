"""Zero-padded 3x3 convolutions of a grid [B, H, W, C] with kernels [3, 3, C, F]."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.models import hardware

Convolver = Callable[[jax.Array], jax.Array]  # From a kernel to its output [B, H, W, F].

# Winograd's F(4x4, 3x3) evaluates its polynomials at these points and at infinity.
_POINTS = (0, 1, -1, 0.5, -2)
_TILE = len(_POINTS) - 1


# With fewer cells in a batch, or fewer channels, transforming costs more than it saves.
_WINOGRAD_FROM_CELLS, _WINOGRAD_FROM_CHANNELS = 1024, 512


def wide(grid: jax.Array) -> Convolver:
    """The quickest way for kernels of many features. A GPU's library has its own."""
    *cells, channels = grid.shape
    large = math.prod(cells) >= _WINOGRAD_FROM_CELLS and channels >= _WINOGRAD_FROM_CHANNELS
    pays = large and hardware.is_cpu() and grid.dtype == jnp.float32
    return winograd(grid) if pays else direct(grid)


def narrow(grid: jax.Array) -> Convolver:
    """For kernels of a few features: one product gives all nine taps, which are then shifted."""
    rows, columns = (
        np.stack([np.eye(size, k=k, dtype=np.float32) for k in (-1, 0, 1)])
        for size in grid.shape[1:3]
    )

    def convolve(kernel: jax.Array) -> jax.Array:
        taps = jnp.einsum("bhwc,yxcf->bhwyxf", grid, kernel, preferred_element_type=jnp.float32)
        return jnp.einsum("yih,xjw,bhwyxf->bijf", rows, columns, taps)

    return convolve


def direct(grid: jax.Array) -> Convolver:
    layout = ("NHWC", "HWIO", "NHWC")
    return functools.partial(
        jax.lax.conv_general_dilated,
        grid,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=layout,
    )


def winograd(grid: jax.Array) -> Convolver:
    """`direct`, with 36 products for each tile of 4x4 cells in place of 144.

    The grid is transformed once for any number of kernels. It needs float32.
    """
    (rows_in, rows_out), (columns_in, columns_out) = map(_transforms, grid.shape[1:3])
    tiles = jnp.einsum("pih,bhwc->piwbc", rows_in, grid)
    tiles = jnp.einsum("qjw,piwbc->pqijbc", columns_in, tiles)
    widen = np.einsum("py,qx->pqyx", _evaluate(3), _evaluate(3)).astype(np.float32)

    def convolve(kernel: jax.Array) -> jax.Array:
        kernel = jnp.einsum("pqyx,yxcf->pqcf", widen, kernel)
        products = jnp.einsum("pqijbc,pqcf->pqijbf", tiles, kernel)
        products = jnp.einsum("wqj,pqijbf->piwbf", columns_out, products)
        return jnp.einsum("hpi,piwbf->bhwf", rows_out, products)

    return convolve


def _evaluate(terms: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: cells to [point, tile], and back. Cutting them short pads with zeros."""
    span, tiles = _TILE + 2, -(-size // _TILE)
    into = np.zeros((span, tiles, tiles * _TILE + 2), np.float32)
    back = np.zeros((tiles * _TILE, span, tiles), np.float32)
    for tile, start in enumerate(range(0, size, _TILE)):
        into[:, tile, start : start + span] = np.linalg.inv(_evaluate(span)).T
        back[start : start + _TILE, :, tile] = _evaluate(_TILE).T
    return into[..., 1 : size + 1], back[:size]
