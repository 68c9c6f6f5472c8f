"""Layers whose weights lie in the `frozen` collection, as Transformers shapes and names them.

Matrix products run in the weights' type. Norms, softmaxes and residual sums are in float32.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


@dataclasses.dataclass(frozen=True)
class Stack:
    """The sizes of a transformer."""

    width: int
    hidden: int
    layers: int
    heads: int
    epsilon: float


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What a run chooses, where the checkpoint does not.

    Attributes:
        rank: Of the LoRA adapters, in a network that has them.
        dropout: In BLIP-2's Q-Former and OPT. The adapters' inputs get half of it.
    """

    rank: int = 0
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32


class Frozen(nn.Module):
    """The base of every module here."""

    tuning: Tuning

    @nn.nowrap
    def weight(self, name: str, *shape: int) -> jax.Array:
        """A pretrained array. Initialising makes zeros, which serve only to learn its shape."""
        return self.variable("frozen", name, jnp.zeros, shape, self.tuning.dtype).value


class Linear(Frozen):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weight = self.weight("weight", self.features, x.shape[-1])
        return add(project(x, weight), self.weight("bias", self.features))


class LayerNorm(Frozen):
    epsilon: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=self.epsilon)
        scale = jnp.broadcast_to(self.weight("weight", x.shape[-1]), x.shape)
        return add(x * scale, self.weight("bias", x.shape[-1]))


def project(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Maps [..., I] to [..., O] by `weight` [O, I]."""
    return jnp.einsum("...i,oi->...o", x.astype(weight.dtype), weight)


def add(x: jax.Array, addend: jax.Array) -> jax.Array:
    return x + jnp.broadcast_to(addend, x.shape)


def gelu(x: jax.Array) -> jax.Array:
    return nn.gelu(x, approximate=False)


def unit(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def split_heads(x: jax.Array, heads: int) -> jax.Array:
    """From [..., N, D] to [..., A, N, E]."""
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def attend(
    queries: jax.Array,
    sources: Sequence[tuple[jax.Array, jax.Array]],
    mask: jax.Array | None = None,
    drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> tuple[jax.Array, jax.Array]:
    """Lets `queries` [..., A, L, E] read `sources` as one sequence, where `mask` [L, N] is true.

    The sources are pairs of keys and values. They are never joined,
    so a leading axis of length 1 is shared and not copied.

    Returns:
        The result [..., L, D], and the weights as a mean over the heads [..., L, N].
    """
    parts = [
        jnp.einsum("...le,...ne->...ln", queries, keys, preferred_element_type=jnp.float32)
        for keys, _ in sources
    ]
    scores = jnp.concatenate(parts, -1) / math.sqrt(queries.shape[-1])
    if mask is not None:
        scores = jnp.where(jnp.broadcast_to(mask, scores.shape), scores, -jnp.inf)
    weights = nn.softmax(scores)
    shares = jax.lax.split(
        drop(weights.astype(queries.dtype)), [part.shape[-1] for part in parts], scores.ndim - 1
    )
    first, *others = (
        jnp.einsum("...aln,...ane->...lae", share, values)
        for share, (_, values) in zip(shares, sources, strict=True)
    )
    return jax.lax.collapse(sum(others, first), -2), weights.mean(-3)


def repeated(layer: Any, count: int, *, train_at: int, **axes: Any) -> Any:
    """`count` of `layer` in a row, compiled once, with their weights stacked on axis 0.

    The backward pass keeps only each layer's input, and computes the rest again.

    Args:
        train_at: The place of the layer's `train` argument, where `self` has place 0.
        axes: `in_axes` and `out_axes`, as `nn.scan` takes them.
    """
    return nn.scan(
        nn.remat(layer, prevent_cse=False, static_argnums=(train_at,)),
        variable_axes={"params": 0, "frozen": 0},
        split_rngs={"params": True, "dropout": True},
        length=count,
        check_constancy_invariants=False,  # The check would trace the layer a second time.
        **axes,
    )
