"""Change captioning with change-type experts (MEDIC) in JAX and Flax."""

__version__ = "0.1.0"
