"""The datasets, by the name that `data.name` gives."""

from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.clevr_change import ClevrChange
from medic_jax.datasets.clevr_dc import ClevrDc
from medic_jax.datasets.custom.builder import Custom
from medic_jax.datasets.dubai_cc import DubaiCc
from medic_jax.datasets.image_editing_request import ImageEditingRequest
from medic_jax.datasets.levir_cc import LevirCc
from medic_jax.datasets.photos.builder import Photos
from medic_jax.datasets.second_cc import SecondCc
from medic_jax.datasets.spot_the_diff import SpotTheDiff
from medic_jax.datasets.spot_the_diff_multi import SpotTheDiffMulti
from medic_jax.datasets.synthetic.builder import Synthetic
from medic_jax.plugins import Registry

_BUILT_IN: dict[str, type[PairBuilder]] = {
    "synthetic": Synthetic,
    "photos": Photos,
    "clevr_dc": ClevrDc,
    "clevr_change": ClevrChange,
    "spot_the_diff": SpotTheDiff,
    "spot_the_diff_multi": SpotTheDiffMulti,
    "image_editing_request": ImageEditingRequest,
    "levir_cc": LevirCc,
    "dubai_cc": DubaiCc,
    "second_cc": SecondCc,
    "custom": Custom,
}
BUILDERS = Registry("data.name", _BUILT_IN)
