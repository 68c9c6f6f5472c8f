"""Extracts the frozen image features that the captioning models take as input."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from medic_jax.config.settings import FeatureSettings, Resize
from medic_jax.errors import UserError
from medic_jax.io.images import FILTER_NAMES, load_pixels
from medic_jax.io.sources import ImageSource
from medic_jax.runtime.programs import stored
from medic_jax.vision.encoders import ImageEncoder, get_encoder
from medic_jax.vision.weights import StoredTensors, fingerprint

# A CPU encodes this many pixels at once for each core. More would only take memory.
_CPU_PIXELS = 2 * 224 * 224


class Extractor:
    """An image encoder with its frozen weights, for images of one size.

    Args:
        name: A key of `encoders.EXTRACTORS`.
        weights: A Hugging Face name, a safetensors file, a folder with model.safetensors, or
            "random" for seeded weights that need no download. By default, the encoder's own.
        image_size: The height and width to scale images to. A ViT rounds them up to whole patches.
        resize: The library whose cubic filter scales them: "pillow" or "opencv".
        settings: Where a plug-in's encoder finds its own settings.

    Attributes:
        feature_shape: The (h, w, C) of one image's features.
        identity: Everything that determines the features, as JSON. It holds no file path.
    """

    def __init__(
        self,
        name: str,
        weights: str = "",
        image_size: tuple[int, int] = (224, 224),
        resize: Resize = "pillow",
        settings: FeatureSettings = FeatureSettings(),
    ) -> None:
        self._encoder = encoder = get_encoder(name, settings)
        self._extract: Callable[..., Any] = functools.partial(_extract, encoder=encoder)
        if len(image_size) != 2 or min(image_size) < 1:
            raise UserError(f"The image size must be a positive height and width: {image_size}.")
        self._source, self._resize = weights or encoder.default_weights, resize
        tensors = encoder.read(self._source)
        self.params = jax.device_put(encoder.prepare(tensors))
        if not isinstance(tensors, StoredTensors):  # Those are flat, and too many to copy.
            tensors = traverse_util.flatten_dict(dict(tensors), sep=".")

        self.image_size = encoder.input_size((int(image_size[0]), int(image_size[1])))
        self.feature_shape = encoder.feature_shape(self.image_size)
        self.identity: dict[str, Any] = {
            "architecture": name,
            "weights_sha256": fingerprint(tensors),
            "image_size": list(self.image_size),
            "preprocessing": {
                "resize": FILTER_NAMES[resize],
                "mean": [*encoder.mean],
                "std": [*encoder.std],
            },
        }
        if own := settings.added_that_matter():
            self.identity["settings"] = own

    def store_programs(self) -> None:
        """Spares later processes the tracing, which is much of the time that one pair takes."""
        self._extract = stored(_extract, self.identity["architecture"], encoder=self._encoder)

    def load(self, image: ImageSource) -> np.ndarray:
        """Loads an image's pixels at the size that `__call__` takes."""
        return load_pixels(image, self.image_size, resize=self._resize)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Maps uint8 [B, H, W, 3] to float16 [B, h, w, C]. A new batch size may recompile."""
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (*self.image_size, 3):
            raise ValueError(
                f"Expected a batch of uint8 images of shape {(*self.image_size, 3)}, "
                f"got {pixels.dtype} of shape {pixels.shape}."
            )
        if (size := self._images_at_once(len(pixels))) >= len(pixels):
            return self._features(pixels)
        return np.concatenate([self._features(x) for x in np.split(pixels, len(pixels) // size)])

    def _images_at_once(self, count: int) -> int:
        """On a CPU, a divisor of `count`, so that all the parts share one compiled program."""
        if jax.default_backend() != "cpu":
            return count
        most = (os.cpu_count() or 1) * _CPU_PIXELS // math.prod(self.image_size)
        return max((n for n in range(1, most + 1) if count % n == 0), default=1)

    def _features(self, pixels: np.ndarray) -> np.ndarray:
        features, finite = self._extract(self.params, pixels)
        if features.shape[1:] != self.feature_shape:
            raise UserError(
                f"{self.identity['architecture']} gives features of shape {features.shape[1:]}, "
                f"but its stride and channels imply {self.feature_shape}. Correct its class."
            )
        if not finite:
            raise UserError(
                f"The weights {self._source} give features that are NaN or too large for float16. "
                "Choose others with --config.features.weights."
            )
        return np.asarray(features)


@functools.partial(jax.jit, static_argnames="encoder")
def _extract(params: Any, pixels: jax.Array, encoder: ImageEncoder) -> tuple[jax.Array, jax.Array]:
    """The features in float16, and whether all of them are finite."""
    with jax.default_matmul_precision("highest"):  # Accelerators default to lower precision.
        features = encoder(params, encoder.normalise(pixels)).astype(jnp.float16)
    return features, jnp.isfinite(features).all()
