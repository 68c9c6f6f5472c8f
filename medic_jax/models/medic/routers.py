"""The routers: is there a change, and of which type?"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import MedicSettings
from medic_jax.models.layers import fan_in_uniform, xavier
from medic_jax.models.medic.routing import OneStageRouting, Routing
from medic_jax.taxonomy import Taxonomy


class Router(nn.Module):
    """Classifies each cell of a grid [B, H, W, C] and pools the logits to [B, classes]."""

    classes: int
    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, grid: jax.Array) -> jax.Array:
        def convolve(x: jax.Array, features: int, name: str) -> jax.Array:
            bias_init = fan_in_uniform(9 * x.shape[-1])
            return nn.Conv(
                features,
                (3, 3),
                dtype=self.dtype,
                kernel_init=xavier,
                bias_init=bias_init,
                name=name,
            )(x)

        hidden = nn.relu(convolve(grid, self.width, "hidden"))
        return convolve(hidden, self.classes, "logits").mean((1, 2), dtype=jnp.float32)


class Routers(nn.Module):
    """The change router and the type router, each only if the taxonomy leaves it a choice."""

    taxonomy: Taxonomy
    settings: MedicSettings
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, paired: jax.Array) -> Routing:
        def classify(name: str, classes: int) -> jax.Array:
            if classes == 1:
                return jnp.zeros((len(paired), 1))
            return Router(classes, self.settings.router_width, self.dtype, name=name)(paired)

        taxonomy, types = self.taxonomy, len(self.taxonomy.changes)
        if self.settings.routing == "agnostic":
            return Routing(None, classify("gate", self.settings.agnostic_experts))
        if self.settings.routing == "one_stage" and taxonomy.has_no_change:
            return OneStageRouting(None, classify("type", types + 1))
        change_logits = classify("change", 2) if taxonomy.has_no_change else None
        return Routing(change_logits, classify("type", types), taxonomy.multi_change and types > 1)
