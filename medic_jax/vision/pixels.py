"""Plain pixels, for a model that has an image encoder of its own."""

from typing import Any

import numpy as np

from medic_jax.config.settings import Resize
from medic_jax.io.images import load_pixels
from medic_jax.io.sources import ImageSource


class Pixels:
    """A drop-in replacement for `Extractor` whose features are the pixels, from 0 to 255.

    `identity` describes an extractor that the model runs on them, if there is one.
    """

    def __init__(
        self, image_size: tuple[int, int], resize: Resize = "pillow", **identity: Any
    ) -> None:
        self.image_size, self._resize = image_size, resize
        self.feature_shape = (*image_size, 3)
        self.identity = {"pixels": list(image_size), **(identity or {"resize": "bicubic"})}

    def load(self, image: ImageSource) -> np.ndarray:
        return load_pixels(image, self.image_size, resize=self._resize)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.astype(np.float16)
