"""From pixels to the frozen features that the captioning models read."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.errors import UserError, unknown_choice
from medic_jax.images import ImageSource, load_pixels
from medic_jax.vision import hub, resnet
from medic_jax.vision.weights import fingerprint, fold_batch_norm, random_tensors, read_tensors

DEFAULT_WEIGHTS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "resnet101": "timm/resnet101.tv_in1k",
}

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.224)  # As MEDIC's authors have it; ImageNet's last value is 0.225.


class Extractor:
    """A frozen ResNet, cut after its third stage.

    Args:
        name: "resnet18", "resnet50" or "resnet101".
        weights: A Hugging Face name, a safetensors file, a folder with model.safetensors, or
            "random" for seeded weights that need no download. By default, `DEFAULT_WEIGHTS[name]`.
        image_size: The height and width of the images that it will be given.

    Attributes:
        feature_shape: The (h, w, C) of one image's features.
        identity: Everything that decides the features, as JSON values. It holds no path, so it
            is the same wherever the weights are kept.
    """

    def __init__(
        self, name: str, weights: str = "", image_size: tuple[int, int] = (224, 224)
    ) -> None:
        if name not in resnet.ARCHITECTURES:
            raise unknown_choice("feature extractor", name, resnet.ARCHITECTURES)
        if len(image_size) != 2 or min(image_size) < 1:
            raise UserError(f"The image size must be a positive height and width: {image_size}.")
        self._source = weights or DEFAULT_WEIGHTS[name]
        if self._source == "random":
            tensors = random_tensors(name)
        else:
            tensors = read_tensors(hub.locate(self._source), name)
        self._architecture = resnet.ARCHITECTURES[name]
        self._params = jax.device_put(fold_batch_norm(tensors, name))

        height, width = map(int, image_size)
        self.image_size = (height, width)
        self.feature_shape = (
            math.ceil(height / resnet.STRIDE),
            math.ceil(width / resnet.STRIDE),
            self._architecture.channels,
        )
        self.identity: dict[str, Any] = {
            "architecture": name,
            "weights_sha256": fingerprint(tensors),
            "image_size": [height, width],
            "preprocessing": {"resize": "bicubic", "mean": list(MEAN), "std": list(STD)},
        }

    def load(self, image: ImageSource) -> np.ndarray:
        """An image's pixels, at the size that `__call__` takes."""
        return load_pixels(image, self.image_size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 (B, H, W, 3) to float16 (B, h, w, C). Each new B is compiled once."""
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (*self.image_size, 3):
            raise ValueError(
                f"Expected a batch of uint8 images of shape {(*self.image_size, 3)}, "
                f"got {pixels.dtype} of shape {pixels.shape}."
            )
        features, finite = _extract(self._architecture, self._params, pixels)
        if not finite:
            raise UserError(
                f"The weights {self._source} give features that are NaN or too large for float16. "
                "Choose others with --config.features.weights."
            )
        return np.asarray(features)


@functools.partial(jax.jit, static_argnames="architecture")
def _extract(
    architecture: resnet.Architecture, params: dict[str, Any], pixels: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The features in float16, and whether all of them are finite."""
    mean, std = jnp.array([MEAN, STD], jnp.float32).reshape(2, 1, 1, 1, 3)
    images = (pixels.astype(jnp.float32) / 255 - mean) / std
    features = jnp.asarray(resnet.ResNet(architecture).apply({"params": params}, images))
    features = features.astype(jnp.float16)
    return features, jnp.isfinite(features).all()
