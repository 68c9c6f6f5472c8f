"""What each of MEDIC's ablation settings changes, and multi-label routing."""

import dataclasses

import jax
import numpy as np
import pytest

from medic_jax.config.flags import load_config
from medic_jax.config.settings import LossSettings
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.models.captioner import build_model
from medic_jax.models.medic import Medic, Routing
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.text.taxonomy import CLEVR
from medic_jax.training.objective import Objective
from tests.support import tiny
from tests.support.equations import (
    SETTINGS,
    cosine,
    expert,
    inputs,
    mean,
    one_hot,
    route,
    softmax,
    supervise,
)

TYPES = [0, 1, 2, 3, 4, 5, 0, 2, 5, -1, 3, 1]


def settings(*overrides):
    return resolve(load_config("clevr_dc", [f"--config.{text}" for text in overrides]))


def full_size(*overrides):
    chosen = settings(*overrides)
    model = build_model(chosen.model, chosen.loss, CLEVR, tiny.vocabulary(87))
    spec = dataclasses.replace(tiny.SPEC, feature_shape=(14, 14, 1024))
    return count_parameters(param_shapes(model, spec, {}))


def variant(**changes):
    medic = Medic(CLEVR, dataclasses.replace(SETTINGS, **changes))
    before, after = np.random.default_rng(0).normal(size=(2, 12, 2, 3, 4)).astype(np.float32)
    shapes = jax.eval_shape(medic.init, jax.random.key(0), before, after)
    return medic, tiny.random_like(shapes["params"], 0, scale=0.2), before, after


def pairs(before, after):
    return np.concatenate([before, after], -1).astype(float)


@pytest.mark.parametrize(("slots", "millions"), [(50, 24.50), (200, 26.35), (400, 28.80)])
def test_slots_give_the_sizes_of_table_7(slots, millions):
    assert round(full_size(f"model.medic.slots={slots}") / 1e6, 2) == millions


def test_mlp_experts_are_two_layers():
    medic, params, before, after = variant(experts="mlp")
    output, losses, _ = supervise(medic, params, before, after, one_hot(TYPES))
    experts, tokens = params["experts"], pairs(before, after).reshape(12, 6, 8)
    for t, ours in enumerate(output.readout.outputs()):
        hidden = np.maximum(tokens @ experts["keys"][t].T + experts["key_bias"][t], 0)
        plain = hidden @ experts["values"][t] + experts["value_bias"][t]
        np.testing.assert_allclose(ours, plain, atol=1e-5)
    assert losses["consistency"] > 0
    assert losses["disentangle"] > 0


def test_a_type_agnostic_mixture_learns_its_gate_from_the_captions_alone():
    medic, params, before, after = variant(routing="agnostic", agnostic_experts=3)
    output, losses, (gradients, _) = supervise(medic, params, before, after, one_hot(TYPES))
    assert (losses, output.routing) == ({}, None)
    assert np.any(gradients["router"]["gate"]["hidden"]["kernel"])
    for ours, paired in zip(output.feature, pairs(before, after), strict=True):
        gate = route(paired, params["router"]["gate"])
        plain = sum(gate[t] * expert(paired, params["experts"], t) for t in range(3))
        np.testing.assert_allclose(ours.reshape(plain.shape), plain, atol=1e-5)


def test_one_stage_routing_mixes_all_six_experts():
    medic, params, before, after = variant(routing="one_stage")
    output, losses, _ = supervise(medic, params, before, after, one_hot(TYPES))
    assert set(params["router"]) == {"type"}
    shares = np.array([route(paired, params["router"]["type"]) for paired in pairs(before, after)])
    for ours, paired, share in zip(output.feature, pairs(before, after), shares, strict=True):
        plain = sum(share[t] * expert(paired, params["experts"], t) for t in range(6))
        np.testing.assert_allclose(ours.reshape(plain.shape), plain, atol=1e-5)
    errors = [-np.log(share[t]) for share, t in zip(shares, TYPES, strict=True) if t >= 0]
    assert "change" not in losses
    assert losses["type"] == pytest.approx(np.mean(errors), abs=1e-5)
    verdicts = output.routing.replace(type_logits=np.float32(np.eye(6)))
    assert verdicts.changed.tolist() == [True] * 5 + [False]
    np.testing.assert_allclose(verdicts.change_probability[5], 1 - softmax(np.eye(6)[5])[5], 1e-6)


