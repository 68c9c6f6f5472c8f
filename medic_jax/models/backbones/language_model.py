"""A pretrained language model that writes a caption after a prompt of embeddings.

Its sequences are [B, K, L, D]: K beams for each of B pairs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.pretrained.layers import Frozen, repeated

_POSITION_AXIS = 4  # The position axis of the KV cache [B, K, layers, A, N, E].


class Reading(NamedTuple):
    states: jax.Array  # [B, K, L, D]
    key_values: KeyValues  # For these L positions: [B, K, layers, A, L, E]
    attention: jax.Array  # For each layer, averaged over heads: [B, K, layers, L, N]


class Past(NamedTuple):
    """What a layer may attend to beside its own input, and where that input begins."""

    caches: Sequence[KeyValues]  # Each is [B, K or 1, layers, A, N, E].
    mask: jax.Array  # [L, N + L]
    start: jax.Array | int

    def of_layer(self, index: jax.Array) -> list[KeyValues]:
        return [KeyValues(*(x[:, :, index] for x in cache)) for cache in self.caches]


def stacked(layer: Any, count: int) -> Any:
    """Repeats a layer from `(x, index, past, train)` to `(x, (key_values, attention))`."""
    return repeated(layer, count, train_at=4, in_axes=(0, nn.broadcast, nn.broadcast), out_axes=2)


class LanguageModel(Frozen):
    """A subclass defines `read`, and the matrices `words` and `head`, both [V, D], in `setup`."""

    def read(self, x: jax.Array, past: Past, *, train: bool) -> Reading:
        raise NotImplementedError

    def embed(self, tokens: jax.Array) -> jax.Array:
        return jnp.take(self.words, tokens, axis=0)

    def decode(
        self, prompt: jax.Array, tokens: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the logits [B, L, V] of `tokens`, and their attention to `prompt` [B, P, D]."""
        x, first = jnp.concatenate([prompt, self.embed(tokens)], 1), prompt.shape[1]
        states, _, attention = self._continue(x[:, None], train=train)
        return self._logits(states[:, 0, first:]), attention[:, 0, :, first:, :first].mean(1)

    def prefill(self, prompt: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        """Returns the prompt's keys and values, shared by a pair's beams, and an empty KV cache."""
        context = self._continue(prompt[:, None], train=False).key_values
        batch, _, layers, heads, _, width = context.keys.shape
        empty = jnp.zeros((batch, beams, layers, heads, length, width), context.keys.dtype)
        return context, KeyValues(empty, empty)

    def step(
        self, context: KeyValues, cache: KeyValues, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        def store(past: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(past, new, position, _POSITION_AXIS)

        x, start = self.embed(tokens[:, :, None]), context.keys.shape[_POSITION_AXIS] + position
        states, key_values, _ = self._continue(x, (context, cache), start, train=False)
        return self._logits(states[:, :, 0]), jax.tree.map(store, cache, key_values)

    def _continue(
        self,
        x: jax.Array,
        caches: Sequence[KeyValues] = (),
        start: jax.Array | int = 0,
        *,
        train: bool,
    ) -> Reading:
        """Reads `x` from position `start`. The `caches` are filled up to there."""
        length, slots = x.shape[2], sum(keys.shape[_POSITION_AXIS] for keys, _ in caches)
        filled = jnp.broadcast_to(jnp.arange(slots) < start, (length, slots))
        mask = jnp.concatenate([filled, jnp.tri(length, dtype=bool)], 1)
        return self.read(x.astype(jnp.float32), Past(caches, mask, start), train=train)

    def _logits(self, states: jax.Array) -> jax.Array:
        states = states.astype(self.head.dtype)
        return jnp.einsum("...d,vd->...v", states, self.head, preferred_element_type=jnp.float32)
