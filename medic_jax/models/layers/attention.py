"""Multi-head attention, and position encodings."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.models.attention import KeyValues, attention_weights, join_heads, split_heads
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import Linear, xavier


def attend_heads(
    queries: jax.Array,
    source: KeyValues,
    mask: jax.Array | None,
    dropout: Dropout,
    kernels: Kernels,
    *,
    train: bool,
) -> tuple[jax.Array, jax.Array]:
    """Returns the joined heads [..., L, D] and the weights, which cost nothing if left unused."""
    weights = attention_weights(queries, source.keys, mask)
    if mask is not None:
        read = dropout(weights.astype(queries.dtype), train=train) @ source.values
    elif train and dropout.rate:
        read = kernels.attend_with_dropout(queries, source, dropout.next_key(), dropout.rate)
    else:
        read = kernels.attend(queries, source)
    return join_heads(read), weights


class Attention(nn.Module):
    """Multi-head attention whose keys and values can be projected once and read many times."""

    width: int
    heads: int
    dropout: float
    dtype: DTypeLike
    kernels: Kernels

    def setup(self) -> None:
        # PyTorch initialises the three input projections as one Xavier matrix [3D, D].
        stacked = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
        self.query = Linear(self.width, self.dtype, self.kernels, stacked, nn.initializers.zeros)
        self.key = Linear(self.width, self.dtype, self.kernels, stacked, nn.initializers.zeros)
        self.value = Linear(self.width, self.dtype, self.kernels, stacked, nn.initializers.zeros)
        self.out = Linear(self.width, self.dtype, self.kernels, xavier, nn.initializers.zeros)
        self.drop = Dropout(self.dropout)

    def project(self, source: jax.Array) -> KeyValues:
        """The keys and values of `source` [..., N, D]."""
        keys, values = self.key(source), self.value(source)
        return KeyValues(split_heads(keys, self.heads), split_heads(values, self.heads))

    def __call__(
        self, x: jax.Array, source: KeyValues, mask: jax.Array | None = None, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Attends from `x` [..., L, D] to `source` where `mask` [..., A, L, N] is true.

        Returns:
            The result [..., L, D], and the attention weights [..., A, L, N].
        """
        queries = split_heads(self.query(x), self.heads)
        read, weights = attend_heads(queries, source, mask, self.drop, self.kernels, train=train)
        return self.out(read), weights


def sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """Sinusoidal position encodings [..., width], with sines and cosines interleaved."""
    rates = 10_000.0 ** (-np.arange(0, width, 2) / width)
    angles = jnp.einsum("...,c->...c", positions.astype(jnp.float32), rates.astype(np.float32))
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*positions.shape, width)
