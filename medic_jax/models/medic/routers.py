"""The two-stage router: is there a change, and of which type?"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models.layers import fan_in_uniform, xavier
from medic_jax.taxonomy import Taxonomy


class Routing(NamedTuple):
    """The routers' verdicts. A stage that the taxonomy does not need has one class, or is None."""

    change_logits: jax.Array | None  # [B, 2]; change is class 1
    type_logits: jax.Array  # [B, change types]

    @property
    def change_probability(self) -> jax.Array:
        """[B]"""
        if self.change_logits is None:
            return jnp.ones(len(self.type_logits))
        return nn.softmax(self.change_logits)[:, 1]

    @property
    def changed(self) -> jax.Array:
        """The change router's decision [B]."""
        return self.change_probability > 0.5

    @property
    def probabilities(self) -> jax.Array:
        """The joint probability of each type [B, T]."""
        return self._share_out(self.change_probability)

    @property
    def weights(self) -> jax.Array:
        """S.7's weight of each expert [B, T]: nothing goes to the branch that was not chosen."""
        return self._share_out(self.changed.astype(jnp.float32))

    @property
    def predicted_type(self) -> jax.Array:
        """The index of the likeliest type on the chosen branch [B]."""
        return self.weights.argmax(-1)

    def _share_out(self, change: jax.Array) -> jax.Array:
        shares = change[:, None] * nn.softmax(self.type_logits)
        if self.change_logits is None:
            return shares
        return jnp.concatenate([shares, 1 - change[:, None]], -1)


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


class TwoStageRouter(nn.Module):
    """The change router and the type router, each only if the taxonomy leaves it a choice."""

    taxonomy: Taxonomy
    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, paired: jax.Array) -> Routing:
        change_logits, type_logits = None, jnp.zeros((len(paired), 1))
        if self.taxonomy.has_no_change:
            change_logits = Router(2, self.width, self.dtype, name="change")(paired)
        if (types := len(self.taxonomy.changes)) > 1:
            type_logits = Router(types, self.width, self.dtype, name="type")(paired)
        return Routing(change_logits, type_logits)
