"""DIRL (Tu et al., ECCV 2024): distractor-immune features and a contrastive decoder."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.backbones.interface import Decoding, Encoding, Targets
from medic_jax.models.backbones.word_decoder import WordDecoder
from medic_jax.models.dropout import Dropout
from medic_jax.models.layers import Attention, FeedForward, KeyValues, Linear, sinusoids, xavier
from medic_jax.models.ops import Losses, info_nce
from medic_jax.models.products import Mixture, row_products
from medic_jax.text import PAD

OFF_DIAGONAL_WEIGHT = 0.003
CONTRAST_TEMPERATURE = 0.5


def decorrelation_loss(before: jax.Array, after: jax.Array) -> jax.Array:
    """Asks each channel of [..., D] to correlate across the two images, and with no other."""

    def standardise(x: jax.Array) -> jax.Array:
        x = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        x -= x.mean(0, keepdims=True)
        variance = jnp.sum(x * x, 0, keepdims=True) / max(len(x) - 1, 1)
        return x * jax.lax.rsqrt(jnp.maximum(variance, 1e-12))

    before, after = standardise(before), standardise(after)
    correlation = row_products(before, after) / len(before)
    identity = jnp.eye(len(correlation))
    return jnp.sum((correlation - identity) ** 2 * jnp.where(identity, 1, OFF_DIAGONAL_WEIGHT))


def contrastive_loss(text: jax.Array, visual: jax.Array) -> jax.Array:
    """CCR, between decoder states [B, L, D] before and after they read the images.

    Padding counts in the means, as it does in the authors' code.
    """
    scores = text.mean(1, dtype=jnp.float32) @ visual.mean(1, dtype=jnp.float32).T
    return info_nce((scores + scores.T) / (2 * CONTRAST_TEMPERATURE))


def _norm(dtype: DTypeLike, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, dtype=dtype, name=name)


def _attention(settings: ModelSettings, dtype: DTypeLike) -> Attention:
    return Attention(settings.width, settings.heads, settings.dropout, dtype)


class Embedder(nn.Module):
    """Projects features [..., H, W, C] to the model's width and adds their column and row."""

    width: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        *_, height, width, _ = features.shape
        columns = self.param("columns", xavier, (width, self.width // 2))
        rows = self.param("rows", xavier, (height, self.width // 2))
        positions = jnp.concatenate(jnp.broadcast_arrays(columns[None], rows[:, None]), -1)
        x = Linear(self.width, self.dtype, name="projection")(features)
        return x + jnp.broadcast_to(positions.astype(self.dtype), x.shape)


class EncoderLayer(nn.Module):
    """Each image of [B, 2, N, D] attends to the other."""

    settings: ModelSettings
    dtype: DTypeLike

    def setup(self) -> None:
        self.attention = _attention(self.settings, self.dtype)
        self.norm = _norm(self.dtype)
        self.drop = Dropout(self.settings.dropout)

    def __call__(self, images: jax.Array, *, train: bool) -> jax.Array:
        read, _ = self.attention(images, self.attention.project(images[:, ::-1]), train=train)
        return self.norm(images + self.drop(read, train=train))


class DecoderLayer(nn.Module):
    """A post-norm layer in two halves, which teacher forcing and the cached step share."""

    settings: ModelSettings
    dtype: DTypeLike

    def setup(self) -> None:
        self.self_attention = _attention(self.settings, self.dtype)
        self.cross_attention = _attention(self.settings, self.dtype)
        self.feed_forward = FeedForward(self.settings.dropout, self.dtype)
        self.self_norm = _norm(self.dtype)
        self.cross_norm = _norm(self.dtype)
        self.out_norm = _norm(self.dtype)
        self.drop = Dropout(self.settings.dropout)

    def read_words(
        self, x: jax.Array, words: KeyValues, mask: jax.Array, *, train: bool
    ) -> jax.Array:
        read, _ = self.self_attention(x, words, mask, train=train)
        return self.self_norm(x + self.drop(read, train=train))

    def read_images(
        self, text: jax.Array, images: KeyValues, *, train: bool
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The layer's output, its state before the feed-forward block, and its attention."""
        read, attention = self.cross_attention(text, images, train=train)
        visual = self.cross_norm(text + self.drop(read, train=train))
        update = self.drop(self.feed_forward(visual, train=train), train=train)
        return self.out_norm(visual + update), visual, attention


class Dirl(WordDecoder):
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
        settings, dtype = self.settings, self.dtype
        self.embedder = Embedder(settings.width, dtype)
        self.decorrelation_head = FeedForward(settings.dropout, dtype)
        self.encoder = [EncoderLayer(settings, dtype) for _ in range(settings.encoder_layers)]
        self.memory_projection = Linear(settings.width, dtype)
        self.memory_norm = _norm(dtype)
        self.words = self.param("words", xavier, (len(self.vocabulary), settings.word_width))
        self.word_projection = Linear(settings.width, dtype)
        self.word_norm = _norm(dtype)
        self.decoder = [DecoderLayer(settings, dtype) for _ in range(settings.decoder_layers)]
        self.logits = Linear(len(self.vocabulary), dtype)
        self.drop = Dropout(settings.dropout)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        embedded = self.embedder(jnp.stack([before, after], 1))
        x = embedded.reshape(len(embedded), 2, -1, embedded.shape[-1])
        for layer in self.encoder:
            x = layer(x, train=train)
        difference = embedded - x.reshape(embedded.shape)
        return Encoding(difference[:, 0], difference[:, 1], extras=embedded)

    def memory(
        self, encoding: Encoding, medic_feature: Mixture | None, *, train: bool
    ) -> jax.Array:
        paired = jnp.concatenate([encoding.before, encoding.after], -1)
        x = self.memory_projection(paired, medic_feature)
        x = self.memory_norm(x.reshape(len(x), -1, x.shape[-1]))
        return nn.relu(self.drop(x, train=train))

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        text, (x, visual, attention) = self._teacher_force(memory, tokens, train=train)
        return Decoding(self.logits(x), attention.mean(1), extras=(text, visual))

    def losses(
        self, encoding: Encoding, decoding: Decoding, targets: Targets, *, train: bool
    ) -> Losses:
        projected = self.decorrelation_head(encoding.extras, train=train)
        return {
            **super().losses(encoding, decoding, targets, train=train),
            "decorrelation": decorrelation_loss(projected[:, 0], projected[:, 1]),
            "ccr": contrastive_loss(*decoding.extras),
        }

    def _embed_words(self, tokens: jax.Array, positions: jax.Array, *, train: bool) -> jax.Array:
        x = jnp.take(self.words, tokens, axis=0)
        x = jnp.where(tokens[..., None] == PAD, jax.lax.stop_gradient(x), x)
        x += jnp.broadcast_to(sinusoids(positions, x.shape[-1]), x.shape)
        return self.drop(self.word_norm(self.word_projection(x)), train=train)
