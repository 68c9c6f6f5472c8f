"""MEDIC: routers that diagnose the type of change, and one memory expert for each type.

Start at `module.py`. The comments S.1 to S.11 mark the paper's equations, and S.12 is in
`training/objective.py`.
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
