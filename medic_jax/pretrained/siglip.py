"""SigLIP (Zhai et al., 2023), which embeds images and texts in one space."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.pretrained.clip import renamed
from medic_jax.pretrained.layers import (
    Frozen,
    LayerNorm,
    Linear,
    Stack,
    Tuning,
    attend,
    project,
    split_heads,
    unit,
)
from medic_jax.pretrained.parameters import TensorSource, load_frozen
from medic_jax.pretrained.vit import TextEncoder, Vit

NAME = "google/siglip-base-patch16-224"
BASE = Stack(width=768, hidden=3072, layers=12, heads=12, epsilon=1e-6)
PATCH_SIZE, IMAGE_SIZE, TEXT_LENGTH = 16, 224, 64
MEAN = STD = (0.5, 0.5, 0.5)

_ACTIVATION, _VOCAB_SIZE, _END_TOKEN = "gelu_pytorch_tanh", 32_000, 1


class AttentionPool(Frozen):
    """Pools patches [B, N, D] to [B, D] by attention from one learned query."""

    sizes: Stack

    @nn.compact
    def __call__(self, patches: jax.Array) -> jax.Array:
        tuning, sizes, width = self.tuning, self.sizes, self.sizes.width
        probe = jnp.tile(self.weight("probe", 1, 1, width), (len(patches), 1, 1))
        weights = self.weight("attention.in_proj_weight", 3 * width, width).reshape(3, -1, width)
        biases = self.weight("attention.in_proj_bias", 3 * width).reshape(3, 1, 1, -1)
        query, keys, values = (
            split_heads(project(x, weight) + bias, sizes.heads)
            for x, weight, bias in zip((probe, patches, patches), weights, biases, strict=True)
        )
        x = Linear(tuning, width, name="attention.out_proj")(attend(query, [(keys, values)])[0])
        y = LayerNorm(tuning, sizes.epsilon, name="layernorm")(x)
        y = nn.gelu(Linear(tuning, sizes.hidden, name="mlp.fc1")(y))
        return (x + Linear(tuning, width, name="mlp.fc2")(y))[:, 0]


class ImageTower(Frozen):
    """Maps normalised images to patch features [B, N, D] and unit embeddings [B, D]."""

    sizes: Stack = BASE

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        patches = Vit(
            self.tuning,
            self.sizes,
            PATCH_SIZE,
            IMAGE_SIZE // PATCH_SIZE,
            _ACTIVATION,
            class_token=False,
            name="vision_model",
        )(images)
        pool = AttentionPool(self.tuning, self.sizes, name="vision_model.head")
        return patches, unit(pool(patches))

    @nn.nowrap
    def load(self, source: TensorSource) -> Any:
        return load_frozen(self, renamed(source), np.zeros((1, PATCH_SIZE, PATCH_SIZE, 3)))


class TextTower(Frozen):
    """Maps the ids from `tokenize` to unit embeddings [B, D]."""

    sizes: Stack = BASE

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        states = TextEncoder(
            self.tuning, self.sizes, _VOCAB_SIZE, TEXT_LENGTH, _ACTIVATION, False, name="text_model"
        )(tokens)
        return unit(Linear(self.tuning, self.sizes.width, name="text_model.head")(states[:, -1]))

    @nn.nowrap
    def load(self, source: TensorSource) -> Any:
        return load_frozen(self, renamed(source), np.zeros((1, 1), np.int32))


IMAGES, TEXTS = ImageTower(Tuning()), TextTower(Tuning())


def tokenize(tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    """Token ids [B, 64], padded with the end token. SigLIP attends to padding, so keep it all."""
    tokens = np.full((len(texts), TEXT_LENGTH), _END_TOKEN, np.int32)
    for row, text in zip(tokens, texts, strict=True):
        ids = tokenizer.encode(text).ids[: TEXT_LENGTH - 1]
        row[: len(ids)] = ids
    return tokens
