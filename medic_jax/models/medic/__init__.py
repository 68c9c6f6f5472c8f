"""MEDIC: routers that diagnose the type of change, and one memory expert for each type."""

from medic_jax.models.medic.module import Medic, MedicOutput
from medic_jax.models.medic.routing import Routing

__all__ = ["Medic", "MedicOutput", "Routing"]
