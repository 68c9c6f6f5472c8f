"""Scaled dot-product attention, as functions without parameters."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.dropout import drop
from medic_jax.models.ops import contract


class KeyValues(NamedTuple):
    """Projected keys and values, each [..., A, N, E]. A decoder's KV cache is made of these."""

    keys: jax.Array
    values: jax.Array


def split_heads(x: jax.Array, heads: int) -> jax.Array:
    """Rearranges [..., N, D] as [..., A, N, E]."""
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def join_heads(x: jax.Array) -> jax.Array:
    """Rearranges [..., A, N, E] as [..., N, D]."""
    x = x.swapaxes(-2, -3)
    return x.reshape(*x.shape[:-2], -1)


def attention_scores(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """Scaled dot products [..., L, N], in float32."""
    queries /= math.sqrt(queries.shape[-1])
    return contract("...le,...ne->...ln", queries, keys)


def attention_weights(
    queries: jax.Array, keys: jax.Array, mask: jax.Array | None = None
) -> jax.Array:
    scores = attention_scores(queries, keys)
    if mask is not None:
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return nn.softmax(scores)


def attend(queries: jax.Array, source: KeyValues) -> jax.Array:
    """Attention without a mask or dropout."""
    return attention_weights(queries, source.keys).astype(queries.dtype) @ source.values


def attend_with_dropout(
    queries: jax.Array, source: KeyValues, key: jax.Array, rate: float
) -> jax.Array:
    """Attention without a mask."""
    weights = attention_weights(queries, source.keys).astype(queries.dtype)
    return drop(weights, key, rate) @ source.values
