"""DIRL's caption decoder, which the aligner shares."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.interface import Decoding
from medic_jax.models.backbones.word_decoder import WordDecoder
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import Attention, sinusoids
from medic_jax.models.layers.linear import FeedForward, Linear, xavier
from medic_jax.text.vocabulary import PAD


def norm(dtype: DTypeLike) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, dtype=dtype)


def attention(settings: ModelSettings, dtype: DTypeLike, kernels: Kernels) -> Attention:
    # PyTorch initialises the three input projections as one Xavier matrix [3D, D].
    stacked = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")
    return Attention(settings, dtype, kernels, stacked, projects_output=True)


class DecoderLayer(nn.Module):
    """A post-norm layer in two halves, which teacher forcing and the cached step share."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels

    def setup(self) -> None:
        self.self_attention = attention(self.settings, self.dtype, self.kernels)
        self.cross_attention = attention(self.settings, self.dtype, self.kernels)
        self.feed_forward = FeedForward(self.settings.dropout, self.dtype, self.kernels)
        self.self_norm = norm(self.dtype)
        self.cross_norm = norm(self.dtype)
        self.out_norm = norm(self.dtype)
        self.drop = Dropout(self.settings.dropout)

    def read_words(
        self, x: jax.Array, words: KeyValues, mask: jax.Array, *, train: bool
    ) -> jax.Array:
        read, _ = self.self_attention(x, words, mask, train=train)
        return self.self_norm(x + self.drop(read, train=train))

    def read_images(
        self, text: jax.Array, images: KeyValues, *, train: bool
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the output, the state before the feed-forward block, and the attention."""
        read, weights = self.cross_attention(text, images, train=train)
        visual = self.cross_norm(text + self.drop(read, train=train))
        update = self.drop(self.feed_forward(visual, train=train), train=train)
        return self.out_norm(visual + update), visual, weights


class DirlDecoder(WordDecoder):
    """`Decoding.extras` holds the last layer's states before and after cross-attention."""

    def setup(self) -> None:
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        self.words = self.param("words", xavier, (len(self.vocabulary), settings.word_width))
        self.word_projection = Linear(settings.width, dtype, kernels)
        self.word_norm = norm(dtype)
        self.decoder = [
            DecoderLayer(settings, dtype, kernels) for _ in range(settings.decoder_layers)
        ]
        self.logits = Linear(len(self.vocabulary), dtype, kernels)
        self.drop = Dropout(settings.dropout)

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        text, (x, visual, weights) = self._teacher_force(memory, tokens, train=train)
        return Decoding(self.logits(x), weights.mean(1), extras=(text, visual))

    def _embed_words(self, tokens: jax.Array, positions: jax.Array, *, train: bool) -> jax.Array:
        x = jnp.take(self.words, tokens, axis=0)
        x = jnp.where(tokens[..., None] == PAD, jax.lax.stop_gradient(x), x)
        x += jnp.broadcast_to(sinusoids(positions, x.shape[-1]), x.shape)
        return self.drop(self.word_norm(self.word_projection(x)), train=train)
