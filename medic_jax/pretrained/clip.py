"""CLIP (Radford et al., 2021). The sizes of its two encoders are read from their weights."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.pretrained.layers import Frozen, Stack, Tuning, project, unit
from medic_jax.pretrained.parameters import Renamed, TensorSource, load_frozen
from medic_jax.pretrained.vit import TextEncoder, Vit

Shapes = Mapping[str, tuple[int, ...]]

MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

_NAMES = {
    "position_embedding": "position_embedding.weight",
    "self_attn.projection": "self_attn.out_proj",
}
_QKV = tuple(f"self_attn.{part}_proj" for part in "qkv")


def renamed(source: TensorSource) -> TensorSource:
    """Adapts a source that uses CLIP's tensor names, which SigLIP shares."""
    return Renamed(source, _NAMES, _QKV)


@dataclasses.dataclass(frozen=True)
class Tower:
    """The settings of an encoder that cannot be inferred from the shapes of its weights."""

    heads: int
    activation: str

    def sizes(self, shapes: Shapes, model: str) -> Stack:
        layers = sum(name.startswith(model) and name.endswith("fc1.weight") for name in shapes)
        hidden, width = shapes[f"{model}.encoder.layers.0.mlp.fc1.weight"]
        return Stack(width, hidden, layers, self.heads, epsilon=1e-5)


class ImageTower(Frozen):
    """Maps normalised images [B, size, size, 3] to unit embeddings."""

    sizes: Stack
    activation: str
    patch_size: int
    size: int
    features: int

    @classmethod
    def build(cls, shapes: Shapes, tower: Tower) -> "ImageTower":
        patch_size = shapes["vision_model.embeddings.patch_embedding.weight"][-1]
        grid = math.isqrt(shapes["vision_model.embeddings.position_embedding.weight"][0] - 1)
        sizes, features = tower.sizes(shapes, "vision_model"), shapes["visual_projection.weight"][0]
        return cls(Tuning(), sizes, tower.activation, patch_size, grid * patch_size, features)

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        tokens = Vit(
            self.tuning,
            self.sizes,
            self.patch_size,
            activation=self.activation,
            input_norm=True,
            name="vision_model",
        )(images)
        weight = self.weight("visual_projection.weight", self.features, self.sizes.width)
        return unit(project(tokens[:, 0], weight))

    @nn.nowrap
    def load(self, source: TensorSource) -> Any:
        def without_patch_bias(name: str, shape: tuple[int, ...]) -> np.ndarray:
            return np.zeros(shape) if "patch_embedding.bias" in name else source(name, shape)

        sample = np.zeros((1, self.size, self.size, 3))
        return load_frozen(self, renamed(without_patch_bias), sample)


class TextTower(Frozen):
    """Maps token ids [B, L], with end tokens at positions `ends` [B], to unit embeddings."""

    sizes: Stack
    activation: str
    vocab_size: int
    length: int
    features: int

    @classmethod
    def build(cls, shapes: Shapes, tower: Tower) -> "TextTower":
        vocab_size, length = (
            shapes[f"text_model.embeddings.{kind}_embedding.weight"][0]
            for kind in ("token", "position")
        )
        sizes, features = tower.sizes(shapes, "text_model"), shapes["text_projection.weight"][0]
        return cls(Tuning(), sizes, tower.activation, vocab_size, length, features)

    @nn.compact
    def __call__(self, tokens: jax.Array, ends: jax.Array) -> jax.Array:
        sizes = self.sizes
        states = TextEncoder(
            self.tuning,
            sizes,
            self.vocab_size,
            self.length,
            self.activation,
            True,
            name="text_model",
        )(tokens)
        weight = self.weight("text_projection.weight", self.features, sizes.width)
        return unit(project(states[jnp.arange(len(states)), ends], weight))

    @nn.nowrap
    def load(self, source: TensorSource) -> Any:
        return load_frozen(self, renamed(source), np.zeros((1, 1), int), np.zeros(1, int))
