"""Layers whose weights are in the `frozen` collection, with Transformers' names and shapes.

Matrix products run in the weights' dtype. Norms, softmaxes and residual sums are in float32.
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
    """The fine-tuning settings, which come from the run rather than the checkpoint.

    Attributes:
        rank: The rank of the LoRA adapters, in a network that has them.
        dropout: The rate in BLIP-2's Q-Former and OPT. The adapters' inputs use half this rate.
    """

    rank: int = 0
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32


class Frozen(nn.Module):
    """The base class of modules with pretrained, frozen weights."""

    tuning: Tuning

    @nn.nowrap
    def weight(self, name: str, *shape: int) -> jax.Array:
        """Declares a pretrained array. `init` fills it with zeros, only to record its shape."""
        value = self.variable("frozen", name, jnp.zeros, shape, self.tuning.dtype).value
        # To slice a stack of bfloat16, XLA on a CPU would first convert all of it to float32.
        is_packed = value.dtype == jnp.uint16
        return value.view(jnp.bfloat16).astype(self.tuning.dtype) if is_packed else value


class Linear(Frozen):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weight = self.weight("weight", self.features, x.shape[-1])
        bias = self.weight("bias", self.features)
        return add(project(x, weight, bias.dtype), bias)


class LayerNorm(Frozen):
    epsilon: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=self.epsilon)
        scale = jnp.broadcast_to(self.weight("weight", x.shape[-1]), x.shape)
        return add(x * scale, self.weight("bias", x.shape[-1]))


def project(x: jax.Array, weight: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    """Maps [..., I] to [..., O] by `weight` [O, I]. The result is in `dtype`, if given."""
    return jnp.einsum("...i,oi->...o", x.astype(weight.dtype), weight, preferred_element_type=dtype)


def add(x: jax.Array, addend: jax.Array) -> jax.Array:
    return x + jnp.broadcast_to(addend, x.shape)


def gelu(x: jax.Array) -> jax.Array:
    """Equals the exact `nn.gelu`, whose `erfc` takes a CPU twice as long."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)


def unit(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def split_heads(x: jax.Array, heads: int) -> jax.Array:
    """Reshapes [..., N, D] to [..., A, N, E]."""
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def attend(
    queries: jax.Array,
    sources: Sequence[tuple[jax.Array, jax.Array]],
    mask: jax.Array | None = None,
    drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
    dtype: DTypeLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Attends from `queries` [..., A, L, E] to `sources`, where `mask` [L, N] is true.

    Each source is a (keys, values) pair. They act as one sequence but are never concatenated, so a
    leading axis of length 1 is broadcast instead of copied.

    Returns:
        The output [..., L, D], in `dtype` or else that of the values, and the attention weights
        averaged over heads [..., L, N].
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
    # With the heads moved by the product itself, a CPU would take four times as long.
    first, *others = (
        jnp.einsum("...ln,...ne->...le", share, values, preferred_element_type=dtype)
        for share, (_, values) in zip(shares, sources, strict=True)
    )
    return jax.lax.collapse(sum(others, first).swapaxes(-2, -3), -2), weights.mean(-3)


def stack_size(module: nn.Module, collection: str, name: str) -> int:
    """The number of layers whose weights are stacked under `name`, or 0 if there are none."""
    return next(map(len, jax.tree.leaves(module.get_variable(collection, name))), 0)


def repeated(layer: Any, count: int, *, train_at: int, **axes: Any) -> Any:
    """Scans `count` copies of `layer`, compiled once, with their weights stacked on axis 0.

    Each layer is rematerialised: the backward pass keeps only its input and recomputes the rest.

    Args:
        train_at: The index of the layer's `train` argument, counting `self` as 0.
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
