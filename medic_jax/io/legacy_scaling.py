"""How models that store no scaling were shown images of more than 8 bits. It must not change."""

import numpy as np

from medic_jax.errors import UserError


def to_8_bits(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if not np.isfinite(values).all():
        raise UserError(f"{name} has NaN or infinite pixels. Replace them with numbers.")
    black, white = _value_range(values)
    return np.rint((values.astype(np.float64) - black) * (255 / (white - black))).astype(np.uint8)


def _value_range(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if low < 0:
        return low, max(high, 0)
    if values.dtype.kind in "bf":
        # Floats a little above 1 are an overshoot of 0 to 1, not a very dark 0 to 255.
        return 0, 255 if 16 <= high <= 255 else max(high, 1)
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return 0, 65535
    return 0, 255 if high <= 255 else max(high, 65535)
