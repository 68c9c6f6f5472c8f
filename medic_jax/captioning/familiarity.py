"""Detects out-of-distribution pairs: those far from a model's training pairs.

A pair is unfamiliar if any of three distances exceeds its threshold. Each is fitted on three
quarters of a sample, and its threshold is a multiple of the 99th percentile in the rest.

- The Mahalanobis distance of either image's pooled features catches another kind of scene.
- That of the difference between the two catches a picture that became grey, dark or blurred.
- A cell's distance to the other image's cells and to k-means centres of training cells catches a
  new kind of object that appeared or disappeared.

A run with fewer than 400 training pairs has only the first distance.
"""

import dataclasses
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from medic_jax.captioning.known_changes import MIN_PAIRS, KnownChanges
from medic_jax.captioning.mahalanobis import Mahalanobis
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.pretrained.tensors import TensorFiles

FORMAT_VERSION = 1

_MAX_IMAGES, _CHUNK = 2048, 32


@dataclasses.dataclass(frozen=True)
class Familiar:
    """The statistics of a model's training pairs.

    Attributes:
        images: The distance of an image's average-pooled features.
        changes: The distances of what changed. They are absent if there were too few pairs.
    """

    images: Mahalanobis
    changes: KnownChanges | None = None

    @classmethod
    def measure(
        cls, pairs: Sequence[tuple[str, str]], read: Callable[[Sequence[str]], np.ndarray]
    ) -> "Familiar":
        """Fits the distances to a seeded sample of `pairs`. `read` gives features [B, H, W, C]."""
        images = list(dict.fromkeys(image for pair in pairs for image in pair))
        sample = random.Random(0).sample(images, min(len(images), _MAX_IMAGES))
        chunks = (sample[at : at + _CHUNK] for at in range(0, len(sample), _CHUNK))
        pooled = np.concatenate([_pool(read(chunk)) for chunk in chunks])
        cut = max(len(pooled) * 3 // 4, 1)
        fitted, held_out = pooled[:cut], pooled[min(cut, len(pooled) - 1) :]
        distinct = list(dict.fromkeys(pairs))
        return cls(
            Mahalanobis.fit(fitted, held_out, rank=64, ridge=0.3, margin=1.75),
            KnownChanges.measure(distinct, read) if len(distinct) >= MIN_PAIRS else None,
        )

    def novelty(self, features: np.ndarray) -> np.ndarray:
        """The greatest distance [B] of interleaved pairs [2B, H, W, C]. Above 1 is unfamiliar."""
        novelty = self.images(_pool(features)).reshape(-1, 2).max(1)
        return np.maximum(novelty, self.changes.novelty(features)) if self.changes else novelty

    def write(self, path: Path) -> None:
        arrays = {**vars(self.images), "format_version": FORMAT_VERSION}
        if changes := self.changes:
            arrays |= {f"change_{name}": x for name, x in vars(changes.whole).items()}
            arrays |= {"prototypes": changes.prototypes, "cell_limit": changes.cell_limit}
        tensors = {name: np.array(x, np.float32, order="C") for name, x in arrays.items()}
        files.write_bytes(path, safetensors.numpy.save(tensors))

    @classmethod
    def read(cls, path: Path, channels: int) -> "Familiar | None":
        """Reads what `write` stored, or returns None if the file does not exist."""
        if not path.exists():
            return None
        stored = TensorFiles(path)

        def distance(prefix: str) -> Mahalanobis:
            mean, axes, limit = (stored[prefix + name] for name in ("mean", "axes", "limit"))
            return Mahalanobis(mean.reshape(channels), axes.reshape(-1, channels), limit.item())

        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} has a newer format. Upgrade medic-jax.")
            if "prototypes" not in stored:
                return cls(distance(""))
            prototypes, limit = stored["prototypes"].reshape(-1, channels), stored["cell_limit"]
            return cls(distance(""), KnownChanges(distance("change_"), prototypes, limit.item()))
        except (KeyError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore or delete it.") from error


def _pool(features: np.ndarray) -> np.ndarray:
    return features.mean((1, 2), dtype=np.float64)
