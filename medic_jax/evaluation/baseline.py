"""The nearest-neighbour baseline: copy the caption of the most similar training pair."""

from collections.abc import Iterator, Sequence

import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.inputs.pixel_store import FeatureStore

_CHUNK = 256


def nearest_records(
    records: Sequence[Record], training: Sequence[Record], features: FeatureStore
) -> list[Record]:
    """Finds, for each record, the training pair with the most cosine-similar feature change."""
    queries = np.concatenate(list(_change_vectors(records, features)))
    best, nearest = np.full(len(records), -np.inf), np.zeros(len(records), int)
    for chunk, known in enumerate(_change_vectors(training, features)):
        cosines = queries @ known.T
        nearest = np.where(cosines.max(1) > best, chunk * _CHUNK + cosines.argmax(1), nearest)
        best = np.maximum(best, cosines.max(1))
    return [training[index] for index in nearest]


def _change_vectors(records: Sequence[Record], features: FeatureStore) -> Iterator[np.ndarray]:
    """Yields unit vectors of each channel's largest increase and decrease over the feature grid."""
    for start in range(0, len(records), _CHUNK):
        chunk = records[start : start + _CHUNK]
        change = features.read([record.after for record in chunk]).astype(np.float32)
        change -= features.read([record.before for record in chunk])
        # The small constant gives two identical images a direction of their own.
        vectors = np.concatenate([change.max((1, 2)), -change.min((1, 2))], -1) + 1e-6
        yield vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
