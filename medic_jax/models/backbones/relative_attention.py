"""SMART's self-attention over a grid, with a learned vector for each relative position.

Two cells fall in one of 7 x 7 buckets, by their offset in rows and their offset in columns. So a
lookup by bucket is two small one-hot products, one for each axis, and needs no gather.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import attention_scores, join_heads, split_heads
from medic_jax.models.backbones.blocks import Affine
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import affine

BUCKET_EDGES = (1, 2, 4)  # The distances along an axis at which a new bucket begins.
AXIS_BUCKETS = 2 * len(BUCKET_EDGES) + 1


def axis_buckets(size: int) -> np.ndarray:
    """Returns the bucket [size, size] of the offset between each two positions on an axis."""
    offsets = np.subtract.outer(np.arange(size), np.arange(size))
    return np.sign(offsets) * np.digitize(abs(offsets), BUCKET_EDGES) + len(BUCKET_EDGES)


def _one_hot(size: int, dtype: DTypeLike) -> np.ndarray:
    return np.eye(AXIS_BUCKETS, dtype=dtype)[axis_buckets(size)]


def spread(by_bucket: jax.Array, height: int, width: int) -> jax.Array:
    """Expands values per cell and bucket [..., N, 49] to values per pair of cells [..., N, N]."""
    x = by_bucket.reshape(-1, height, width, AXIS_BUCKETS, AXIS_BUCKETS)
    x = jnp.einsum("bijrc,jlc->bijrl", x, _one_hot(width, x.dtype))
    x = jnp.einsum("bijrl,ikr->bijkl", x, _one_hot(height, x.dtype))
    return x.reshape(*by_bucket.shape[:-1], height * width)


def collect(by_cell: jax.Array, height: int, width: int) -> jax.Array:
    """The transpose of `spread`: sums [..., N, N] over each bucket, giving [..., N, 49]."""
    x = by_cell.reshape(-1, height, width, height, width)
    x = jnp.einsum("bijkl,ikr->bijrl", x, _one_hot(height, x.dtype))
    x = jnp.einsum("bijrl,jlc->bijrc", x, _one_hot(width, x.dtype))
    return x.reshape(*by_cell.shape[:-1], AXIS_BUCKETS**2)


class RelativeAttention(nn.Module):
    """Self-attention over the cells of [..., H, W, D]. The heads share the position tables."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, grid: jax.Array, *, train: bool) -> jax.Array:
        *leading, height, width, channels = grid.shape
        x, heads = grid.reshape(*leading, height * width, channels), self.settings.heads
        parts, table = ("query", "key", "value"), (AXIS_BUCKETS**2, channels // heads)
        queries, keys, values = (
            split_heads(Affine(channels, self.dtype, self.kernels, name=part)(x), heads)
            for part in parts
        )
        query_offsets, key_offsets, value_offsets = (
            self.param(f"{part}_offsets", nn.initializers.zeros, table) for part in parts
        )
        # As published, the two position terms are not scaled by the width of a head.
        scores = (
            attention_scores(queries, keys)
            + spread(affine(self.kernels, queries, query_offsets.T), height, width)
            + spread(affine(self.kernels, keys, key_offsets.T), height, width).mT
        )
        weights = Dropout(self.settings.dropout)(nn.softmax(scores).astype(self.dtype), train=train)
        read = weights @ values + affine(
            self.kernels, collect(weights, height, width), value_offsets
        )
        return join_heads(read).reshape(grid.shape)
