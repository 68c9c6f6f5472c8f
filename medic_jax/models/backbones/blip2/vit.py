"""BLIP-2's vision transformer: the shared one, with LoRA on its queries, keys and values."""

from typing import Any

from medic_jax.models.backbones.blip2.layers import LoraLinear
from medic_jax.pretrained import vit


class VitLayer(vit.VitLayer):
    adapter: Any = LoraLinear


class Vit(vit.Vit):
    adapter: Any = LoraLinear
