"""The Q-Former, whose learned queries sum up a picture in a few vectors."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.backbones.blip2.architecture import Stack
from medic_jax.models.backbones.blip2.layers import LoraLinear
from medic_jax.models.layers.attention import KeyValues
from medic_jax.models.layers.dropout import Dropout
from medic_jax.pretrained.layers import Frozen, LayerNorm, Linear, attend, gelu, split_heads


class Output(Frozen):
    """The end of each sublayer: projects its result `y`, adds its input `x`, and normalises."""

    epsilon: float

    @nn.compact
    def __call__(self, y: jax.Array, x: jax.Array, *, train: bool) -> jax.Array:
        y = Linear(self.tuning, x.shape[-1], name="dense")(y)
        y = Dropout(self.tuning.dropout)(y, train=train)
        return LayerNorm(self.tuning, self.epsilon, name="LayerNorm")(x + y)


class Attention(Frozen):
    sizes: Stack
    adapt_query: bool

    @nn.compact
    def __call__(
        self, x: jax.Array, source: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        tuning, width = self.tuning, self.sizes.width
        if self.adapt_query:
            queries = LoraLinear(tuning, width, name="attention.query")(x, train=train)
        else:
            queries = Linear(tuning, width, name="attention.query")(x)
        keys = LoraLinear(tuning, width, name="attention.key")(source, train=train)
        values = LoraLinear(tuning, width, name="attention.value")(source, train=train)
        queries, keys, values = (split_heads(y, self.sizes.heads) for y in (queries, keys, values))
        drop = functools.partial(Dropout(tuning.dropout), train=train)
        read, weights = attend(queries, [KeyValues(keys, values)], drop=drop)
        return Output(tuning, self.sizes.epsilon, name="output")(read, x, train=train), weights


class QFormerLayer(Frozen):
    sizes: Stack

    @nn.compact
    def __call__(
        self, x: jax.Array, picture: jax.Array | None, *, train: bool
    ) -> tuple[jax.Array, jax.Array | None]:
        tuning, sizes, looked = self.tuning, self.sizes, None
        x, _ = Attention(tuning, sizes, adapt_query=False, name="attention")(x, x, train=train)
        if picture is not None:
            cross = Attention(tuning, sizes, adapt_query=True, name="crossattention")
            x, looked = cross(x, picture, train=train)
        y = gelu(Linear(tuning, sizes.hidden, name="intermediate_query.dense")(x))
        return Output(tuning, sizes.epsilon, name="output_query")(y, x, train=train), looked


class QFormer(Frozen):
    sizes: Stack
    cross_every: int

    @nn.compact
    def __call__(
        self, queries: jax.Array, picture: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Lets `queries` [B, Q, D] read `picture` [B, N, C].

        Returns:
            The queries, and their attention [B, Q, N] as a mean over layers and heads.
        """
        tuning, sizes, attention = self.tuning, self.sizes, []
        x = LayerNorm(tuning, sizes.epsilon, name="layernorm")(queries)
        x = Dropout(tuning.dropout)(x, train=train)
        for index in range(sizes.layers):  # They are few and of two kinds, so not scanned.
            layer = QFormerLayer(tuning, sizes, name=f"encoder.layer.{index}")
            x, looked = layer(x, None if index % self.cross_every else picture, train=train)
            if looked is not None:
                attention.append(looked)
        return x, jnp.stack(attention).mean(0)
