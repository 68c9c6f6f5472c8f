"""The routers: is there a change, and of which type?"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import MedicSettings
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import fan_in_uniform, xavier
from medic_jax.models.medic.routing import OneStageRouting, Routing
from medic_jax.text.taxonomy import Taxonomy


class Convolution(nn.Module):
    """A 3x3 convolution from `channels` to `features`, with PyTorch's initial bias."""

    channels: int
    features: int
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, grid: jax.Array) -> jax.Array:
        kernel = self.param("kernel", xavier, (3, 3, self.channels, self.features))
        bias = self.param("bias", fan_in_uniform(9 * self.channels), (self.features,))
        convolved = self.kernels.convolve(grid, kernel.astype(self.dtype))
        return convolved + bias.astype(self.dtype)[None, None, None]


class Router(nn.Module):
    """Classifies each cell of a grid, and averages the logits over the grid to [B, classes].

    With `per_cell`, it returns every cell's own logits, as [B * H * W, classes].
    """

    channels: int
    width: int
    classes: int
    dtype: DTypeLike
    kernels: Kernels
    per_cell: bool

    @nn.compact
    def __call__(self, grid: jax.Array) -> jax.Array:
        dtype, kernels = self.dtype, self.kernels
        hidden = nn.relu(
            Convolution(self.channels, self.width, dtype, kernels, name="hidden")(grid)
        )
        logits = Convolution(self.width, self.classes, dtype, kernels, name="logits")(hidden)
        if self.per_cell:
            return logits.reshape(-1, self.classes).astype(jnp.float32)
        return logits.mean((1, 2), dtype=jnp.float32)


class Routers(nn.Module):
    """The change router and the type router, each only if the taxonomy leaves it a choice."""

    taxonomy: Taxonomy
    settings: MedicSettings
    dtype: DTypeLike
    kernels: Kernels
    per_cell: bool

    @nn.compact
    def __call__(self, paired: jax.Array) -> Routing:
        def classify(name: str, classes: int) -> jax.Array:
            if classes == 1:
                return jnp.zeros((paired[..., 0].size if self.per_cell else len(paired), 1))
            sizes = paired.shape[-1], self.settings.router_width, classes
            router = Router(*sizes, self.dtype, self.kernels, self.per_cell, name=name)
            return router(paired.astype(self.dtype))

        taxonomy, types = self.taxonomy, len(self.taxonomy.changes)
        if self.settings.routing == "agnostic":
            return Routing(None, classify("gate", self.settings.agnostic_experts))
        if self.settings.routing == "one_stage" and taxonomy.has_no_change:
            return OneStageRouting(None, classify("type", types + 1))
        change_logits = classify("change", 2) if taxonomy.has_no_change else None
        return Routing(change_logits, classify("type", types), taxonomy.multi_change and types > 1)
