"""BLIP-2: the ViT, the Q-Former and OPT, joined.

A frozen weight's path, joined with dots, is its name in a Transformers checkpoint.
"""

from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.errors import UserError
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import Architecture
from medic_jax.models.backbones.blip2.layers import LoraLinear
from medic_jax.models.backbones.blip2.opt import Opt
from medic_jax.models.backbones.blip2.qformer import QFormer
from medic_jax.pretrained.layers import Frozen, Linear, Tuning
from medic_jax.pretrained.vit import Vit

_POSITION_AXIS = 4  # The position axis of the KV cache [B, K, layers, A, N, E].


class Blip2(Frozen):
    architecture: Architecture

    def setup(self) -> None:
        tuning, sizes = self.tuning, self.architecture
        self.vision_model = Vit(tuning, sizes.vision, sizes.patch_size, adapter=LoraLinear)
        self.queries = self.weight("query_tokens", 1, sizes.queries, sizes.qformer.width)
        self.qformer = QFormer(tuning, sizes.qformer, sizes.cross_every)
        self.language_projection = Linear(tuning, sizes.language.width)
        self.opt = Opt(tuning, sizes, name="language_model.model.decoder")

    def __call__(self, pictures: jax.Array, tokens: jax.Array, *, train: bool) -> jax.Array:
        """The next-token logits [B, L, V] for `tokens` [B, L] and normalised images."""
        return self.decode(self.see(pictures, train=train), tokens, train=train)[0]

    def see(self, pictures: jax.Array, *, train: bool) -> jax.Array:
        return self.vision_model(pictures, train=train)

    def decode(
        self, seen: jax.Array, tokens: jax.Array, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Decodes `tokens` [B, L] with teacher forcing, given the ViT's output `seen` [B, N, D].

        Returns:
            The logits, and OPT's attention to `seen` [B, L, N], traced through the Q-Former.
        """
        self._check_length(tokens.shape[1])
        queries = self.architecture.queries
        prompt, query_attention = self._prompt(seen, train=train)
        x = jnp.concatenate([prompt, self.opt.embed(tokens)], 1)
        states, _, attention = self.opt(x[:, None], train=train)
        logits = self.opt.logits(states[:, 0, queries:])
        return logits, attention[:, 0, queries:, :queries] @ query_attention

    def prefill(self, seen: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        """Returns the prompt's keys and values, shared by a pair's beams, and an empty KV cache."""
        self._check_length(length)
        prompt, _ = self._prompt(seen, train=False)
        context = self.opt(prompt[:, None], train=False).key_values
        batch, _, layers, heads, _, width = context.keys.shape
        empty = jnp.zeros((batch, beams, layers, heads, length, width), context.keys.dtype)
        return context, KeyValues(empty, empty)

    def step(
        self, context: KeyValues, cache: KeyValues, tokens: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, KeyValues]:
        def store(past: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(past, new, position, _POSITION_AXIS)

        x, start = self.opt.embed(tokens[:, :, None]), self.architecture.queries + position
        states, key_values, _ = self.opt(x, (context, cache), start, train=False)
        return self.opt.logits(states[:, :, 0]), jax.tree.map(store, cache, key_values)

    def _prompt(self, seen: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        queries = jnp.tile(self.queries, (len(seen), 1, 1))
        queries, query_attention = self.qformer(queries, seen, train=train)
        return self.language_projection(queries), query_attention

    def _check_length(self, length: int) -> None:
        if length > (limit := self.architecture.positions - self.architecture.queries):
            raise UserError(
                f"This BLIP-2 has positions for {limit} tokens, and data.max_length is {length}. "
                "Lower it."
            )


def frozen_shapes(architecture: Architecture, tuning: Tuning) -> dict[str, Any]:
    """The shape and dtype of each leaf of the `frozen` collection."""

    def init() -> Any:
        pictures = jnp.zeros((1, architecture.image_size, architecture.image_size, 3))
        network, tokens = Blip2(tuning, architecture, parent=None), jnp.zeros((1, 1), jnp.int32)
        return network.init(jax.random.key(0), pictures, tokens, train=False)["frozen"]

    return jax.eval_shape(init)
