import dataclasses
import functools
import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from medic_jax.config.settings import LossSettings, OptimizerSettings
from medic_jax.runtime import devices
from medic_jax.storage.checkpoints import Checkpoints
from medic_jax.training.averaging import with_averaging
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer, build_schedule
from medic_jax.training.state import TrainState
from medic_jax.training.step import train_step
from tests.support import tiny
from tests.support.paths import ROOT

RELEASE = OptimizerSettings(learning_rate=2e-4, schedule="polynomial", weight_decay=0.0)


def test_the_releases_schedule():
    schedule = build_schedule(RELEASE, steps=1000)
    for step in (0, 1, 500, 999, 1000):
        assert schedule(step) == pytest.approx(2e-4 * (1 - step / 1000) ** 0.9, rel=1e-3)


@pytest.mark.parametrize(("asked", "steps"), [(3, 100), (3, 4), (100, 30), (30, 30)])
def test_a_warm_up_that_does_not_fit_takes_a_tenth_of_the_run(asked, steps):
    settings = OptimizerSettings(
        learning_rate=4.0, schedule="constant", weight_decay=0.0, warmup_steps=asked
    )
    assert [build_schedule(settings, steps)(step) for step in range(5)] == [1, 2, 3, 4, 4]


def first_update(gradient, **changes):
    optimizer = build_optimizer(dataclasses.replace(RELEASE, learning_rate=1.0, **changes), 10)
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    gradients = jax.tree.map(lambda x: gradient * x, params)
    updates, _ = optimizer.update(gradients, optimizer.init(params), params)
    return updates["kernel"].item(), updates["bias"].item()


@pytest.mark.parametrize("method", ["adam", "muon"])
def test_weight_decay_spares_biases(method):
    assert first_update(0.0, method=method) == (0, 0)
    assert first_update(0.0, method=method, weight_decay=0.25) == (-0.25, 0)


def mlp_params():
    model = tiny.model(medic=dataclasses.replace(tiny.SETTINGS.medic, experts="mlp"))
    params = tiny.params(model)
    return {
        "backbone": {"logits": params["backbone"]["logits"]},
        "medic": {"experts": params["medic"]["experts"]},
    }


@pytest.mark.parametrize(
    ("method", "decayed"), [("adam", {"kernel", "keys", "values"}), ("muon", {"kernel"})]
)
def test_the_experts_stacked_biases_are_no_matrices(method, decayed):
    settings = dataclasses.replace(RELEASE, method=method, learning_rate=1.0, weight_decay=0.25)
    optimizer, params = build_optimizer(settings, 10), mlp_params()
    update = jax.jit(lambda gradients: optimizer.update(gradients, optimizer.init(params), params))
    decay, _ = update(optax.tree.zeros_like(params))
    assert {path[-1].key for path, x in jax.tree.leaves_with_path(decay) if x.any()} == decayed
    steps = abs(update(params)[0]["medic"]["experts"]["key_bias"])
    np.testing.assert_allclose(steps, steps[0, 0], rtol=1e-3)  # Adam's first steps are all alike.


def saved_and_restored(folder, state, shapes):
    with Checkpoints(folder) as checkpoints:
        checkpoints.save(state, 0.0)
    with Checkpoints(folder) as checkpoints:
        return checkpoints.restore_state(checkpoints.recover(shapes), shapes)


def test_a_run_in_which_muon_moved_the_stacked_biases_resumes(tmp_path):
    settings = dataclasses.replace(RELEASE, method="muon", schedule="constant", learning_rate=1.0)
    muon = optax.contrib.muon(build_schedule(settings, 10), consistent_rms=0.2)
    earlier = with_averaging(optax.chain(optax.identity(), muon), 0.9)
    present, params = with_averaging(build_optimizer(settings, 10), 0.9), mlp_params()
    _, moments = jax.jit(earlier.update)(params, earlier.init(params), params)
    shapes = jax.eval_shape(lambda: TrainState(np.int32(0), params, present.init(params)))
    restored = saved_and_restored(tmp_path, TrainState(np.int32(1), params, moments), shapes)

    resumed = jax.jit(present.update)(params, restored.optimizer, params)[1].weights
    straight = jax.jit(earlier.update)(params, moments, params)[1].weights
    for name in ("key_bias", "value_bias"):
        del straight["medic"]["experts"][name]
        step = resumed["medic"]["experts"].pop(name) - moments.weights["medic"]["experts"][name]
        assert 0 < abs(step).mean() < 1  # The learning rate.
        np.testing.assert_array_equal(np.sign(step), -np.sign(params["medic"]["experts"][name]))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), resumed, straight)


def test_muon_evens_out_a_gradients_directions_and_resumes(tmp_path):
    optimizer = build_optimizer(dataclasses.replace(RELEASE, method="muon", learning_rate=1.0), 10)
    rng, update = np.random.default_rng(0), jax.jit(optimizer.update)
    kernel = rng.normal(size=(40, 4)) @ np.diag([1, 3, 10, 30]) @ rng.normal(size=(4, 4))
    params = {"kernel": jnp.float32(kernel), "bias": jnp.ones(4)}
    updates, moments = update(params, optimizer.init(params), params)
    spreads = np.linalg.svdvals(updates["kernel"])
    assert spreads[0] < 2 * spreads[-1]
    assert updates["kernel"].std() == pytest.approx(0.2, rel=0.3)

    state = TrainState(np.int32(1), params, moments)
    restored = saved_and_restored(tmp_path, state, state)
    resumed, straight = (update(params, s.optimizer, params) for s in (restored, state))
    jax.tree.map(np.testing.assert_array_equal, resumed, straight)


def test_clipping_comes_before_adam():
    assert first_update(5.0) == pytest.approx((-1, -1), rel=1e-4)
    # Clipped to Adam's epsilon, a gradient makes half a step.
    assert first_update(5.0, clip_norm=1e-8 * 2**0.5) == pytest.approx((-0.5, -0.5), rel=1e-4)


def losses_of_a_few_steps(**settings):
    """On however many devices this process has."""
    model = tiny.model(dropout=0.1, decoder_layers=1, width=16, heads=1, **settings)
    optimizer = build_optimizer(dataclasses.replace(RELEASE, learning_rate=1e-2), 100)
    params = tiny.params(model)
    state = TrainState(np.int32(0), params, optimizer.init(params))
    state = jax.device_put(state, devices.replicated())
    batch = jax.device_put(tiny.batch([0, 1, 2, 3, 4, 5, 5, -1]), devices.by_batch())
    assert len(batch.before.addressable_shards[0].data) == 8 // jax.device_count()
    objective, history = Objective.build("dirl", LossSettings()), []
    for _ in range(5):
        old = state
        state, metrics = train_step(
            old, {}, batch, jax.random.key(0), model=model, objective=objective, optimizer=optimizer
        )
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old.params))
        history.append({name: float(value) for name, value in metrics.items()})
    return history


@pytest.mark.slow
def test_steps_donate_their_state_learn_and_agree_on_four_devices():
    """The four also use the fused attention, whose masks must follow the whole batch's indices."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    with subprocess.Popen(
        [sys.executable, "-m", __name__], cwd=ROOT, env=environment, stdout=subprocess.PIPE
    ) as child:
        alone = losses_of_a_few_steps()
        count, sharded = json.loads(child.communicate()[0])
    assert count == 4
    assert alone[-1]["loss"] < alone[0]["loss"]
    for ours, theirs in zip(alone, sharded, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


if __name__ == "__main__":
    losses = losses_of_a_few_steps(fused_attention=tiny.can_fuse_attention())
    print(json.dumps([jax.device_count(), losses]))
