"""Layers and functions of earlier releases' `models/` that have no exact counterpart now."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.config.settings import MedicSettings
from medic_jax.models.fast.factored import Readout
from medic_jax.models.layers import linear
from medic_jax.models.medic import experts, routers
from medic_jax.models.replaceable import replacing


class Linear(linear.Linear):
    def __call__(self, x: jax.Array, more: Any = None) -> jax.Array:
        return super().__call__(jnp.concatenate([x, more.dense()], -1) if more else x)


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return x @ matrix


def row_products(x: jax.Array, y: jax.Array) -> jax.Array:
    return x.mT @ y


def direct(grid: jax.Array) -> Callable[[jax.Array], jax.Array]:
    return functools.partial(inspect.unwrap(routers.convolve), grid)


narrow = wide = direct


def both_orders(before: jax.Array, after: jax.Array, keys: jax.Array) -> list[jax.Array]:
    return [jnp.concatenate(pair, -1) @ keys.T for pair in ((before, after), (after, before))]


def stacked_experts(count: int, settings: MedicSettings) -> nn.Module:
    kind: Any = experts.EXPERTS[settings.experts]
    axes: Any = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
    return nn.vmap(kind, in_axes=None, axis_size=count, **axes)(settings)


def call_expert(call: Any, expert: Any, *args: Any, **kwargs: Any) -> Any:
    """An expert took `before` and `after`, and returned a readout for each order of them."""
    if len(args) + len(kwargs) == 1:
        return call(expert, *args, **kwargs)
    pair = [*args, *(kwargs[name] for name in ("before", "after") if name in kwargs)]
    return [Readout(*expert.factors(jnp.concatenate(x, -1))) for x in (pair, pair[::-1])]


def call_convolution(call: Any, layer: Any, grid: Any = None, convolve: Any = None) -> Any:
    """A convolution took a function from its kernel to its output, in place of the grid."""
    if not callable(convolve := convolve or grid):
        return call(layer, grid)
    with replacing({routers.convolve: lambda _, kernel: convolve(kernel)}):
        return call(layer, None)
