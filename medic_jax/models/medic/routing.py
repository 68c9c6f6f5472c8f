"""The routers' predictions, and the experts' mixing weights that follow from them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct


class Routing(struct.PyTreeNode):
    """The two routers' logits. A router that the taxonomy does not need is None, or has one class.

    Attributes:
        multi_label: Whether each type is judged on its own, by a sigmoid (0.D.4).
    """

    change_logits: jax.Array | None  # [B, 2]; change is class 1
    type_logits: jax.Array  # [B, change types]
    multi_label: bool = struct.field(pytree_node=False, default=False)

    @property
    def change_probability(self) -> jax.Array:
        """The change router's probability of a change [B]."""
        if self.change_logits is None:
            return jnp.ones(len(self.type_logits))
        return nn.softmax(self.change_logits)[:, 1]

    @property
    def changed(self) -> jax.Array:
        """The change router's decision [B]."""
        return self.change_probability > 0.5

    @property
    def confidence(self) -> jax.Array:
        """The probability [B] of the branch that was chosen: change, or no change."""
        return jnp.maximum(self.change_probability, 1 - self.change_probability)

    @property
    def probabilities(self) -> jax.Array:
        """The joint probability of each type [B, T]. Multi-label ones need not sum to 1."""
        activation = nn.sigmoid if self.multi_label else nn.softmax
        return self._per_expert(self.change_probability, activation(self.type_logits))

    @property
    def weights(self) -> jax.Array:
        """S.7's weight of each expert [B, T]: nothing goes to the branch that was not chosen."""
        # The softmax of their logarithms scales the sigmoids to a sum of 1, and cannot underflow.
        logits = nn.log_sigmoid(self.type_logits) if self.multi_label else self.type_logits
        return self._per_expert(self.changed.astype(jnp.float32), nn.softmax(logits))

    @property
    def predicted_type(self) -> jax.Array:
        """The index of the likeliest type on the chosen branch [B]."""
        return self.weights.argmax(-1)

    def _per_expert(self, change: jax.Array, types: jax.Array) -> jax.Array:
        shares = change[:, None] * types
        if self.change_logits is None:
            return shares
        return jnp.concatenate([shares, 1 - change[:, None]], -1)


class OneStageRouting(Routing):
    """One softmax over all types, with no change last, that mixes all experts (0.N)."""

    @property
    def change_probability(self) -> jax.Array:
        return 1 - self.probabilities[:, -1]

    @property
    def changed(self) -> jax.Array:
        return self.predicted_type < self.type_logits.shape[-1] - 1

    @property
    def confidence(self) -> jax.Array:
        return jnp.ones(len(self.type_logits))

    @property
    def probabilities(self) -> jax.Array:
        return nn.softmax(self.type_logits)

    @property
    def weights(self) -> jax.Array:
        return self.probabilities
