"""Dropout and batch statistics in an expert and in a backbone."""

import dataclasses
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import pytest

from medic_jax.config.settings import LossSettings, MedicSettings, OptimizerSettings, TrainSettings
from medic_jax.models.backbones import BACKBONES, Encoding
from medic_jax.models.backbones.shared_decoder import SharedDecoder
from medic_jax.models.medic import EXPERTS, Medic
from medic_jax.models.medic.experts import FactoredExpert
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.text.taxonomy import CLEVR, Taxonomy
from medic_jax.training.averaging import training_weights, with_averaging
from medic_jax.training.initial_model import InitialModel
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer, only_where
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step
from tests.support import tiny

BATCH = tiny.batch([0, 1, 5, 2])
ADAM = OptimizerSettings(learning_rate=0.1, schedule="constant", weight_decay=0.5, clip_norm=1e-3)


class Normed(SharedDecoder):
    loss_weights = {}  # noqa: RUF012

    @nn.compact
    def encode(self, before, after, *, train):
        x = nn.BatchNorm(not train, momentum=0.75, name="norm")(before - after)
        x = nn.Dense(8, name="embed")(nn.Dropout(0.5, deterministic=not train)(x))
        return Encoding(x, -x)

    def memory(self, encoding, medic_feature, *, train):
        return medic_feature.dense().reshape(len(encoding.before), -1, 8)


class NormedExpert(nn.Module):
    @nn.compact
    def __call__(self, tokens, *, train):
        return nn.BatchNorm(not train, name="norm")(nn.Dense(tokens.shape[-1])(tokens))


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, tokens, train=False):
        return nn.Dropout(0.5, deterministic=not train)(tokens)


class DroppingFactors(FactoredExpert):
    @nn.compact
    def factors(self, tokens, *, train):
        return nn.Dropout(0.5, deterministic=not train)(tokens), jax.numpy.eye(tokens.shape[-1])


@pytest.fixture(autouse=True)
def _registered():
    experts = {"normed": lambda _: NormedExpert(), "dropping": lambda _: Dropping()}
    with (
        mock.patch.dict(EXPERTS, experts, factors=DroppingFactors),
        mock.patch.dict(BACKBONES, normed=Normed),
    ):
        yield


def normed(**changes):
    medic = dataclasses.replace(tiny.SETTINGS.medic, experts="normed")
    model = tiny.model(backbone="normed", decoder_layers=1, medic=medic, **changes)
    params = tiny.params(model)
    return model, {**params, "batch_stats": jax.tree.map(np.abs, params["batch_stats"])}


def step(model, params, optimizer, micro_batches=1):
    objective = Objective.build("normed", LossSettings())
    options = {"model": model, "objective": objective, "micro_batches": micro_batches}
    state = init_state(optimizer, params)
    return train_step(state, {}, BATCH, jax.random.key(0), optimizer=optimizer, **options)[0]


def input_mean(params):
    return params["batch_stats"]["backbone"]["norm"]["mean"]


@pytest.mark.parametrize("name", ["dropping", "factors"])
def test_each_expert_has_its_own_dropout_in_training_alone(name):
    medic, grid = Medic(CLEVR, MedicSettings(experts=name, router_width=4)), 1 + 0 * BATCH.before
    weights = tiny.random_like(jax.eval_shape(medic.init, jax.random.key(0), grid, grid), 0)

    @jax.jit
    def outputs(key):
        inputs = weights, grid, grid, BATCH.labels
        trained, _ = medic.apply(*inputs, method="supervise", rngs={"dropout": key})
        return trained.readout.outputs(), medic.apply(*inputs[:3]).readout.outputs()

    training, testing = outputs(jax.random.key(0))
    assert set(np.unique(training)) == {0, 2}
    assert (training[0] != training[1]).any()
    assert (testing == 1).all()


def test_a_step_updates_the_statistics_with_remat_micro_batches_and_averaging():
    model, params = normed(remat=True)
    state = step(model, params, with_averaging(build_optimizer(ADAM, 10), 0.99), micro_batches=2)
    old, seen = input_mean(params), (BATCH.before - BATCH.after).mean((0, 1, 2))
    new = 0.75 * old + 0.25 * seen
    np.testing.assert_allclose(input_mean(training_weights(state)), new, atol=1e-6)
    np.testing.assert_allclose(input_mean(state.params), 0.1 * old + 0.9 * new, atol=1e-6)
    assert count_parameters(params) == count_parameters([params["backbone"], params["medic"]])


def test_evaluation_reads_the_running_statistics():
    model, params = normed()

    @jax.jit
    def first_pair(params, others):
        pairs = BATCH.before * jax.numpy.array([1, others, others, others]).reshape(4, 1, 1, 1)
        return model.apply({"params": params}, pairs, BATCH.after, method="encode_pair")[0][0]

    np.testing.assert_array_equal(first_pair(params, 1), first_pair(params, 5))
    shifted = {**params, "batch_stats": jax.tree.map(lambda x: x + 1, params["batch_stats"])}
    assert not np.allclose(first_pair(params, 1), first_pair(shifted, 1))


def test_frozen_parts_keep_their_statistics_and_a_new_expert_learns_its_own():
    model, fresh = normed()
    spec = dataclasses.replace(tiny.SPEC, taxonomy=Taxonomy(("color", "texture", "drop", "move")))
    smaller = model.clone(taxonomy=spec.taxonomy, medic=model.medic.clone(taxonomy=spec.taxonomy))
    old = tiny.random_like(param_shapes(smaller, spec, {}), 1)
    initial = InitialModel(TrainSettings(freeze="old"), model.backbone.settings, spec, old)
    params = initial.graft(fresh, CLEVR)
    optimizer = only_where(initial.trainable(params, CLEVR), build_optimizer(ADAM, 10))
    trained = step(model, params, optimizer).params
    before, start, end = (
        np.asarray(x["batch_stats"]["medic"]["experts"]["norm"]["mean"])
        for x in (old, params, trained)
    )
    np.testing.assert_array_equal(input_mean(trained), input_mean(old))
    np.testing.assert_array_equal(end[[0, 1, 3, 4, 5]], before)
    assert (end[2] != start[2]).all()
