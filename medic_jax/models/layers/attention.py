"""Multi-head attention, and position encodings."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import KeyValues, attention_weights, join_heads, split_heads
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import Linear, xavier


class Attention(nn.Module):
    """Multi-head attention whose keys and values can be projected once and read many times.

    Attributes:
        kernel_init: For the queries and the keys, and for the values unless `value_init` is given.
        projects_output: Whether a last linear layer mixes the heads. Only DIRL's attention has one.
    """

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels
    kernel_init: nn.initializers.Initializer
    value_init: nn.initializers.Initializer | None = None
    bias_init: nn.initializers.Initializer | None = nn.initializers.zeros
    projects_output: bool = False

    def setup(self) -> None:
        linear = functools.partial(Linear, self.settings.width, self.dtype, self.kernels)
        self.query = linear(self.kernel_init, self.bias_init)
        self.key = linear(self.kernel_init, self.bias_init)
        self.value = linear(self.value_init or self.kernel_init, self.bias_init)
        self.out = linear(xavier, self.bias_init) if self.projects_output else None
        self.drop = Dropout(self.settings.dropout)

    def project(self, source: jax.Array) -> KeyValues:
        """The keys and values of `source` [..., N, D]."""
        keys, values, heads = self.key(source), self.value(source), self.settings.heads
        return KeyValues(split_heads(keys, heads), split_heads(values, heads))

    def __call__(
        self, x: jax.Array, source: KeyValues, mask: jax.Array | None = None, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Attends from `x` [..., L, D] to `source` where `mask` [..., A, L, N] is true.

        Returns:
            The result [..., L, D], and the weights [..., A, L, N], which cost nothing if unused.
        """
        queries, drop = split_heads(self.query(x), self.settings.heads), self.drop
        weights = attention_weights(queries, source.keys, mask)
        if mask is not None:
            read = drop(weights.astype(queries.dtype), train=train) @ source.values
        elif train and drop.rate:
            read = self.kernels.attend_with_dropout(queries, source, drop.next_key(), drop.rate)
        else:
            read = self.kernels.attend(queries, source)
        read = join_heads(read)
        return self.out(read) if self.out else read, weights


def sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """Sinusoidal position encodings [..., width], with sines and cosines interleaved."""
    rates = 10_000.0 ** (-np.arange(0, width, 2) / width)
    angles = jnp.einsum("...,c->...c", positions.astype(jnp.float32), rates.astype(np.float32))
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*positions.shape, width)
