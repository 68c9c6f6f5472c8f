"""Stand-ins for the slow parts of a plan: tracing the model, and timing the machine."""

import jax
import numpy as np
import submitit  # noqa: F401 (Imported inside `medic`, it would close the stream that pytest captures.)

from medic_jax.experiment.planning import hours, programs
from medic_jax.experiment.planning.operations import Cost
from medic_jax.training.state import TrainState


def fix_speed(monkeypatch):
    monkeypatch.setattr(hours, "_flops_per_second", lambda dtype: 1e11)
    monkeypatch.setattr(hours, "_bytes_per_second", lambda: 1e10)


def fix_costs(monkeypatch):
    """A pair takes 0.1 s and 100 MB to train on, or 60 MB with remat, and 50 MB to caption."""

    def step_cost(model, size, self_critical=False):
        each = 6e7 if model.settings.remat else 1e8
        return Cost(size * 1e10, 0, size * each)

    def variables(model):
        params = jax.ShapeDtypeStruct((model.settings.medic.slots, 10**5), np.uint8)
        return TrainState((), params, ()), {}

    fix_speed(monkeypatch)
    monkeypatch.setattr(programs, "variables", variables)
    monkeypatch.setattr(programs, "step_cost", step_cost)
    monkeypatch.setattr(programs, "search_cost", lambda _, size, beams: Cost(1e9, 0, size * 5e7))
    monkeypatch.setattr(programs, "extractor_weights", lambda *_: {})
    monkeypatch.setattr(programs, "extractor_cost", lambda *_: Cost(1e10, 0, 10**7))
