"""The datasets, by the name that `data.name` gives."""

from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.clevr_dc import ClevrDc
from medic_jax.datasets.synthetic.builder import Synthetic

BUILDERS: dict[str, type[PairBuilder]] = {"synthetic": Synthetic, "clevr_dc": ClevrDc}
