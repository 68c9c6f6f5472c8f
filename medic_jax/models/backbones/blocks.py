"""The small layers that DIRL, SCORER and SMART are built from."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import Linear

small_normal = nn.initializers.normal(0.02)


class Affine(Linear):
    """A linear layer that starts as most of SCORER's and SMART's do."""

    kernel_init: nn.initializers.Initializer = small_normal
    bias_init: nn.initializers.Initializer | None = nn.initializers.zeros


class Embedder(nn.Module):
    """Projects features [..., H, W, C] to the model's width and adds their column and row."""

    width: int
    dtype: DTypeLike
    kernels: Kernels
    kernel_init: nn.initializers.Initializer
    position_init: nn.initializers.Initializer

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        *_, height, width, _ = features.shape
        columns = self.param("columns", self.position_init, (width, self.width // 2))
        rows = self.param("rows", self.position_init, (height, self.width // 2))
        positions = jnp.concatenate(jnp.broadcast_arrays(columns[None], rows[:, None]), -1)
        projection = Linear(
            self.width, self.dtype, self.kernels, self.kernel_init, name="projection"
        )
        x = projection(features)
        return x + jnp.broadcast_to(positions.astype(self.dtype), x.shape)


def layer_norm(dtype: DTypeLike, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-6, dtype=dtype, name=name)


def gelu(x: jax.Array) -> jax.Array:
    return nn.gelu(x, approximate=False)
