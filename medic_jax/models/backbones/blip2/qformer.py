"""The Q-Former, whose learned queries summarise an image in a few vectors."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import Stack
from medic_jax.models.backbones.lora import LoraLinear
from medic_jax.models.dropout import Dropout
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
        output, weights = attend(queries, [KeyValues(keys, values)], drop=drop)
        return Output(tuning, self.sizes.epsilon, name="output")(output, x, train=train), weights


class QFormerLayer(Frozen):
    sizes: Stack

    @nn.compact
    def __call__(
        self, x: jax.Array, picture: jax.Array | None, *, train: bool
    ) -> tuple[jax.Array, jax.Array | None]:
        tuning, sizes, weights = self.tuning, self.sizes, None
        x, _ = Attention(tuning, sizes, adapt_query=False, name="attention")(x, x, train=train)
        if picture is not None:
            cross = Attention(tuning, sizes, adapt_query=True, name="crossattention")
            x, weights = cross(x, picture, train=train)
        y = gelu(Linear(tuning, sizes.hidden, name="intermediate_query.dense")(x))
        return Output(tuning, sizes.epsilon, name="output_query")(y, x, train=train), weights


class QFormer(Frozen):
    sizes: Stack
    cross_every: int

    @nn.compact
    def __call__(
        self, queries: jax.Array, picture: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Updates `queries` [B, Q, D] by attending to the image features `picture` [B, N, C].

        Returns:
            The queries, and their cross-attention [B, Q, N] averaged over layers and heads.
        """
        tuning, sizes, attention = self.tuning, self.sizes, []
        x = LayerNorm(tuning, sizes.epsilon, name="layernorm")(queries)
        x = Dropout(tuning.dropout)(x, train=train)
        for index in range(sizes.layers):  # Not scanned: the layers are few, and of two kinds.
            layer = QFormerLayer(tuning, sizes, name=f"encoder.layer.{index}")
            x, weights = layer(x, None if index % self.cross_every else picture, train=train)
            if weights is not None:
                attention.append(weights)
        return x, jnp.stack(attention).mean(0)
