"""The network for photographs: a MEDIC that routes each cell, and draws a map of the changes."""

from medic_jax.models.locator.losses import LOSS_WEIGHTS, Maps, Targets
from medic_jax.models.locator.network import CUES, Batch, Locator

__all__ = ["CUES", "LOSS_WEIGHTS", "Batch", "Locator", "Maps", "Targets"]
