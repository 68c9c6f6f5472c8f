"""BLIP-2: the ViT, the Q-Former and OPT, joined.

A frozen weight's path, joined with dots, is its name in a Transformers checkpoint.
"""

import jax
import jax.numpy as jnp

from medic_jax.errors import UserError
from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import Architecture
from medic_jax.models.backbones.blip2.opt import Opt
from medic_jax.models.backbones.blip2.qformer import QFormer
from medic_jax.models.backbones.lora import LoraLinear
from medic_jax.pretrained.layers import Frozen, Linear
from medic_jax.pretrained.vit import Vit


class Blip2(Frozen):
    architecture: Architecture

    def setup(self) -> None:
        tuning, sizes = self.tuning, self.architecture
        self.vision_model = Vit(tuning, sizes.vision, sizes.patch_size, adapter=LoraLinear)
        self.queries = self.weight("query_tokens", 1, sizes.queries, sizes.qformer.width)
        self.qformer = QFormer(tuning, sizes.qformer, sizes.cross_every)
        self.language_projection = Linear(tuning, sizes.language.width)
        self.language = Opt(tuning, sizes, name="language_model.model.decoder")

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
        prompt, query_attention = self._prompt(seen, train=train)
        logits, attention = self.language.decode(prompt, tokens, train=train)
        return logits, attention @ query_attention

    def prefill(self, seen: jax.Array, beams: int, length: int) -> tuple[KeyValues, KeyValues]:
        self._check_length(length)
        return self.language.prefill(self._prompt(seen, train=False)[0], beams, length)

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
