"""OPT, the language model. Its sequences are [B, K, L, D]: K beams for each of B pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import Architecture, Stack
from medic_jax.models.backbones.blip2.layers import LoraLinear
from medic_jax.models.dropout import Dropout
from medic_jax.pretrained.layers import (
    Frozen,
    LayerNorm,
    Linear,
    add,
    attend,
    repeated,
    split_heads,
)

FIRST_POSITION = 2  # OPT never reads the first two rows of its position table.


class Reading(NamedTuple):
    states: jax.Array  # [B, K, L, D]
    key_values: KeyValues  # For these L positions: [B, K, layers, A, L, E]
    attention: jax.Array  # Averaged over layers and heads: [B, K, L, N]


class OptLayer(Frozen):
    sizes: Stack

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        index: jax.Array,
        earlier: Sequence[KeyValues],
        mask: jax.Array,
        train: bool,
    ) -> tuple[jax.Array, tuple[KeyValues, jax.Array]]:
        tuning, sizes, drop = self.tuning, self.sizes, Dropout(self.tuning.dropout)
        y = LayerNorm(tuning, sizes.epsilon, name="self_attn_layer_norm")(x)
        maps = [LoraLinear(tuning, sizes.width, name=f"self_attn.{part}_proj") for part in "qkv"]
        queries, keys, values = (split_heads(each(y, train=train), sizes.heads) for each in maps)
        own = KeyValues(keys, values)
        past = jax.tree.map(lambda every_layer: every_layer[:, :, index], earlier)
        y, attention = attend(queries, [*past, own], mask)
        x += drop(Linear(tuning, sizes.width, name="self_attn.out_proj")(y), train=train)

        y = LayerNorm(tuning, sizes.epsilon, name="final_layer_norm")(x)
        y = nn.relu(Linear(tuning, sizes.hidden, name="fc1")(y))
        x += drop(Linear(tuning, sizes.width, name="fc2")(y), train=train)
        return x, (own, attention)


class Opt(Frozen):
    architecture: Architecture

    def setup(self) -> None:
        sizes, rows = self.architecture.language, FIRST_POSITION + self.architecture.positions
        self.words = self.weight("embed_tokens.weight", self.architecture.words, sizes.width)
        self.positions = self.weight("embed_positions.weight", rows, sizes.width)
        in_axes = (0, nn.broadcast, nn.broadcast, nn.broadcast)
        layers = repeated(OptLayer, sizes.layers, train_at=5, in_axes=in_axes, out_axes=2)
        self.layers = layers(self.tuning, sizes)
        self.final_layer_norm = LayerNorm(self.tuning, sizes.epsilon)

    def __call__(
        self,
        x: jax.Array,
        earlier: Sequence[KeyValues] = (),
        start: jax.Array | int = 0,
        *,
        train: bool,
    ) -> Reading:
        """Runs the decoder on the embeddings `x`, which begin at position `start`.

        Args:
            earlier: KV caches [B, K or 1, layers, A, N, E], which together begin at position 0.
                Their entries from `start` on are unfilled, and are masked out.
        """
        length, slots = x.shape[2], sum(keys.shape[4] for keys, _ in earlier)
        filled = jnp.broadcast_to(jnp.arange(slots) < start, (length, slots))
        mask = jnp.concatenate([filled, jnp.tri(length, dtype=bool)], 1)
        positions = jax.lax.dynamic_slice_in_dim(self.positions, FIRST_POSITION + start, length)
        x = add(x.astype(jnp.float32), positions)
        indices = jnp.arange(self.architecture.language.layers)
        x, (key_values, attention) = self.layers(x, indices, earlier, mask, train)
        return Reading(self.final_layer_norm(x), key_values, attention.mean(2))

    def embed(self, tokens: jax.Array) -> jax.Array:
        return jnp.take(self.words, tokens, axis=0)

    def logits(self, states: jax.Array) -> jax.Array:
        states = states.astype(self.words.dtype)
        return jnp.einsum("...d,vd->...v", states, self.words, preferred_element_type=jnp.float32)
