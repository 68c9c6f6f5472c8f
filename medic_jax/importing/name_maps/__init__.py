"""Maps the state dicts of the authors' PyTorch models to our parameter trees.

Each function takes the model's two state dicts as one mapping, with `encoder.` and `decoder.`
before their names, and `grid`, the rows and columns of the feature map.
"""

from medic_jax.importing.name_maps.common import Weights
from medic_jax.importing.name_maps.dirl import dirl_params
from medic_jax.importing.name_maps.scorer import scorer_params
from medic_jax.importing.name_maps.smart import smart_params

__all__ = ["Weights", "dirl_params", "scorer_params", "smart_params"]
