"""SCORER's cross-modal backward reasoning (CBR).

It predicts the after image's features from the before image and the caption, and compares them with
the real ones. The authors never train it, so it is a fixed random network that passes gradients on.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.models.attention import attention_scores, join_heads, split_heads
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import affine

SEED = 0


def draw_weights(width: int) -> dict[str, Any]:
    """Draws the weights from a fixed seed, with the distributions of PyTorch's initialisers."""
    rng = np.random.default_rng(SEED)

    def uniform(bound: float, *shape: int) -> np.ndarray:
        return rng.uniform(-bound, bound, shape).astype(np.float32)

    def linear(inputs: int) -> dict[str, np.ndarray]:
        bound = 1 / math.sqrt(inputs)
        return {"kernel": uniform(bound, inputs, width), "bias": uniform(bound, width)}

    return {
        "join": linear(2 * width),
        "attention_in": {"kernel": uniform(math.sqrt(6 / (width + 3 * width)), width, 3 * width)},
        "attention_out": {"kernel": uniform(1 / math.sqrt(width), width, width)},
        "imagine": linear(width),
        "query": linear(width),
        "key": linear(width),
        "log_scale": np.ones((), np.float32),
    }


def imagine_after(
    kernels: Kernels, weights: dict[str, Any], before: jax.Array, sentence: jax.Array, heads: int
) -> jax.Array:
    """Predicts the after image's tokens [B, N, D] from `before` and `sentence` [B, D]."""
    text = jnp.broadcast_to(sentence[:, None].astype(before.dtype), before.shape)
    x = affine(kernels, jnp.concatenate([before, text], -1), **weights["join"])
    projected = jnp.split(affine(kernels, x, **weights["attention_in"]), 3, -1)
    queries, keys, values = (split_heads(part, heads) for part in projected)
    read = jax.nn.softmax(attention_scores(queries, keys)).astype(x.dtype) @ values
    read = affine(kernels, join_heads(read), **weights["attention_out"])
    return affine(kernels, read, **weights["imagine"])


def resemblance(
    kernels: Kernels, weights: dict[str, Any], imagined: jax.Array, after: jax.Array
) -> jax.Array:
    """Returns the similarity [B, B] of each predicted after image to each real one."""
    queries = affine(kernels, imagined, **weights["query"])
    keys = affine(kernels, after, **weights["key"])
    return jnp.exp(weights["log_scale"]) * kernels.match_tokens(queries, keys)
