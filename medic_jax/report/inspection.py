"""Collects a model's internal activations on the pairs that it was scored on."""

from collections.abc import Sequence

import jax
import numpy as np

from medic_jax.decoding.inspection import Inspection, inspect_batch
from medic_jax.inputs.batches import feature_batches
from medic_jax.report.scored_run import ScoredRun
from medic_jax.runtime import devices


def inspect_run(scored: ScoredRun, rows: Sequence[int]) -> Inspection:
    """Inspects the model on the given rows of the split, feeding it its own captions."""
    trained, captioned = scored.trained, scored.captioned
    spec, records = trained.spec, [captioned.records[row] for row in rows]
    # One host writes the report alone, on its own devices.
    variables, sharding = devices.on_this_host(trained.variables), devices.by_batch(local=True)
    size = min(trained.settings.eval.batch_size, len(rows))
    size += -size % sharding.num_devices
    captions = [captioned.predictions[row].caption for row in rows] + [""] * (-len(rows) % size)
    tokens = np.stack([spec.vocabulary.encode(text, spec.max_length) for text in captions])
    pairs = feature_batches(records, scored.features, batch_size=size, sharding=sharding)
    batches = [
        jax.device_get(inspect_batch(trained.model, variables, before, after, words))
        for (before, after), words in zip(pairs, np.split(tokens, len(tokens) // size), strict=True)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *batches)