def test_an_auxiliary_type_loss_leaves_the_captioner_as_it_was():
    model = tiny.model(medic=dataclasses.replace(tiny.SETTINGS.medic, experts="none"))
    params, batch = tiny.params(model), tiny.batch([0, 5])
    assert set(params["medic"]) == {"router"}
    plain = tiny.params(tiny.model(use_medic=False))
    assert jax.tree.map(np.shape, params["backbone"]) == jax.tree.map(np.shape, plain["backbone"])

    def type_loss(params):
        losses = model.apply({"params": params}, batch, train=False).losses
        return losses["type"], losses

    gradients, losses = jax.jit(jax.grad(type_loss, has_aux=True))(params)
    assert set(losses) == {"caption", "decorrelation", "ccr", "change", "type"}
    assert np.any(gradients["backbone"]["embedder"]["projection"]["kernel"])


@pytest.mark.parametrize(
    ("setting", "terms"),
    [
        ("router", {"change", "type"}),
        ("consistency", {"consistency"}),
        ("disentangle", {"disentangle"}),
    ],
)
@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_each_loss_weight_scales_its_own_terms(setting, terms, weight):
    usual = dict(Objective.build("dirl", LossSettings()).weights)
    objective = Objective.build("dirl", settings(f"loss.{setting}={weight}").loss)
    for name, published in usual.items():
        assert objective({name: 1.0}) == pytest.approx(weight if name in terms else published)


def test_several_changes_at_once():
    medic = Medic(dataclasses.replace(CLEVR, multi_change=True), SETTINGS)
    params, before, after = inputs(medic)
    types = [[0, 2], [5], [1, 3, 4], [2, 3], [], [4]] * 2
    labels = np.array([[t in own for t in range(6)] for own in types])
    output, losses, _ = supervise(medic, params, before, after, labels)

    sigmoids = 1 / (1 + np.exp(-np.float64(output.routing.type_logits)))
    changed = labels[:, :5].any(-1)
    likelihoods = np.where(labels[:, :5], sigmoids, 1 - sigmoids)[changed]
    assert losses["type"] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-4)

    errors, pooled = {True: [], False: []}, {t: [] for t in range(6)}
    forward, backward = pairs(before, after), pairs(after, before)
    for row, own in enumerate(types):
        outputs = [expert(forward[row], params["experts"], t) for t in range(6)]
        mixed = np.tensordot(sigmoids[row] / sigmoids[row].sum(), outputs[:5], 1)
        plain = mixed if output.routing.changed[row] else outputs[5]
        np.testing.assert_allclose(output.feature[row].reshape(plain.shape), plain, atol=1e-5)
        for t in own:
            reverse = expert(backward[row], params["experts"], t)
            agreement, symmetric = mean(list(map(cosine, outputs[t], reverse))), CLEVR.symmetric[t]
            errors[symmetric].append((1 - agreement if symmetric else 1 + agreement, 1 / len(own)))
            pooled[t].append(outputs[t].mean(0))
    means = [np.average(e[:, 0], weights=e[:, 1]) for e in map(np.array, errors.values())]
    assert losses["consistency"] == pytest.approx(sum(means), abs=1e-5)
    centres = [np.mean(pooled[t], 0) for t in range(6)]
    excess = [max(0, cosine(centre, centres[5]) - SETTINGS.inter_margin) for centre in centres[:5]]
    assert losses["disentangle_inter"] == pytest.approx(np.mean(np.square(excess)), abs=1e-5)


def test_multi_label_weights_sum_to_one_even_where_every_sigmoid_underflows():
    logits = np.float32([[-200, -201], [200, 200], [0, -200]])
    routing = Routing(None, logits, multi_label=True)
    np.testing.assert_allclose(routing.weights.sum(-1), 1, atol=1e-6)
    np.testing.assert_allclose(routing.probabilities, [[0, 0], [1, 1], [0.5, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("model.medic.routing=agnostic", "model.medic.experts=none"), "needs experts"),
        (("model.medic.routing=one_stage", "data.multi_change=True"), "picks one type"),
        (("train.freeze=old",), "train.start_from"),
    ],
)
def test_settings_that_contradict_each_other(overrides, message):
    with pytest.raises(UserError, match=message):
        settings(*overrides)
