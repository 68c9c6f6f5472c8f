"""Batches for training and for captioning, made ahead of the device that waits for them."""

from collections.abc import Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import Batch
from medic_jax.prefetch import prefetch

BATCHES_AHEAD = 4


def training_batches(
    records: Sequence[Record],
    features: FeatureCache,
    spec: ModelSpec,
    *,
    steps: range,
    batch_size: int,
    seed: int,
    sharding: jax.sharding.Sharding,
) -> Iterator[Batch]:
    """A batch for each of `steps`: pairs reshuffled every epoch, one random caption for each.

    A batch depends on the seed and its step alone, so a run resumes with no saved iterator.
    """
    shuffled = grain.MapDataset.source(records).shuffle(seed).repeat()

    def make(step: int) -> Batch:
        chosen: list[Any] = [shuffled[step * batch_size + row] for row in range(batch_size)]
        picks = np.random.default_rng([seed, step]).integers([len(r.captions) for r in chosen])
        tokens = [
            spec.vocabulary.encode(record.captions[pick], spec.max_length)
            for record, pick in zip(chosen, picks, strict=True)
        ]
        labels = [[name in r.labels(spec.taxonomy) for name in spec.taxonomy.names] for r in chosen]
        arrays = *_read_pairs(chosen, features), np.array(tokens), np.array(labels)
        return Batch(*jax.device_put(arrays, sharding))

    return prefetch(make, steps, ahead=BATCHES_AHEAD)


def feature_batches(
    records: Sequence[Record],
    features: FeatureCache,
    *,
    batch_size: int,
    sharding: jax.sharding.Sharding,
) -> Iterator[tuple[jax.Array, jax.Array]]:
    """The pairs' features in order, and nothing else of them. The last pair pads the last batch."""

    def make(start: int) -> tuple[jax.Array, jax.Array]:
        chosen = [records[min(row, len(records) - 1)] for row in range(start, start + batch_size)]
        return jax.device_put(_read_pairs(chosen, features), sharding)

    return prefetch(make, range(0, len(records), batch_size), ahead=BATCHES_AHEAD)


def _read_pairs(records: Sequence[Record], features: FeatureCache) -> tuple[np.ndarray, np.ndarray]:
    return features.read([r.before for r in records]), features.read([r.after for r in records])
