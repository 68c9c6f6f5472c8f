"""The training objective (S.12): a weighted sum of the loss terms."""

import dataclasses

import jax
import jax.numpy as jnp

from medic_jax.config.settings import LossSettings
from medic_jax.errors import UserError, unknown_choice
from medic_jax.models.backbones import get_backbone
from medic_jax.models.medic import LOSSES
from medic_jax.models.ops import Losses


@dataclasses.dataclass(frozen=True)
class Objective:
    """The weight of each term, by name. Calling it on a training pass's terms sums them."""

    weights: tuple[tuple[str, float], ...]

    @classmethod
    def build(cls, backbone: str, loss: LossSettings) -> "Objective":
        published, extra = get_backbone(backbone).loss_weights, dict(loss.extra)
        for name in dict(loss.backbone).keys() - published.keys():
            raise unknown_choice("term in loss.backbone", name, published)
        for name in extra.keys() - LOSSES.keys():
            raise unknown_choice(
                "setting", f"loss.{name}", [f"loss.{x}" for x in (*LOSSES, "backbone")]
            )
        weights = {
            "caption": 1.0,
            **published,
            **dict(loss.backbone),
            "change": loss.router,
            "type": loss.router,
            "consistency": loss.consistency,
            "disentangle": loss.disentangle,
            # These two are only logged, since `disentangle` is their sum.
            "disentangle_intra": 0.0,
            "disentangle_inter": 0.0,
        }
        for name in extra.keys() & weights.keys():
            raise UserError(f"There is already a loss term called {name!r}. Choose another name.")
        return cls(tuple((weights | extra).items()))

    def __call__(self, losses: Losses) -> jax.Array:
        for name in losses.keys() - dict(self.weights).keys():
            raise UserError(
                f"The loss term {name!r} has no weight. A backbone lists each of its terms in "
                "`loss_weights`, with 0 if it is only logged. A new loss returns one number."
            )
        terms = [
            weight * losses[name] for name, weight in self.weights if weight and name in losses
        ]
        return sum(terms, jnp.zeros(()))
