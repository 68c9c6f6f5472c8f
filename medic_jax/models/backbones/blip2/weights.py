"""Earlier names, kept for programs that use them."""

from medic_jax.pretrained.parameters import TensorSource, assemble, random_tensor

__all__ = ["TensorSource", "assemble", "random_tensor"]
