"""The models that MEDIC attaches to, by the name that `model.backbone` gives."""

from medic_jax.errors import unknown_choice
from medic_jax.models.backbones.aligner import Aligner
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.models.backbones.dirl import Dirl
from medic_jax.models.backbones.interface import Backbone, Decoding, Encoding, Targets
from medic_jax.models.backbones.scorer import Scorer
from medic_jax.models.backbones.smart import Smart
from medic_jax.models.backbones.smolvlm import SmolVlm
from medic_jax.plugins import Registry

__all__ = ["BACKBONES", "Backbone", "Decoding", "Encoding", "Targets", "get_backbone"]

_BUILT_IN: dict[str, type[Backbone]] = {
    "dirl": Dirl,
    "scorer": Scorer,
    "smart": Smart,
    "blip2idc": Blip2Idc,
    "aligner": Aligner,
    "smolvlm": SmolVlm,
}
BACKBONES = Registry("model.backbone", _BUILT_IN)


def get_backbone(name: str) -> type[Backbone]:
    if name not in BACKBONES:
        raise unknown_choice("model.backbone", name, BACKBONES)
    return BACKBONES[name]
