"""SmolVLM's language model, which has Llama's architecture. Every linear layer has an adapter."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.attention import KeyValues
from medic_jax.models.backbones.language_model import LanguageModel, Past, Reading, stacked
from medic_jax.models.backbones.lora import LoraLinear
from medic_jax.models.backbones.smolvlm.architecture import Architecture
from medic_jax.pretrained.layers import Frozen, attend, split_heads


class RmsNorm(Frozen):
    epsilon: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = jnp.broadcast_to(self.weight("weight", x.shape[-1]), x.shape)
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.epsilon) * scale


def rotate(x: jax.Array, start: jax.Array | int, base: float) -> jax.Array:
    """The rotary position embedding of `x` [..., L, E], which begins at position `start`."""
    first, second = jnp.split(x.astype(jnp.float32), 2, -1)
    length, pairs = first.shape[-2:]
    frequencies = base ** -(jnp.arange(pairs) / pairs)
    angles = jnp.outer(start + jnp.arange(length), frequencies)
    cos, sin = (jnp.broadcast_to(wave(angles), first.shape) for wave in (jnp.cos, jnp.sin))
    turned = first * cos - second * sin, second * cos + first * sin
    return jnp.concatenate(turned, -1).astype(x.dtype)


class LlamaLayer(Frozen):
    architecture: Architecture

    @nn.compact
    def __call__(
        self, x: jax.Array, index: jax.Array, past: Past, train: bool
    ) -> tuple[jax.Array, tuple[KeyValues, jax.Array]]:
        tuning, sizes, groups = self.tuning, self.architecture.language, self.architecture.groups
        shared, (*lead, length, _) = sizes.heads // groups, x.shape

        def linear(name: str, features: int, x: jax.Array) -> jax.Array:
            return LoraLinear(tuning, features, use_bias=False, name=name)(x, train=train)

        y = RmsNorm(tuning, sizes.epsilon, name="input_layernorm")(x)
        queries, keys, values = (
            split_heads(linear(f"self_attn.{part}_proj", sizes.width // sizes.heads * n, y), n)
            for part, n in zip("qkv", (sizes.heads, groups, groups), strict=True)
        )
        queries, keys = (
            rotate(z, past.start, self.architecture.rope_base) for z in (queries, keys)
        )
        # The heads that share their keys and values attend as one head with a longer sequence.
        queries, own = queries.reshape(*lead, groups, shared * length, -1), KeyValues(keys, values)
        mask = jnp.tile(past.mask, (shared, 1))
        y, attention = attend(queries, [*past.of_layer(index), own], mask)
        y = jnp.moveaxis(y.reshape(*lead, shared, length, groups, -1), -4, -2).reshape(x.shape)
        x += linear("self_attn.o_proj", sizes.width, y)

        y = RmsNorm(tuning, sizes.epsilon, name="post_attention_layernorm")(x)
        gate, up = (linear(f"mlp.{part}_proj", sizes.hidden, y) for part in ("gate", "up"))
        x += linear("mlp.down_proj", sizes.width, nn.silu(gate) * up)
        return x, (own, attention.reshape(*lead, shared, length, -1).mean(-3))


class Llama(LanguageModel):
    architecture: Architecture

    def setup(self) -> None:
        sizes, words = self.architecture.language, self.architecture.words
        self.words = self.weight("embed_tokens.weight", words, sizes.width)
        self.head = self.weight("lm_head.weight", words, sizes.width)
        self.layers = stacked(LlamaLayer, sizes.layers)(self.tuning, self.architecture)
        self.norm = RmsNorm(self.tuning, sizes.epsilon)

    def read(self, x: jax.Array, past: Past, *, train: bool) -> Reading:
        x, kept = self.layers(x, jnp.arange(self.architecture.language.layers), past, train)
        return Reading(self.norm(x), *kept)
