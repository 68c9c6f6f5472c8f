"""DIRL (Tu et al., ECCV 2024): distractor-immune features and a contrastive decoder."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.backbones.blocks import Embedder
from medic_jax.models.backbones.dirl_decoder import DirlDecoder, attention, norm
from medic_jax.models.backbones.interface import Decoding, Encoding, Targets
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import FeedForward, xavier
from medic_jax.models.medic import Feature, FeatureProjection
from medic_jax.models.ops import Losses, contract, info_nce

OFF_DIAGONAL_WEIGHT = 0.003
CONTRAST_TEMPERATURE = 0.5


def decorrelation_loss(before: jax.Array, after: jax.Array) -> jax.Array:
    """Pushes the cross-correlation of the two images' channels [..., D] towards the identity."""

    def centre(x: jax.Array) -> jax.Array:
        x = x.reshape(-1, x.shape[-1])
        return (x - x.mean(0, keepdims=True, dtype=jnp.float32)).astype(x.dtype)

    def inverse_deviation(x: jax.Array) -> jax.Array:
        variance = jnp.sum(x.astype(jnp.float32) ** 2, 0) / max(len(x) - 1, 1)
        return jax.lax.rsqrt(jnp.maximum(variance, 1e-12))

    before, after = centre(before), centre(after)
    covariance = contract("nc,nd->cd", before, after) / len(before)
    correlation = covariance * jnp.outer(inverse_deviation(before), inverse_deviation(after))
    identity = jnp.eye(len(correlation))
    return jnp.sum((correlation - identity) ** 2 * jnp.where(identity, 1, OFF_DIAGONAL_WEIGHT))


def contrastive_loss(text: jax.Array, visual: jax.Array) -> jax.Array:
    """DIRL's CCR loss: InfoNCE between decoder states [B, L, D] before and after cross-attention.

    Padding counts in the means, as it does in the authors' code.
    """
    scores = text.mean(1, dtype=jnp.float32) @ visual.mean(1, dtype=jnp.float32).T
    return info_nce((scores + scores.T) / (2 * CONTRAST_TEMPERATURE))


class EncoderLayer(nn.Module):
    """Each image of [B, 2, N, D] attends to the other."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    def setup(self) -> None:
        self.attention = attention(self.settings, self.dtype, self.kernels)
        self.norm = norm(self.dtype)
        self.drop = Dropout(self.settings.dropout)

    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        read, _ = self.attention(images, self.attention.project(images[:, ::-1]), train=train)
        return self.norm(images + self.drop(read, train=train))


class Dirl(DirlDecoder):
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.width": 512,
        "model.heads": 8,
        "model.encoder_layers": 2,
        "model.decoder_layers": 2,
        "model.word_width": 300,
        "model.dropout": 0.1,
        "model.coordinates": False,
        "optimizer.learning_rate": 2e-4,
        "optimizer.schedule": "polynomial",
        "optimizer.weight_decay": 0.0,
    }
    loss_weights: ClassVar[Mapping[str, float]] = {"decorrelation": 0.03, "ccr": 0.05}

    def setup(self) -> None:
        super().setup()
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        self.embedder = Embedder(settings.width, dtype, kernels, xavier, xavier)
        self.decorrelation_head = FeedForward(settings.dropout, dtype, kernels)
        self.encoder = [
            EncoderLayer(settings, dtype, kernels) for _ in range(settings.encoder_layers)
        ]
        self.memory_projection = FeatureProjection(settings.width, dtype, kernels)
        self.memory_norm = norm(dtype)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        embedded = self.embedder(jnp.stack([before, after], 1))
        x = embedded.reshape(len(embedded), 2, -1, embedded.shape[-1])
        for layer in self.encoder:
            x = layer(x, train=train)
        difference = embedded - x.reshape(embedded.shape)
        return Encoding(difference[:, 0], difference[:, 1], extras=embedded)

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        paired = jnp.concatenate([encoding.before, encoding.after], -1)
        x = self.memory_projection(paired, medic_feature)
        x = self.memory_norm(x.reshape(len(x), -1, x.shape[-1]))
        return nn.relu(self.drop(x, train=train))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        projected = self.decorrelation_head(encoding.extras, train=train)
        return {
            **super().losses(encoding, decoding, targets, train=train),
            "decorrelation": decorrelation_loss(projected[:, 0], projected[:, 1]),
            "ccr": contrastive_loss(*decoding.extras),
        }
