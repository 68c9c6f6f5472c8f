"""Reductions that the losses share. All compute in float32, and none divides by zero."""

import jax
import jax.numpy as jnp

from medic_jax.text.vocabulary import PAD

Losses = dict[str, jax.Array]


def inverse_norm(squared_norm: jax.Array) -> jax.Array:
    """1 / norm, with a finite value and gradient at zero."""
    return jax.lax.rsqrt(jnp.maximum(squared_norm, 1e-18))


def unit(x: jax.Array) -> jax.Array:
    """`x` scaled to length 1 along its last axis. Zero stays zero."""
    x = x.astype(jnp.float32)
    return x * inverse_norm(jnp.sum(x * x, -1, keepdims=True))


def masked_mean(x: jax.Array, mask: jax.Array, axis: int | None = None) -> jax.Array:
    """The mean of `x` where `mask` is true, or 0 where it is true nowhere."""
    return jnp.sum(jnp.where(mask, x, 0), axis) / jnp.maximum(jnp.sum(mask, axis), 1)


def cross_entropy(logits: jax.Array, classes: jax.Array) -> jax.Array:
    import optax  # Slow to import, and only training needs it.

    return optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), classes)


def binary_cross_entropy(logits: jax.Array, truth: jax.Array) -> jax.Array:
    import optax

    return optax.sigmoid_binary_cross_entropy(logits, truth)


def info_nce(scores: jax.Array) -> jax.Array:
    """How badly each row of `scores` [B, B] picks out its own column."""
    return cross_entropy(scores, jnp.arange(len(scores))).mean()


def caption_loss(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """Next-word cross-entropy of `logits` [B, L, V], over all real words of `tokens` [B, L]."""
    targets = tokens[:, 1:]
    return masked_mean(cross_entropy(logits[:, :-1], targets), targets != PAD)
