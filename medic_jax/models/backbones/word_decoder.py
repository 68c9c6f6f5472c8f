"""Teacher forcing and KV-cached decoding for a stack of transformer decoder layers."""

from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.interface import Backbone
from medic_jax.text.vocabulary import PAD


class WordDecoder(Backbone):
    """A decoder whose subclass sets up `decoder`, a list of layers, and `logits`, the output layer.

    A layer has a `self_attention` and a `cross_attention` that project keys and values, and two
    halves: `read_words`, and `read_images`, whose first result is the layer's output.
    """

    def prefill(
        self, memory: jax.Array, beams: int, length: int
    ) -> tuple[list[KeyValues], list[KeyValues]]:
        heads, width = self.settings.heads, self.settings.width
        empty = jnp.zeros((len(memory), beams, heads, length, width // heads), self.dtype)
        context = [layer.cross_attention.project(memory) for layer in self.decoder]
        return context, [KeyValues(empty, empty) for _ in self.decoder]

    def step(
        self,
        context: list[KeyValues],
        cache: list[KeyValues],
        tokens: jax.Array,
        position: jax.Array,
    ) -> tuple[jax.Array, list[KeyValues]]:
        def store(past: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(past, new, position, axis=3)

        mask = jnp.arange(cache[0].keys.shape[3]).reshape(1, 1, 1, 1, -1) <= position
        x, updated = self._embed_words(tokens, position, train=False), []
        for layer, images, words in zip(self.decoder, context, cache, strict=True):
            # Each beam has its own KV cache, but a pair's beams share its image keys and values.
            words = jax.tree.map(store, words, layer.self_attention.project(x[:, :, None]))
            text = layer.read_words(x[:, :, None], words, mask, train=False)[:, :, 0]
            x = layer.read_images(text, images, train=False)[0]
            updated.append(words)
        return self.logits(x), updated

    def _teacher_force(
        self, memory: jax.Array, tokens: jax.Array, *, train: bool
    ) -> tuple[jax.Array, Any]:
        """Returns the results of the last layer's `read_words` and `read_images`."""
        positions = jnp.arange(tokens.shape[1])
        causal = positions[:, None] >= positions[None, :]
        mask = causal[None, None] & (tokens != PAD)[:, None, None, :]
        x = self._embed_words(tokens, positions, train=train)
        for layer in self.decoder:
            text = layer.read_words(x, layer.self_attention.project(x), mask, train=train)
            output = layer.read_images(text, layer.cross_attention.project(memory), train=train)
            x = output[0]
        return text, output

    def _embed_words(self, tokens: jax.Array, positions: jax.Array, *, train: bool) -> jax.Array:
        raise NotImplementedError
