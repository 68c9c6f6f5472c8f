"""SmolVLM (Marafioti et al., 2025), frozen, with LoRA adapters in its language model."""

from medic_jax.models.backbones.smolvlm.backbone import SmolVlm

__all__ = ["SmolVlm"]
