"""The experts' outputs, and the MEDIC feature that is mixed from them (S.7)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models.fast import FAST
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import affine, fan_in_uniform, xavier
from medic_jax.models.ops import project, unit


class Feature(NamedTuple):
    """The MEDIC feature. The fast kernels give a `fast.factored.Mixture` in its place."""

    array: jax.Array

    def dense(self) -> jax.Array:
        """Returns the feature as an array [B, H, W, 2D]."""
        return self.array

    def on_grid(self, height: int, width: int) -> "Feature":
        return Feature(self.array.reshape(len(self.array), height, width, -1))

    def mean(self) -> jax.Array:
        """Averages over the grid, giving [B, 2D] in float32."""
        return self.array.mean((1, 2), dtype=jnp.float32)

    def project(self, matrix: jax.Array) -> jax.Array:
        return project(self.array, matrix)


class ExpertOutputs(NamedTuple):
    """The outputs of all T experts. Only a `FactoredExpert` has addresses and values."""

    tokens: jax.Array  # [T, B, N, 2D]
    addresses: jax.Array | None = None  # [T, B, N, S]
    values: jax.Array | None = None  # [T, S, 2D]

    def outputs(self) -> jax.Array:
        """Returns every expert's output as an array [T, B, N, 2D]."""
        return self.tokens

    def mix(self, weights: jax.Array, dtype: DTypeLike = jnp.float32) -> Feature:
        """S.7: sums the outputs under the routers' `weights` [B, T]."""
        return Feature(jnp.einsum("bt,tbnc->bnc", weights, self.tokens).astype(dtype))

    def pooled(self) -> jax.Array:
        """Averages each output over its tokens, giving [B, T, 2D]."""
        return self.tokens.mean(2, dtype=jnp.float32).swapaxes(0, 1)

    def cosine(self, other: "ExpertOutputs") -> jax.Array:
        """Averages each token's cosine with the same token of `other`, giving [B, T]."""
        return jnp.sum(unit(self.tokens) * unit(other.tokens), -1).mean(-1).T


class FeatureProjection(nn.Module):
    """A `Linear` layer on `x` and the MEDIC feature, if there is one, concatenated."""

    features: int
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = FAST

    @nn.compact
    def __call__(self, x: jax.Array, feature: Feature | None) -> jax.Array:
        own = x.shape[-1]
        inputs = own + (feature.dense().shape[-1] if feature else 0)
        kernel = self.param("kernel", xavier, (inputs, self.features))
        bias = self.param("bias", fan_in_uniform(inputs), (self.features,))
        y = affine(self.kernels, x.astype(self.dtype), kernel[:own], bias)
        return y + feature.project(kernel[own:]) if feature else y
