"""Dropout with cheap random bits."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class Dropout(nn.Module):
    """`nn.Dropout`, with a mask that is a keyed hash of each element's index.

    JAX's own generator is slow both to compile and to run at the size of attention weights.
    The hash is a few integer operations that fuse into their consumer, and it gives the same
    mask on any device and under any sharding.
    """

    rate: float

    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        if not train or not self.rate:
            return x
        key = jax.random.key_data(self.make_rng("dropout"))
        index = jax.lax.iota(jnp.uint32, math.prod(x.shape)).reshape(x.shape)
        bits = _avalanche(_avalanche(index + key[0]) ^ key[1])
        return jnp.where(bits >= np.uint32(self.rate * 2**32), x / (1 - self.rate), 0)


def _avalanche(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
