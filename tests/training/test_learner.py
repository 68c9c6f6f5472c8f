import types
from typing import NamedTuple

import jax
import numpy as np
import optax

from medic_jax.datasets.records import Record
from medic_jax.inputs.batches import training_batches
from medic_jax.runtime import devices
from medic_jax.training.learner import Learner
from medic_jax.training.state import init_state
from tests.support import tiny


class Pass(NamedTuple):
    losses: dict


class Linear:
    """Stands in for a model. It compiles quickly, and reads every argument of the step."""

    def apply(self, variables, batch, train, rngs, mutable):
        inputs = sum(x.mean() for x in batch) + jax.random.normal(rngs["dropout"])
        return Pass({"caption": (variables["params"] @ variables["frozen"]).mean() * inputs}), {}


def test_measuring_the_step_compiles_it_for_training_too(monkeypatch):
    optimizer, params = optax.sgd(1.0), np.ones(100, np.float32)
    monkeypatch.setattr(Learner, "_init", lambda *_: init_state(optimizer, jax.numpy.array(params)))
    frozen = devices.replicate({"frozen": np.ones((100, 1000), np.float32)})
    keys = jax.random.split(jax.random.key(0))
    learner = Learner(
        tiny.SPEC, Linear(), frozen, lambda x: x["caption"], optimizer, 1, None, *keys
    )
    features = types.SimpleNamespace(
        read=lambda digests: np.ones((len(digests), *tiny.SPEC.feature_shape), np.float16)
    )
    plan = {"steps": range(2), "batch_size": 64, "seed": 0, "sharding": devices.by_batch()}
    records = [Record("0", ("a",), ((),), "0", "1")]
    batches = list(training_batches(records, features, tiny.SPEC, **plan))
    state, compiled = learner.first_state(), []

    def note(event, seconds, **_):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        needed = learner.step_bytes(64)
        assert sum(compiled) == 1
        for batch in batches:
            state, _ = learner.step(state, batch)
        assert sum(compiled) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert needed > sum(x.nbytes for x in batch)
    monkeypatch.setattr("medic_jax.training.learner.program_bytes", lambda _: 400_007)
    assert learner.step_bytes(64) == 7  # The frozen weights are on the device already.
