"""Plain pixels, for a backbone that has an image encoder of its own."""

from typing import Any

import numpy as np

from medic_jax.io.images import load_pixels
from medic_jax.io.sources import ImageSource


class Pixels:
    """A drop-in replacement for `Extractor` whose features are the pixels, from 0 to 255."""

    def __init__(self, image_size: tuple[int, int]) -> None:
        self.image_size = image_size
        self.feature_shape = (*image_size, 3)
        self.identity: dict[str, Any] = {"pixels": list(image_size), "resize": "bicubic"}

    def load(self, image: ImageSource) -> np.ndarray:
        return load_pixels(image, self.image_size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.astype(np.float16)
