"""BLIP2IDC: a frozen BLIP-2 with LoRA adapters, whose input is the two images stacked."""

from medic_jax.models.backbones.blip2.backbone import Blip2Idc

__all__ = ["Blip2Idc"]
