"""MEDIC: routers that diagnose the type of change, and one memory expert for each type.

Start at `module.py`. Equations S.1 to S.11 are marked here, and S.12 in `training/objective.py`.
"""

from medic_jax.models.medic.experts import EXPERTS
from medic_jax.models.medic.losses import LOSSES, LossInputs
from medic_jax.models.medic.module import Medic, MedicOutput
from medic_jax.models.medic.outputs import Feature, FeatureProjection
from medic_jax.models.medic.routing import Routing

__all__ = [
    "EXPERTS",
    "LOSSES",
    "Feature",
    "FeatureProjection",
    "LossInputs",
    "Medic",
    "MedicOutput",
    "Routing",
]
