"""OPT, the language model of BLIP-2."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.blip2.architecture import Architecture, Stack
from medic_jax.models.backbones.language_model import LanguageModel, Past, Reading, stacked
from medic_jax.models.backbones.lora import LoraLinear
from medic_jax.models.dropout import Dropout
from medic_jax.pretrained.layers import Frozen, LayerNorm, Linear, add, attend, split_heads

FIRST_POSITION = 2  # OPT never reads the first two rows of its position table.


class OptLayer(Frozen):
    sizes: Stack

    @nn.compact
    def __call__(
        self, x: jax.Array, index: jax.Array, past: Past, train: bool
    ) -> tuple[jax.Array, tuple[KeyValues, jax.Array]]:
        tuning, sizes, drop = self.tuning, self.sizes, Dropout(self.tuning.dropout)
        y = LayerNorm(tuning, sizes.epsilon, name="self_attn_layer_norm")(x)
        maps = [LoraLinear(tuning, sizes.width, name=f"self_attn.{part}_proj") for part in "qkv"]
        queries, keys, values = (split_heads(each(y, train=train), sizes.heads) for each in maps)
        own = KeyValues(keys, values)
        y, attention = attend(queries, [*past.of_layer(index), own], past.mask)
        x += drop(Linear(tuning, sizes.width, name="self_attn.out_proj")(y), train=train)

        y = LayerNorm(tuning, sizes.epsilon, name="final_layer_norm")(x)
        y = nn.relu(Linear(tuning, sizes.hidden, name="fc1")(y))
        x += drop(Linear(tuning, sizes.width, name="fc2")(y), train=train)
        return x, (own, attention)


class Opt(LanguageModel):
    architecture: Architecture

    def setup(self) -> None:
        sizes, rows = self.architecture.language, FIRST_POSITION + self.architecture.positions
        self.words = self.weight("embed_tokens.weight", self.architecture.words, sizes.width)
        self.head = self.words
        self.positions = self.weight("embed_positions.weight", rows, sizes.width)
        self.layers = stacked(OptLayer, sizes.layers)(self.tuning, sizes)
        self.final_layer_norm = LayerNorm(self.tuning, sizes.epsilon)

    def read(self, x: jax.Array, past: Past, *, train: bool) -> Reading:
        first = FIRST_POSITION + past.start
        x = add(x, jax.lax.dynamic_slice_in_dim(self.positions, first, x.shape[2]))
        x, kept = self.layers(x, jnp.arange(self.architecture.language.layers), past, train)
        return Reading(self.final_layer_norm(x), *kept)
