"""Pixels for a model that reads them itself. They are decoded for each batch, and never cached."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from medic_jax.inputs.feature_cache import FeatureCache, FeatureSource
from medic_jax.runtime.prefetch import prefetch
from medic_jax.vision.pixels import Pixels


class PixelStore:
    """Stands in for a `FeatureCache`, and reads from the dataset itself."""

    def __init__(self, extractor: Pixels) -> None:
        self.extractor, self.feature_shape = extractor, extractor.feature_shape
        self.row_bytes = 2 * math.prod(self.feature_shape)
        self._splits: dict[str, Mapping[str, bytes]] = {}

    def missing(self, digests: Iterable[str]) -> list[str]:
        return []

    def require_space(self, splits: Iterable[Iterable[str]]) -> None:
        pass

    def add(self, images: Mapping[str, bytes], batch_size: int, split: str) -> None:
        self._splits[split] = images

    def read(self, digests: Sequence[str]) -> np.ndarray:
        splits: list[Any] = list(self._splits.values())
        images = collections.ChainMap(*splits)

        def decode(digest: str) -> np.ndarray:
            return self.extractor(self.extractor.load(images[digest]))

        return np.stack(list(prefetch(decode, digests, ahead=8)))


FeatureStore = FeatureCache | PixelStore


def open_store(source: FeatureSource) -> FeatureStore:
    return PixelStore(source) if isinstance(source, Pixels) else FeatureCache(source)
