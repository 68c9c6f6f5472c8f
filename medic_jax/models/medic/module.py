"""MEDIC as one Flax module, for any model that yields a grid of features for each image."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import MedicSettings, Recipe
from medic_jax.models.medic import losses
from medic_jax.models.medic.experts import Readout, stacked_experts
from medic_jax.models.medic.routers import Routers
from medic_jax.models.medic.routing import Routing
from medic_jax.models.ops import Losses
from medic_jax.models.products import Mixture
from medic_jax.text.taxonomy import Taxonomy


class MedicOutput(NamedTuple):
    mixture: Mixture | None  # The MEDIC feature as two factors; None with no experts
    routing: Routing | None  # None in a mixture that knows no types
    readout: Readout | None

    @property
    def feature(self) -> jax.Array | None:
        """[B, H, W, 2D]"""
        return self.mixture.dense() if self.mixture else None


class Medic(nn.Module):
    """Routes a pair's difference features, each [B, H, W, D], through change-type experts.

    Call the module to infer, which takes no label, and `supervise` to train.

    Attributes:
        recipe: `paper` follows equations S.1 to S.12, and `released` the authors' code.
        stop_gradient: Whether the mixing weights are constants to the caption loss. Without a
            routing loss they must not be, or nothing would train the routers.
        router_noise: The deviation of Gaussian noise on the routers' logits (appendix 0.M).
    """

    taxonomy: Taxonomy
    settings: MedicSettings = MedicSettings()
    recipe: Recipe = "paper"
    stop_gradient: bool = True
    dtype: DTypeLike = jnp.float32
    router_noise: float = 0.0

    @property
    def typed(self) -> bool:
        """Whether each expert belongs to a type of change."""
        return self.settings.routing != "agnostic"

    def setup(self) -> None:
        self.router = Routers(self.taxonomy, self.settings, self.dtype)
        count = len(self.taxonomy.names) if self.typed else self.settings.agnostic_experts
        self.experts = stacked_experts(count, self.settings)

    def __call__(self, before: jax.Array, after: jax.Array) -> MedicOutput:
        """S.7."""
        return self._infer(before, after)[0]

    def supervise(
        self, before: jax.Array, after: jax.Array, labels: jax.Array
    ) -> tuple[MedicOutput, Losses]:
        """The output for training, and the unweighted losses.

        Args:
            labels: [B, T], true at each of a pair's types, and nowhere if they are unknown.
        """
        taxonomy, labelled = self.taxonomy, labels.any(-1)
        output, reverse = self._infer(before, after)
        mixture, routing, readout = output
        if routing is None:
            return output, {}
        if not (mixture and readout and reverse):
            return output, losses.routing_losses(routing, labels, taxonomy, labelled)
        cosines = readout.cosine(reverse)

        if self.recipe == "paper":
            counted, pooled, groups = labelled, readout.pooled(), labels
            consistency = losses.paper_consistency(cosines, labels, taxonomy)
        else:
            # The authors' code silences every pair on which the change router is wrong.
            counted = ~labelled | (routing.changed == losses.truly_changed(labels, taxonomy))
            mixture = mixture._replace(shares=mixture.shares * counted[:, None, None, None])
            pooled = mixture.mean()[:, None]
            groups = losses.released_groups(routing, labels, taxonomy)
            consistency = losses.released_consistency(cosines, labels & counted[:, None], taxonomy)

        return MedicOutput(mixture, routing, readout), {
            **losses.routing_losses(routing, labels, taxonomy, counted),
            "consistency": consistency,
            **losses.disentangle_losses(pooled, groups, taxonomy, self.settings),
        }

    def _add_noise(self, logits: jax.Array) -> jax.Array:
        noise = jax.random.normal(self.make_rng("router_noise"), logits.shape)
        return logits + self.router_noise * noise

    def _infer(self, before: jax.Array, after: jax.Array) -> tuple[MedicOutput, Readout | None]:
        """The output, and the experts' readout of the reversed pair."""
        routing = self.router(jnp.concatenate([before, after], -1))
        if self.router_noise:
            routing = jax.tree.map(self._add_noise, routing)
        if self.settings.experts == "none":
            return MedicOutput(None, routing, None), None
        batch, height, width, channels = before.shape
        tokens = (x.reshape(batch, -1, channels).astype(jnp.float32) for x in (before, after))
        readout, reverse = self.experts(*tokens)
        shares, values = readout.mix(self._mixing_weights(routing), self.dtype)
        mixture = Mixture(shares.reshape(batch, height, width, -1), values)
        return MedicOutput(mixture, routing if self.typed else None, readout), reverse

    def _mixing_weights(self, routing: Routing) -> jax.Array:
        weights = routing.weights
        if self.recipe == "released":
            weights *= routing.confidence[:, None]
        return jax.lax.stop_gradient(weights) if self.stop_gradient and self.typed else weights
