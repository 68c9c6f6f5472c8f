"""The capabilities of the current device, which the models query at trace time."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def is_cpu() -> bool:
    return jax.devices()[0].platform == "cpu"


def is_ampere_or_later() -> bool:
    major = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    return jax.devices()[0].platform == "gpu" and major.isdigit() and int(major) >= 8


def compute_dtype(choice: str) -> DTypeLike:
    """Resolves `auto` to bfloat16 on devices with matrix units for it, and else to float32."""
    if choice != "auto":
        return jnp.dtype(choice)
    has_units = is_ampere_or_later() or jax.devices()[0].platform == "tpu"
    return jnp.dtype("bfloat16" if has_units else "float32")


def fuses_attention(dtype: DTypeLike, head_width: int) -> bool:
    """Whether cuDNN has a fused attention kernel for this dtype and head width."""
    fits = jnp.dtype(dtype) == jnp.bfloat16 and head_width <= 128 and head_width % 8 == 0
    return fits and is_ampere_or_later()
