"""Matrix products, convolution, and the float32 reductions that the losses share."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

Losses = dict[str, jax.Array]


def project(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """Multiplies `x` [..., C] by `matrix` [C, F], in the dtype of `x`."""
    return x @ matrix.astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def contract(subscripts: str, x: jax.Array, y: jax.Array) -> jax.Array:
    """An einsum that sums in float32, and whose gradient multiplies in the operands' dtype too.

    JAX's own gradient would widen a bfloat16 operand, to multiply it by the float32 cotangent.
    """
    return jnp.einsum(subscripts, x, y, preferred_element_type=jnp.float32)


@contract.defjvp
def _contract_tangent(subscripts: str, inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    _, tangent = jax.jvp(functools.partial(jnp.einsum, subscripts), inputs, tangents)
    return contract(subscripts, *inputs), tangent.astype(jnp.float32)


def match_tokens(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """SCORER's similarity [X, Y] of each set of `queries` [X, N, D] to each of `keys` [Y, M, D].

    Every token scores its dot product with its best match in the other set.
    """
    products = jnp.einsum("xnd,ymd->xynm", queries, keys, preferred_element_type=jnp.float32)
    return (products.max(3).mean(2) + products.max(2).mean(2)) / 2


def convolve(grid: jax.Array, kernel: jax.Array) -> jax.Array:
    """A zero-padded convolution of `grid` [B, H, W, C] with `kernel` [3, 3, C, F]."""
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(grid, kernel, (1, 1), "SAME", dimension_numbers=layout)


def inverse_norm(squared_norm: jax.Array) -> jax.Array:
    """Returns 1 / norm, with a finite value and gradient at zero."""
    return jax.lax.rsqrt(jnp.maximum(squared_norm, 1e-18))


def unit(x: jax.Array) -> jax.Array:
    """Scales `x` to length 1 along its last axis. Zero stays zero."""
    x = x.astype(jnp.float32)
    return x * inverse_norm(jnp.sum(x * x, -1, keepdims=True))


def masked_mean(x: jax.Array, mask: jax.Array, axis: int | None = None) -> jax.Array:
    """The mean of `x` where `mask` is true, or 0 where it is true nowhere."""
    return jnp.sum(jnp.where(mask, x, 0), axis) / jnp.maximum(jnp.sum(mask, axis), 1)


def cross_entropy(logits: jax.Array, classes: jax.Array) -> jax.Array:
    """Both cross-entropies avoid Optax, which is slow to import and not needed for captioning."""
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(log_probabilities, classes[..., None], -1)[..., 0]


def binary_cross_entropy(logits: jax.Array, truth: jax.Array) -> jax.Array:
    return truth * jax.nn.softplus(-logits) + (1 - truth) * jax.nn.softplus(logits)


def info_nce(scores: jax.Array) -> jax.Array:
    """The InfoNCE loss of `scores` [B, B], where each row's positive is its own column."""
    return cross_entropy(scores, jnp.arange(len(scores))).mean()
