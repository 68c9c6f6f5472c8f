"""Detects out-of-distribution images: those far from a model's training images."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.pretrained.tensors import TensorFiles

FORMAT_VERSION = 1

_MAX_IMAGES, _CHUNK = 2048, 32
_AXES = 64
_RIDGE = 0.3  # Times the mean variance. It keeps channels that never varied from dominating.
_QUANTILE, _MARGIN = 0.99, 1.75


@dataclasses.dataclass(frozen=True)
class Familiar:
    """A Mahalanobis distance from the training images, on average-pooled features.

    Attributes:
        mean: The mean [C] of the training features.
        axes: The principal axes [K, C], each scaled by how much distance along it is discounted.
        limit: The threshold beyond which an image is unfamiliar.
    """

    mean: np.ndarray
    axes: np.ndarray
    limit: float

    @classmethod
    def measure(
        cls, images: Sequence[str], read: Callable[[Sequence[str]], np.ndarray]
    ) -> "Familiar":
        """Fits the distance to a seeded sample of `images`. `read` gives features [B, H, W, C]."""
        sample = random.Random(0).sample(images, min(len(images), _MAX_IMAGES))
        chunks = (sample[at : at + _CHUNK] for at in range(0, len(sample), _CHUNK))
        pooled = np.concatenate([_pool(read(chunk)) for chunk in chunks])
        # The threshold is set on held-out images, because the axes overfit the others.
        cut = max(len(pooled) * 3 // 4, 1)
        fitted, held_out = pooled[:cut], pooled[min(cut, len(pooled) - 1) :]
        mean = fitted.mean(0)
        _, singular, axes = np.linalg.svd(fitted - mean, full_matrices=False)
        ridge = _RIDGE * np.sum(singular**2) / len(mean) + 1e-12
        discount = singular / np.sqrt(singular**2 + ridge)
        unscaled = cls(mean, (discount[:, None] * axes)[:_AXES], 1.0)
        usual = float(np.quantile(unscaled._distance(held_out), _QUANTILE))
        return dataclasses.replace(unscaled, limit=_MARGIN * max(usual, 1e-6))

    def novelty(self, features: np.ndarray) -> np.ndarray:
        """The distance [B] of features [B, H, W, C], as a multiple of the threshold."""
        return self._distance(_pool(features)) / self.limit

    def write(self, path: Path) -> None:
        arrays = {**vars(self), "format_version": FORMAT_VERSION}
        tensors = {name: np.array(x, np.float32, order="C") for name, x in arrays.items()}
        files.write_bytes(path, safetensors.numpy.save(tensors))

    @classmethod
    def read(cls, path: Path, channels: int) -> "Familiar | None":
        """Reads what `write` stored, or returns None if the file does not exist."""
        if not path.exists():
            return None
        stored = TensorFiles(path)
        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} has a newer format. Upgrade medic-jax.")
            mean, axes = stored["mean"].reshape(channels), stored["axes"].reshape(-1, channels)
            return cls(mean, axes, stored["limit"].item())
        except (KeyError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore or delete it.") from error

    def _distance(self, pooled: np.ndarray) -> np.ndarray:
        offsets = pooled - self.mean
        squares = np.sum(offsets**2, -1) - np.sum((offsets @ self.axes.T) ** 2, -1)
        return np.sqrt(np.maximum(squares, 0))


def _pool(features: np.ndarray) -> np.ndarray:
    return features.mean((1, 2), dtype=np.float64)
