"""The ViT shared by BLIP-2, CLIP, DINOv2 and SigLIP, and the text encoder of CLIP and SigLIP.

Weights are named as in Transformers' BLIP-2. `parameters.Renamed` maps the other models' names.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.pretrained.layers import (
    Frozen,
    LayerNorm,
    Linear,
    Stack,
    add,
    attend,
    gelu,
    repeated,
    split_heads,
    stack_size,
)

# The last layers' weights may be split off into a stack of their own, to be fine-tuned.
LAYERS, LAST_LAYERS = "encoder.layers", "encoder.last"

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "gelu": gelu,
    "gelu_pytorch_tanh": nn.gelu,
}


class VitLayer(Frozen):
    """A pre-norm transformer layer: self-attention, then an MLP.

    Attributes:
        adapter: A trainable replacement for `Linear` in the QKV projection, such as `LoraLinear`.
    """

    sizes: Stack
    activation: str = "gelu"
    causal: bool = False
    adapter: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, None]:
        tuning, sizes = self.tuning, self.sizes
        y = LayerNorm(tuning, sizes.epsilon, name="layer_norm1")(x)
        project: Any = (self.adapter or Linear)(tuning, 3 * sizes.width, name="self_attn.qkv")
        y = project(y, train=train) if self.adapter else project(y)
        parts = [
            split_heads(part, sizes.heads).astype(tuning.dtype) for part in jnp.split(y, 3, -1)
        ]
        # XLA on a CPU multiplies in bfloat16 only if there is one leading axis, here the heads'.
        queries, keys, values = (part[0] if len(x) == 1 else part for part in parts)
        mask = jnp.tri(x.shape[-2], dtype=bool) if self.causal else None
        y, _ = attend(queries, [(keys, values)], mask, dtype=y.dtype)
        x += Linear(tuning, sizes.width, name="self_attn.projection")(y.reshape(x.shape))

        y = LayerNorm(tuning, sizes.epsilon, name="layer_norm2")(x)
        y = ACTIVATIONS[self.activation](Linear(tuning, sizes.hidden, name="mlp.fc1")(y))
        return x + Linear(tuning, sizes.width, name="mlp.fc2")(y), None


class Vit(Frozen):
    """Maps normalised images [B, H, W, 3] to an optional class token, then patches row by row.

    Attributes:
        trained_grid: The side of the square grid that the position embeddings were trained on. They
            are interpolated for any other grid. None means the input's grid.
    """

    sizes: Stack
    patch_size: int
    trained_grid: int | None = None
    activation: str = "gelu"
    class_token: bool = True
    input_norm: bool = False
    adapter: Any = None

    @nn.compact
    def __call__(self, pictures: jax.Array, *, train: bool = False) -> jax.Array:
        tuning, sizes, x = self.tuning, self.sizes, self._embed(pictures)
        if self.input_norm:
            x = LayerNorm(tuning, sizes.epsilon, name="pre_layrnorm")(x)  # CLIP's own spelling.
        last = stack_size(self, "frozen", LAST_LAYERS)
        for name, count in (LAYERS, sizes.layers - last), (LAST_LAYERS, last):
            if count:
                layers = repeated(VitLayer, count, train_at=2, in_axes=nn.broadcast)
                x, _ = layers(tuning, sizes, self.activation, adapter=self.adapter, name=name)(
                    x, train
                )
        return LayerNorm(tuning, sizes.epsilon, name="post_layernorm")(x)

    def _embed(self, pictures: jax.Array) -> jax.Array:
        batch, width, side = len(pictures), self.sizes.width, self.patch_size
        rows, columns = (pixels // side for pixels in pictures.shape[1:3])
        kernel = self.weight("embeddings.patch_embedding.weight", width, 3, side, side)
        cells = pictures.reshape(batch, rows, side, columns, side, 3)
        x = jnp.einsum("brycxi,oiyx->brco", cells.astype(kernel.dtype), kernel)
        x = add(x, self.weight("embeddings.patch_embedding.bias", width)).reshape(batch, -1, width)
        if self.class_token:
            token = self.weight("embeddings.class_embedding", 1, 1, width)
            x = jnp.concatenate([jnp.tile(token, (batch, 1, 1)), x], 1)
        return x.astype(jnp.float32) + self._positions(rows, columns)

    def _positions(self, rows: int, columns: int) -> jax.Array:
        first, side, width = int(self.class_token), self.trained_grid, self.sizes.width
        count = side**2 if side else rows * columns
        stored = self.weight("embeddings.position_embedding", 1, first + count, width)
        if not side or rows == columns == side:
            return stored
        grid = stored[0, first:].reshape(side, side, width)
        grid = jnp.einsum("ry,cx,yxd->rcd", _bicubic(side, rows), _bicubic(side, columns), grid)
        return jnp.concatenate([stored[:, :first], grid.reshape(1, -1, width)], 1)


class TextEncoder(Frozen):
    """Maps token ids [B, L] to hidden states [B, L, D], using the ViT's layer type."""

    sizes: Stack
    vocab_size: int
    length: int
    activation: str
    causal: bool

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        tuning, sizes = self.tuning, self.sizes
        x = self.weight("embeddings.token_embedding.weight", self.vocab_size, sizes.width)[tokens]
        positions = self.weight("embeddings.position_embedding", 1, self.length, sizes.width)
        layers = repeated(VitLayer, sizes.layers, train_at=2, in_axes=nn.broadcast)(
            tuning, sizes, self.activation, self.causal, name="encoder.layers"
        )
        x, _ = layers(x + positions[:, : tokens.shape[1]], False)
        return LayerNorm(tuning, sizes.epsilon, name="final_layer_norm")(x)


def _bicubic(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resizing as a matrix [new, old]. `jax.image` uses a different kernel."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)[None]
    d = np.abs(centres[:, None] - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
