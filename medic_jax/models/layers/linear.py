"""Linear layers and their initialisers."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models.dropout import Dropout
from medic_jax.models.fast import FAST
from medic_jax.models.kernels import Kernels

xavier = nn.initializers.xavier_uniform()


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for biases: uniform within 1 / sqrt(fan_in)."""
    bound = 1 / math.sqrt(fan_in)

    def init(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init


def pytorch_uniform(key: jax.Array, shape: Any, *rest: Any, **options: Any) -> jax.Array:
    """PyTorch's default for a kernel [inputs, outputs]."""
    return fan_in_uniform(shape[0])(key, shape, *rest, **options)


def affine(
    kernels: Kernels, x: jax.Array, kernel: jax.Array, bias: jax.Array | None = None
) -> jax.Array:
    """Computes `x @ kernel + bias` in the dtype of `x`."""
    y = kernels.project(x, kernel)
    return y if bias is None else y + jnp.broadcast_to(bias.astype(x.dtype), y.shape)


class Linear(nn.Module):
    """A linear layer, by default with a Xavier kernel and PyTorch's bias."""

    features: int
    dtype: DTypeLike = jnp.float32
    kernels: Kernels = FAST
    kernel_init: nn.initializers.Initializer = xavier
    bias_init: nn.initializers.Initializer | None = None
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs = x.shape[-1]
        kernel = self.param("kernel", self.kernel_init, (inputs, self.features))
        bias_init = self.bias_init or fan_in_uniform(inputs)
        bias = self.param("bias", bias_init, (self.features,)) if self.use_bias else None
        return affine(self.kernels, x.astype(self.dtype), kernel, bias)


class FeedForward(nn.Module):
    """Widens fourfold, applies ReLU and dropout, and narrows again."""

    dropout: float
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool) -> jax.Array:
        hidden = nn.relu(Linear(4 * x.shape[-1], self.dtype, self.kernels, name="widen")(x))
        hidden = Dropout(self.dropout)(hidden, train=train)
        return Linear(x.shape[-1], self.dtype, self.kernels, name="narrow")(hidden)
