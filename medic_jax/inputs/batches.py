"""Batches for training and for captioning, prefetched on background threads."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.inputs.device_features import DeviceFeatures
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.models.captioner import Batch
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.runtime.prefetch import prefetch

BATCHES_AHEAD = 4


def training_order(
    records: Sequence[Any], batch_size: int, seed: int
) -> Callable[[int], list[Any]]:
    """Returns a function that gives the records of a step. They are reshuffled every epoch."""
    shuffled = grain.MapDataset.source(records).shuffle(seed).repeat()
    return lambda step: [shuffled[step * batch_size + row] for row in range(batch_size)]


def training_batches(
    records: Sequence[Record],
    features: FeatureStore | DeviceFeatures,
    spec: ModelSpec,
    *,
    steps: range,
    batch_size: int,
    seed: int,
    sharding: jax.sharding.Sharding,
    swapped: Sequence[Record] = (),
) -> Iterator[Batch]:
    """Yields a batch per step. Pairs come in `training_order`, and each gets a random caption.

    A batch depends on the seed and its step alone, so a run resumes with no saved iterator, on any
    number of hosts. Each host reads only its own devices' shard.

    Args:
        swapped: Pairs whose images replace those of the record with the same id, half the time.
    """
    alternatives = {record.id: record for record in swapped}
    records_of = training_order(records, batch_size, seed)
    look_up = features.rows if isinstance(features, DeviceFeatures) else features.read

    def make(step: int) -> Batch:
        chosen = records_of(step)
        rng = np.random.default_rng([seed, step])
        picks = rng.integers([len(r.captions) for r in chosen])
        # The swaps are drawn last, so that the captions are the same with and without them.
        seen = [alternatives.get(r.id, r) if rng.random() < 0.5 else r for r in chosen]

        def shard(rows: slice) -> tuple[np.ndarray, ...]:
            return *_pairs(seen[rows], look_up), *_targets(chosen[rows], picks[rows], spec)

        return Batch(*devices.assemble(batch_size, shard, sharding))

    batches = prefetch(make, steps, ahead=BATCHES_AHEAD)
    if not isinstance(features, DeviceFeatures):
        return batches
    # The gathers run on the consumer's thread, so that all hosts launch them in the same order.
    gather = features.gather
    return (b._replace(before=gather(b.before), after=gather(b.after)) for b in batches)


def feature_batches(
    records: Sequence[Record],
    features: FeatureStore,
    *,
    batch_size: int,
    sharding: jax.sharding.Sharding,
) -> Iterator[tuple[jax.Array, jax.Array]]:
    """Yields the pairs' features in order, with no labels. The last pair pads the last batch."""

    def make(start: int) -> tuple[jax.Array, jax.Array]:
        chosen = [records[min(row, len(records) - 1)] for row in range(start, start + batch_size)]
        return devices.assemble(
            batch_size, lambda rows: _pairs(chosen[rows], features.read), sharding
        )

    return prefetch(make, range(0, len(records), batch_size), ahead=BATCHES_AHEAD)


def _pairs(
    records: Sequence[Record], look_up: Callable[[Sequence[str]], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    return look_up([r.before for r in records]), look_up([r.after for r in records])


def _targets(
    records: Sequence[Record], picks: np.ndarray, spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the tokens of each pair's picked caption, and the pair's labels."""
    tokens = [
        spec.vocabulary.encode(record.captions[pick], spec.max_length)
        for record, pick in zip(records, picks, strict=True)
    ]
    types = [record.labels(spec.taxonomy) for record in records]
    labels = [[name in names for name in spec.taxonomy.names] for names in types]
    return np.array(tokens), np.array(labels)
