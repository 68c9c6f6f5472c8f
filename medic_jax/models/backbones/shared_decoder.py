"""The post-norm caption decoder that SCORER and SMART share."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blocks import Affine, gelu, layer_norm
from medic_jax.models.backbones.initializers import initializers
from medic_jax.models.backbones.interface import Decoding
from medic_jax.models.backbones.word_decoder import WordDecoder
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import Attention, sinusoids

SHARED_DEFAULTS: Mapping[str, Any] = {
    "model.width": 512,
    "model.heads": 8,
    "model.decoder_layers": 2,
    "model.word_width": 300,
    "model.dropout": 0.1,
    "model.coordinates": True,
    "optimizer.learning_rate": 2e-4,
    "optimizer.schedule": "steps",
    "optimizer.weight_decay": 0.0,
}


class LayerOutput(NamedTuple):
    states: jax.Array  # [B, L, D]
    attention: jax.Array  # Over the memory [B, A, L, N].
    class_logits: jax.Array | None  # The next word's part of speech, if the layer has a switch.


class DecoderLayer(nn.Module):
    """A layer in two halves, which teacher forcing and the cached step share."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels
    switch_type: type[nn.Module] | None

    def setup(self) -> None:
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        init = initializers(settings).decoder
        self.self_attention = Attention(settings, dtype, kernels, init)
        self.self_norm = layer_norm(dtype)
        self.cross_attention = Attention(settings, dtype, kernels, init)
        self.switch = self.switch_type(settings, dtype, kernels) if self.switch_type else None
        self.cross_norm = layer_norm(dtype)
        self.hidden = Affine(settings.width, dtype, kernels, init)
        self.out = Affine(settings.width, dtype, kernels, init)
        self.out_norm = layer_norm(dtype)
        self.drop = Dropout(settings.dropout)

    def read_words(
        self, x: jax.Array, words: KeyValues, mask: jax.Array, *, train: bool
    ) -> jax.Array:
        read, _ = self.self_attention(x, words, mask, train=train)
        return self.self_norm(x + read)

    def read_images(self, text: jax.Array, images: KeyValues, *, train: bool) -> LayerOutput:
        read, attention = self.cross_attention(text, images, train=train)
        class_logits = None
        if self.switch is not None:
            read, class_logits = self.switch(text, read, train=train)
        # As published, the residual connection skips only the second of the two linear layers.
        hidden = gelu(self.hidden(self.cross_norm(text + read)))
        states = self.out_norm(hidden + self.drop(self.out(hidden), train=train))
        return LayerOutput(states, attention, class_logits)


class SharedDecoder(WordDecoder):
    """The decoding half of a backbone. `Decoding.extras` is the last `LayerOutput`.

    Attributes:
        switch_type: A module that each layer applies to its cross-attention output, as in SMART.
    """

    switch_type: ClassVar[type[nn.Module] | None] = None

    def setup(self) -> None:
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        inits = initializers(settings)
        self.words = self.param("words", inits.words, (len(self.vocabulary), settings.word_width))
        self.word_projection = Affine(settings.width, dtype, kernels, inits.decoder)
        self.word_norm = layer_norm(dtype)
        self.decoder = [
            DecoderLayer(settings, dtype, kernels, self.switch_type)
            for _ in range(settings.decoder_layers)
        ]
        self.logits = Affine(len(self.vocabulary), dtype, kernels, inits.decoder)
        self.drop = Dropout(settings.dropout)

    def decode(self, memory: jax.Array, tokens: jax.Array, *, train: bool) -> Decoding:
        _, output = self._teacher_force(memory, tokens, train=train)
        return Decoding(self.logits(output.states), output.attention.mean(1), extras=output)

    def _embed_words(self, tokens: jax.Array, positions: jax.Array, *, train: bool) -> jax.Array:
        x = jnp.take(self.words, tokens, axis=0)
        x += jnp.broadcast_to(sinusoids(positions, x.shape[-1]), x.shape)
        return self.word_norm(self.drop(self.word_projection(x), train=train))
