"""Rematerialisation, micro-batches, and the programs that a CUDA device would get."""

import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from benchmarks.gpu_compile.cards import CARDS
from medic_jax.config.settings import LossSettings
from medic_jax.decoding.generate import generate
from medic_jax.models.parameters import param_shapes
from medic_jax.training.objective import Objective
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step
from tests.support import tiny

DESCENT = optax.sgd(1.0)
OBJECTIVE = Objective.build("dirl", LossSettings())
BATCH = tiny.batch([0, 1, 2, 3, 5, 5])
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


def stepped(model, batch=BATCH, **options):
    """The weights after one step of plain descent, and the step's metrics."""
    state = init_state(DESCENT, tiny.params(model))
    static = {"model": model, "objective": OBJECTIVE, "optimizer": DESCENT, **options}
    state, metrics = train_step(state, {}, batch, jax.random.key(0), **static)
    return state.params, metrics


@pytest.mark.slow
def test_rematerialisation_changes_nothing_and_keeps_less():
    plain, remat = (tiny.model(dropout=0.1, decoder_layers=1, remat=on) for on in (False, True))
    jax.tree.map(close, stepped(remat), stepped(plain))

    def kept(model):
        def loss(params):
            rngs = {"dropout": jax.random.key(0)}
            return OBJECTIVE(model.apply({"params": params}, BATCH, train=True, rngs=rngs).losses)

        backward = jax.eval_shape(lambda params: jax.vjp(loss, params)[1], tiny.params(model))
        return sum(leaf.size for leaf in jax.tree.leaves(backward))

    assert kept(remat) < kept(plain) / 3


@pytest.mark.slow
def test_micro_batches_average_the_steps_of_their_parts():
    model = tiny.model(decoder_layers=1)
    parts = [stepped(model, jax.tree.map(lambda x, i=i: x[i::2], BATCH)) for i in range(2)]
    mean_params, mean_metrics = jax.tree.map(lambda a, b: (a + b) / 2, *parts)
    params, metrics = stepped(model, micro_batches=2)
    jax.tree.map(close, params, mean_params)
    close(metrics["loss_ccr"], mean_metrics["loss_ccr"])


@pytest.fixture
def ampere(monkeypatch):
    """Has the models, and JAX's checks before it calls cuDNN, believe in a recent GPU."""
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    with CARDS["h100"].as_target():
        yield


@pytest.mark.parametrize("backbone", ["dirl", "scorer", "smart"])
def test_the_step_and_the_search_lower_for_cuda(ampere, backbone):
    fused = backbone != "smart" and tiny.can_fuse_attention()
    sizes = {"width": 32, "dropout": 0.1, "decoder_layers": 1}
    model = tiny.model(backbone=backbone, dtype="auto", fused_attention=fused, **sizes)
    spec = dataclasses.replace(tiny.SPEC, feature_shape=(8, 8, 5))
    frozen = model.load_frozen()
    params = param_shapes(model, spec, frozen)
    features = jax.ShapeDtypeStruct((6, *spec.feature_shape), np.float16)
    step = train_step.trace(
        jax.eval_shape(functools.partial(init_state, DESCENT), params),
        frozen,
        BATCH._replace(before=features, after=features),
        jax.random.key(0),
        model=model,
        objective=Objective.build(backbone, LossSettings()),
        optimizer=DESCENT,
    )
    search = generate.trace(model, {**frozen, "params": params}, features, features, length=7)
    step, search = (x.lower(lowering_platforms=("cuda",)).as_text() for x in (step, search))
    for program in (step, search):
        assert "xbf16>" in program
        assert "callback" not in program
    assert "stablehlo.convolution" in step
    assert ("flash_backward_kernel" in step) == fused
    assert "__cudnn$fmha" in search
