"""Attention through cuDNN's fused kernel, which never stores the attention weights."""

import jax

from medic_jax.models import hardware
from medic_jax.models.layers.attention import KeyValues


def attend(queries: jax.Array, source: KeyValues) -> jax.Array:
    # The kernel gains nothing on the single query of a decoding step.
    if queries.shape[-2] < 64 or not hardware.fuses_attention(queries.dtype, queries.shape[-1]):
        return NotImplemented
    return fused_attention(queries / queries.shape[-1] ** 0.5, source)


def fused_attention(queries: jax.Array, source: KeyValues) -> jax.Array:
    """Attention for `queries` [..., A, L, E] that are already scaled."""
    parts = (x.reshape(-1, *x.shape[-3:]).swapaxes(1, 2) for x in (queries, *source))
    read = jax.nn.dot_product_attention(*parts, scale=1.0, implementation="cudnn")
    return read.swapaxes(1, 2).reshape(queries.shape)
