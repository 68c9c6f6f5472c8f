"""MEDIC as one Flax module, for any model that yields a grid of features for each image."""

from typing import Any, NamedTuple, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import (
    LossSettings,
    MedicSettings,
    ModelSettings,
    Recipe,
    RoutingKind,
)
from medic_jax.errors import unknown_choice
from medic_jax.models.fast import FAST
from medic_jax.models.kernels import Kernels
from medic_jax.models.medic.experts import get_expert, run_experts
from medic_jax.models.medic.losses import LossInputs, all_losses, truly_changed
from medic_jax.models.medic.outputs import ExpertOutputs, Feature
from medic_jax.models.medic.routers import Routers
from medic_jax.models.medic.routing import Routing
from medic_jax.models.ops import Losses
from medic_jax.text.taxonomy import Taxonomy


class MedicOutput(NamedTuple):
    mixture: Feature | None  # The MEDIC feature (S.7), or None without experts.
    routing: Routing | None  # None if the experts are type-agnostic.
    readout: ExpertOutputs | None  # Each expert's output, before mixing.

    @property
    def feature(self) -> jax.Array | None:
        """The MEDIC feature as an array [B, H, W, 2D]."""
        return self.mixture.dense() if self.mixture else None


class Medic(nn.Module):
    """Routes a pair's difference features, each [B, H, W, D], through change-type experts.

    Call the module for inference, which takes no label, and `supervise` for training.

    Attributes:
        recipe: `paper` follows equations S.1 to S.12, and `released` the authors' code.
        stop_gradient: Whether the caption loss treats the mixing weights as constants. Without a
            routing loss it must not, or nothing would train the routers.
        router_noise: The standard deviation of Gaussian noise on the routers' logits (0.M).
        per_cell: Whether each cell is routed on its own. The routers still see its neighbours, but
            the outputs and the labels then have a row for each cell, as for a pair of 1 x 1 grids.
        extra_losses: Which of a user's `LOSSES` to compute. By default, all of them.
    """

    taxonomy: Taxonomy
    settings: MedicSettings = MedicSettings()
    recipe: Recipe = "paper"
    stop_gradient: bool = True
    dtype: DTypeLike = jnp.float32
    router_noise: float = 0.0
    per_cell: bool = False
    kernels: Kernels = FAST
    extra_losses: tuple[str, ...] | None = None

    @classmethod
    def build(
        cls, taxonomy: Taxonomy, model: ModelSettings, loss: LossSettings, **fields: Any
    ) -> "Medic":
        extra = tuple(name for name, _ in loss.extra)
        return cls(
            taxonomy, model.medic, model.recipe, loss.router > 0, extra_losses=extra, **fields
        )

    @property
    def typed(self) -> bool:
        """Whether each expert belongs to a type of change."""
        return self.settings.routing != "agnostic"

    def __post_init__(self) -> None:
        if self.recipe not in (recipes := get_args(Recipe)):
            raise unknown_choice("model.recipe", self.recipe, recipes)
        if self.settings.routing not in (routings := get_args(RoutingKind)):
            raise unknown_choice("model.medic.routing", self.settings.routing, routings)
        get_expert(self.settings.experts)
        super().__post_init__()

    def setup(self) -> None:
        self.router = Routers(self.taxonomy, self.settings, self.dtype, self.kernels, self.per_cell)
        expert = get_expert(self.settings.experts)
        self.experts = expert(self.settings) if expert else None

    def __call__(self, before: jax.Array, after: jax.Array, *, train: bool = False) -> MedicOutput:
        routing = self.router(jnp.concatenate([before, after], -1))
        if self.router_noise:
            routing = jax.tree.map(self._add_noise, routing)
        readout = self._run_experts(before, after, train)  # S.4 to S.6
        feature = self._mix(readout, self._mixing_weights(routing), before) if readout else None
        return MedicOutput(feature, routing if self.typed else None, readout)

    def supervise(
        self, before: jax.Array, after: jax.Array, labels: jax.Array, *, train: bool = True
    ) -> tuple[MedicOutput, Losses]:
        """Returns the output for training, and the unweighted losses.

        Args:
            labels: [B, T], true at each of a pair's types, and nowhere if they are unknown.
            train: Whether the experts' dropout and batch statistics, if any, are in training mode.
        """
        feature, routing, readout = self(before, after, train=train)
        reverse = self._run_experts(after, before, train)
        counted = jnp.ones(len(labels), bool)
        if self.recipe == "released" and routing and readout:
            # The authors' code zeroes the feature of every pair that the change router gets wrong.
            counted = ~labels.any(-1) | (routing.changed == truly_changed(labels, self.taxonomy))
            feature = self._mix(readout, self._mixing_weights(routing) * counted[:, None], before)
        inputs = LossInputs(
            routing,
            readout,
            reverse,
            feature,
            labels,
            counted,
            self.taxonomy,
            self.settings,
            self.recipe,
        )
        return MedicOutput(feature, routing, readout), all_losses(inputs, self.extra_losses)

    def _run_experts(
        self, first: jax.Array, second: jax.Array, train: bool
    ) -> ExpertOutputs | None:
        """Runs every expert on the tokens [first; second]."""
        if self.experts is None:
            return None
        paired = self._routed_grids(jnp.concatenate([first, second], -1).astype(self.dtype))
        count = len(self.taxonomy.names) if self.typed else self.settings.agnostic_experts
        tokens = paired.reshape(len(paired), -1, paired.shape[-1])
        return run_experts(self.experts, count, tokens, self.kernels, train)

    def _mix(self, readout: ExpertOutputs, weights: jax.Array, grid: jax.Array) -> Feature:
        height, width = self._routed_grids(grid).shape[1:3]
        return readout.mix(weights, self.dtype).on_grid(height, width)  # S.7

    def _routed_grids(self, grids: jax.Array) -> jax.Array:
        return grids.reshape(-1, 1, 1, grids.shape[-1]) if self.per_cell else grids

    def _mixing_weights(self, routing: Routing) -> jax.Array:
        weights = routing.weights
        if self.recipe == "released":
            weights *= routing.confidence[:, None]
        return jax.lax.stop_gradient(weights) if self.stop_gradient and self.typed else weights

    def _add_noise(self, logits: jax.Array) -> jax.Array:
        noise = jax.random.normal(self.make_rng("router_noise"), logits.shape)
        return logits + self.router_noise * noise
