"""Dropout with cheap random bits."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.models import hardware


class Dropout(nn.Module):
    """`nn.Dropout`, with a mask that is a keyed hash of each element's index.

    JAX's own generator is slow both to compile and to run at the size of attention weights.
    The hash is a few integer operations that fuse into their consumer, and it gives the same
    mask on any device and under any sharding.
    """

    rate: float

    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        return drop(x, self.next_key(), self.rate) if train and self.rate else x

    def next_key(self) -> jax.Array:
        """The two 32-bit words that key one mask."""
        return jax.random.key_data(self.make_rng("dropout"))


def drop(x: jax.Array, key: jax.Array, rate: float) -> jax.Array:
    return _mask(x, key, rate) if hardware.is_cpu() else _mask_without_storing(x, key, rate)


def _mask(x: jax.Array, key: jax.Array, rate: float) -> jax.Array:
    index = jax.lax.iota(jnp.uint32, math.prod(x.shape)).reshape(x.shape)
    return jnp.where(is_kept(index, key, rate), x / (1 - rate), 0)


_mask_without_storing = jax.custom_jvp(_mask, nondiff_argnums=(2,))


@_mask_without_storing.defjvp
def _tangent(rate: float, inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The backward pass hashes the mask again, which costs a GPU less than storing it."""
    x, key = inputs
    # The barrier hides from the compiler that the two masks are equal, or it would share them.
    return _mask(x, key, rate), _mask(tangents[0], jax.lax.optimization_barrier(key), rate)


def is_kept(index: jax.Array, key: Any, rate: float) -> jax.Array:
    """Whether dropout keeps the element at each flat `index`."""
    return _avalanche(_avalanche(index + key[0]) ^ key[1]) >= np.uint32(rate * 2**32)


def _avalanche(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
