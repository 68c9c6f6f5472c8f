"""The score to beat: copy the caption of the training pair that changed most alike."""

from collections.abc import Iterator, Sequence

import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.inputs.feature_cache import FeatureCache

_CHUNK = 256


def nearest_records(
    records: Sequence[Record], training: Sequence[Record], features: FeatureCache
) -> list[Record]:
    """For each of `records`, the training pair whose change has the highest cosine with its own."""
    queries = np.concatenate(list(_changes(records, features)))
    best, nearest = np.full(len(records), -np.inf), np.zeros(len(records), int)
    for chunk, known in enumerate(_changes(training, features)):
        cosines = queries @ known.T
        nearest = np.where(cosines.max(1) > best, chunk * _CHUNK + cosines.argmax(1), nearest)
        best = np.maximum(best, cosines.max(1))
    return [training[index] for index in nearest]


def _changes(records: Sequence[Record], features: FeatureCache) -> Iterator[np.ndarray]:
    """Unit vectors of each channel's largest gain and largest loss anywhere on the grid."""
    for start in range(0, len(records), _CHUNK):
        chunk = records[start : start + _CHUNK]
        change = features.read([record.after for record in chunk]).astype(np.float32)
        change -= features.read([record.before for record in chunk])
        # The small constant gives two identical images a direction of their own.
        vectors = np.concatenate([change.max((1, 2)), -change.min((1, 2))], -1) + 1e-6
        yield vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
