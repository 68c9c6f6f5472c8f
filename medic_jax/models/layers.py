"""Layers that start, and compute, as their PyTorch namesakes do."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.models import hardware
from medic_jax.models.dropout import Dropout
from medic_jax.models.products import Mixture, project

xavier = nn.initializers.xavier_uniform()


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for biases: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(fan_in)

    def init(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init


class Linear(nn.Module):
    """An affine map, by default with a Xavier kernel and PyTorch's bias."""

    features: int
    dtype: DTypeLike = jnp.float32
    kernel_init: nn.initializers.Initializer = xavier
    bias_init: nn.initializers.Initializer | None = None

    @nn.compact
    def __call__(self, x: jax.Array, more: Mixture | None = None) -> jax.Array:
        """Maps `x`, with the channels of `more` after its own."""
        own = x.shape[-1]
        fan_in = own + (more.vectors.shape[-1] if more else 0)
        kernel = self.param("kernel", self.kernel_init, (fan_in, self.features))
        bias = self.param("bias", self.bias_init or fan_in_uniform(fan_in), (self.features,))
        y = project(x.astype(self.dtype), kernel[:own])
        y += jnp.broadcast_to(bias.astype(self.dtype), y.shape)
        return y + more.project(kernel[own:]) if more else y


class FeedForward(nn.Module):
    """Widens fourfold, applies ReLU and dropout, and narrows again."""

    dropout: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        hidden = nn.relu(Linear(4 * x.shape[-1], self.dtype, name="widen")(x))
        hidden = Dropout(self.dropout)(hidden, train=train)
        return Linear(x.shape[-1], self.dtype, name="narrow")(hidden)


class KeyValues(NamedTuple):
    """What attention reads from, projected and split into heads: each [..., A, N, E]."""

    keys: jax.Array
    values: jax.Array


class Attention(nn.Module):
    """Multi-head attention whose keys and values can be projected once and read many times."""

    width: int
    heads: int
    dropout: float
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        # PyTorch draws the three input maps as one Xavier matrix of [3D, D].
        stacked = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
        self.query = Linear(self.width, self.dtype, stacked, nn.initializers.zeros)
        self.key = Linear(self.width, self.dtype, stacked, nn.initializers.zeros)
        self.value = Linear(self.width, self.dtype, stacked, nn.initializers.zeros)
        self.out = Linear(self.width, self.dtype, xavier, nn.initializers.zeros)
        self.drop = Dropout(self.dropout)

    def project(self, source: jax.Array) -> KeyValues:
        """The keys and values of `source` [..., N, D]."""
        return KeyValues(self._split(self.key(source)), self._split(self.value(source)))

    def __call__(
        self, x: jax.Array, source: KeyValues, mask: jax.Array | None = None, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Lets `x` [..., L, D] read `source` where `mask` [..., A, L, N] is true.

        Returns:
            The result [..., L, D], and the attention weights [..., A, L, N].
        """
        queries = self._split(self.query(x)) / math.sqrt(self.width // self.heads)
        scores = jnp.einsum(
            "...le,...ne->...ln", queries, source.keys, preferred_element_type=jnp.float32
        )
        if mask is not None:
            scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
        weights = nn.softmax(scores)
        # cuDNN's dropout is not open to JAX, and it gains nothing on the one query of a step.
        plain = mask is not None or (train and self.dropout) or x.shape[-2] < 64
        if plain or not hardware.fuses_attention(self.dtype, queries.shape[-1]):
            kept = self.drop(weights.astype(self.dtype), train=train)
            read = jnp.einsum("...ln,...ne->...le", kept, source.values)
        else:  # The compiler drops `weights` unless the caller uses them.
            read = fused_attention(queries, source)
        return self.out(read.swapaxes(-2, -3).reshape(x.shape)), weights

    def _split(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-2, -3)


def fused_attention(queries: jax.Array, source: KeyValues) -> jax.Array:
    """Attention for scaled `queries` [..., A, L, E], by a kernel that never stores its weights."""
    parts = (x.reshape(-1, *x.shape[-3:]).swapaxes(1, 2) for x in (queries, *source))
    read = jax.nn.dot_product_attention(*parts, scale=1.0, implementation="cudnn")
    return read.swapaxes(1, 2).reshape(queries.shape)


def sinusoids(positions: jax.Array, width: int) -> jax.Array:
    """Position codes [..., width], with sines and cosines interleaved."""
    rates = 10_000.0 ** (-np.arange(0, width, 2) / width)
    angles = jnp.einsum("...,c->...c", positions.astype(jnp.float32), rates.astype(np.float32))
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*positions.shape, width)
