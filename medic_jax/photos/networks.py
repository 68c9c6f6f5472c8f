"""The two pretrained networks of the `photos` model."""

from typing import Any

import jax
import numpy as np

from medic_jax.pretrained import dinov2, hub, siglip
from medic_jax.pretrained.parameters import TensorSource, checked
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.vision.encoders import EXTRACTORS, ImageEncoder

REMEDY = (
    "The model for photographs needs it once. Connect to the Hub, or copy the Hugging Face cache "
    "from a machine that has run that model."
)

_DINOV2 = EXTRACTORS["dinov2_small"]


def open_weights(name: str) -> TensorSource:
    return checked(TensorFiles(hub.locate(name, REMEDY)), name, "Delete it, and run this again.")


class Networks:
    """Holds DINOv2, which compares image patches, and SigLIP, which names objects."""

    def __init__(self) -> None:
        self._dinov2 = dinov2.load(dinov2.SMALL, open_weights(_DINOV2.default_weights))
        self._siglip = siglip.IMAGES.load(open_weights(siglip.NAME))

    def patches(self, image: np.ndarray) -> np.ndarray:
        """Unit feature vectors [h, w, C] of a uint8 image whose sides are whole patches."""
        features = np.asarray(_patches(self._dinov2, _normalised(image, _DINOV2)))[0]
        return features / np.linalg.norm(features, axis=-1, keepdims=True)

    def embed(self, crop: np.ndarray) -> np.ndarray:
        """The unit embedding of a uint8 image of SigLIP's input size."""
        return np.asarray(_embed(self._siglip, _normalised(crop, EXTRACTORS["siglip"])))[0]


def _normalised(image: np.ndarray, encoder: ImageEncoder) -> np.ndarray:
    return ((image[None] / 255 - encoder.mean) / encoder.std).astype(np.float32)


@jax.jit
@jax.default_matmul_precision("highest")
def _patches(weights: Any, images: jax.Array) -> jax.Array:
    return _DINOV2(weights, images)


@jax.jit
@jax.default_matmul_precision("highest")
def _embed(weights: Any, images: jax.Array) -> Any:
    return siglip.IMAGES.apply({"frozen": weights}, images)[1]
