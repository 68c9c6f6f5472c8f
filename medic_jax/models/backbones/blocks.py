"""The small layers that SCORER and SMART are built from."""

from typing import Literal

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from medic_jax.config.settings import ModelSettings
from medic_jax.models.attention import KeyValues, split_heads
from medic_jax.models.dropout import Dropout
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import attend_heads
from medic_jax.models.layers.linear import affine, fan_in_uniform

# `normal` is N(0, 0.02²) for a kernel and zero for a bias. `uniform` is PyTorch's default.
Init = Literal["normal", "uniform"] | nn.initializers.Initializer

small_normal = nn.initializers.normal(0.02)


class Affine(nn.Module):
    """A linear layer with these models' initialisers. A `bias_init` of None leaves the bias out."""

    features: int
    dtype: DTypeLike
    kernels: Kernels
    kernel_init: Init = "normal"
    bias_init: Init | None = "normal"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        uniform = fan_in_uniform(x.shape[-1])
        named = uniform if self.kernel_init == "uniform" else small_normal
        init = named if isinstance(self.kernel_init, str) else self.kernel_init
        kernel, bias = self.param("kernel", init, (x.shape[-1], self.features)), None
        if self.bias_init is not None:
            init = uniform if self.bias_init == "uniform" else nn.initializers.zeros
            bias = self.param("bias", init, (self.features,))
        return affine(self.kernels, x.astype(self.dtype), kernel, bias)


def layer_norm(dtype: DTypeLike, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-6, dtype=dtype, name=name)


def gelu(x: jax.Array) -> jax.Array:
    return nn.gelu(x, approximate=False)


class BareAttention(nn.Module):
    """Multi-head attention with no output projection."""

    settings: ModelSettings
    dtype: DTypeLike
    kernels: Kernels
    maps_init: Init = "normal"
    value_init: Init | None = None  # By default the same as `maps_init`.

    def setup(self) -> None:
        self.query, self.key, self.value = (
            Affine(self.settings.width, self.dtype, self.kernels, init, init)
            for init in (self.maps_init, self.maps_init, self.value_init or self.maps_init)
        )
        self.drop = Dropout(self.settings.dropout)

    def project(self, source: jax.Array) -> KeyValues:
        """The keys and values of `source` [..., N, D]."""
        heads = self.settings.heads
        return KeyValues(
            split_heads(self.key(source), heads), split_heads(self.value(source), heads)
        )

    def __call__(
        self, x: jax.Array, source: KeyValues, mask: jax.Array | None = None, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Takes and returns the same as `layers.attention.Attention`."""
        queries = split_heads(self.query(x), self.settings.heads)
        return attend_heads(queries, source, mask, self.drop, self.kernels, train=train)
