"""Our parameter trees from the state dicts of the authors' PyTorch models.

Each function takes the model's two state dicts as one mapping, with `encoder.` and `decoder.`
before their names, and the rows and columns of the features.
"""

from medic_jax.importing.name_maps.common import Weights
from medic_jax.importing.name_maps.dirl import dirl_params
from medic_jax.importing.name_maps.scorer import scorer_params
from medic_jax.importing.name_maps.smart import smart_params

__all__ = ["Weights", "dirl_params", "scorer_params", "smart_params"]
