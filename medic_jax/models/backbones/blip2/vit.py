"""BLIP-2's vision transformer."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.backbones.blip2.architecture import Stack
from medic_jax.models.backbones.blip2.layers import (
    Frozen,
    LayerNorm,
    Linear,
    LoraLinear,
    add,
    attend,
    gelu,
    repeated,
    split_heads,
)
from medic_jax.models.layers import KeyValues


class VitLayer(Frozen):
    sizes: Stack

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, None]:
        tuning, sizes = self.tuning, self.sizes
        y = LayerNorm(tuning, sizes.epsilon, name="layer_norm1")(x)
        y = LoraLinear(tuning, 3 * sizes.width, name="self_attn.qkv")(y, train=train)
        queries, keys, values = (split_heads(part, sizes.heads) for part in jnp.split(y, 3, -1))
        y, _ = attend(queries, [KeyValues(keys, values)])
        x += Linear(tuning, sizes.width, name="self_attn.projection")(y)

        y = LayerNorm(tuning, sizes.epsilon, name="layer_norm2")(x)
        y = gelu(Linear(tuning, sizes.hidden, name="mlp.fc1")(y))
        return x + Linear(tuning, sizes.width, name="mlp.fc2")(y), None


class Vit(Frozen):
    """From normalised pictures [B, H, W, 3] to a class token and then the patches, row by row."""

    sizes: Stack
    patch_size: int

    @nn.compact
    def __call__(self, pictures: jax.Array, *, train: bool) -> jax.Array:
        tuning, sizes = self.tuning, self.sizes
        layers = repeated(VitLayer, sizes.layers, train_at=2, in_axes=nn.broadcast)
        x, _ = layers(tuning, sizes, name="encoder.layers")(self._embed(pictures), train)
        return LayerNorm(tuning, sizes.epsilon, name="post_layernorm")(x)

    def _embed(self, pictures: jax.Array) -> jax.Array:
        batch, width, side = len(pictures), self.sizes.width, self.patch_size
        kernel = self.weight("embeddings.patch_embedding.weight", width, 3, side, side)
        cells = pictures.reshape(batch, -1, side, pictures.shape[2] // side, side, 3)
        patches = jnp.einsum("brycxi,oiyx->brco", cells.astype(kernel.dtype), kernel)
        patches = add(patches, self.weight("embeddings.patch_embedding.bias", width))
        summary = jnp.tile(self.weight("embeddings.class_embedding", 1, 1, width), (batch, 1, 1))
        x = jnp.concatenate([summary, patches.reshape(batch, -1, width)], 1, jnp.float32)
        return x + self.weight("embeddings.position_embedding", 1, *x.shape[1:])
