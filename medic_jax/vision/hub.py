"""Earlier names, kept for programs that use them."""

from medic_jax.pretrained.hub import fetch, is_name, locate, snapshot

__all__ = ["fetch", "is_name", "locate", "snapshot"]
