import dataclasses

import jax
import numpy as np
import pytest

from medic_jax.config.flags import load_config
from medic_jax.config.settings import LossSettings
from medic_jax.experiment.resolve import resolve
from medic_jax.models.backbones.dirl import decorrelation_loss
from medic_jax.models.captioner import build_model
from medic_jax.models.dropout import Dropout
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.text.taxonomy import CLEVR
from medic_jax.training.objective import Objective
from tests.support import tiny
from tests.support.paths import CONFIGS

CLEVR_DC = str(CONFIGS / "clevr_dc.py")


@pytest.mark.parametrize(("use_medic", "count"), [(False, 13_894_731), (True, 25_118_290)])
def test_parameter_counts_at_the_clevr_dc_settings(use_medic, count):
    settings = resolve(load_config(CLEVR_DC, [f"--config.model.use_medic={use_medic}"]))
    model = build_model(settings.model, settings.loss, CLEVR, tiny.vocabulary(87))
    spec = dataclasses.replace(tiny.SPEC, feature_shape=(14, 14, 1024), max_length=40)
    shapes = param_shapes(model, spec, {})
    assert count_parameters(shapes) == count


@jax.jit(static_argnums=0)
def forward(model, params, batch):
    return model.apply({"params": params}, batch, train=False)


def test_a_word_cannot_see_later_words():
    model, batch = tiny.model(), tiny.batch([0, 5])
    params, tokens = tiny.params(model), np.full((2, 7), 4, np.int32)
    original = forward(model, params, batch._replace(tokens=tokens.copy())).decoding.logits
    tokens[:, 4] = 5
    altered = forward(model, params, batch._replace(tokens=tokens)).decoding.logits
    np.testing.assert_array_equal(original[:, :4], altered[:, :4])
    assert not np.allclose(original[:, 5], altered[:, 5])


def test_bfloat16_computes_in_16_bits_and_keeps_losses_in_32():
    model, batch = tiny.model(dtype="bfloat16"), tiny.batch([0, 1, 2, 5])
    shapes = param_shapes(model, tiny.SPEC, {})
    assert {leaf.dtype.name for leaf in jax.tree.leaves(shapes)} == {"float32"}
    half, full = (forward(m, tiny.params(model), batch) for m in (model, tiny.model()))
    assert half.memory.dtype == half.decoding.logits.dtype == "bfloat16"
    for name, value in half.losses.items():
        assert value.dtype == "float32"
        assert value == pytest.approx(float(full.losses[name]), rel=0.05, abs=0.02), name


def test_subtracting_all_that_is_common_leaves_only_the_change():
    model, (before, after, *_) = tiny.model(subtract_common=1.0), tiny.batch([0, 1])
    variables = {"params": tiny.params(model)}
    look = jax.jit(lambda *pair: model.apply(variables, *pair, method="encode_pair")[0])
    scenery = np.random.default_rng(1).normal(size=before.shape)
    np.testing.assert_allclose(
        look(before + scenery, after + scenery), look(before, after), atol=1e-4
    )
    assert not np.allclose(look(before + scenery, after), look(before, after), atol=1e-2)


def test_feature_dropout_treats_both_images_alike_and_only_in_training():
    model, image = tiny.model(feature_dropout=0.5), tiny.batch([0, 1]).before
    variables, rngs = {"params": tiny.params(model)}, {"dropout": jax.random.key(0)}

    @jax.jit(static_argnums=(0, 1))
    def encode(model, train):
        return model.apply(variables, image, image, train=train, method="encode", rngs=rngs)

    dropped, whole = encode(model, True), encode(model, False)
    np.testing.assert_allclose(dropped.before, dropped.after, atol=1e-6)
    assert not np.allclose(dropped.before, whole.before, atol=1e-2)
    np.testing.assert_array_equal(whole.before, encode(tiny.model(), False).before)


def test_decorrelation_is_finite_when_a_channel_is_constant():
    x = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
    x[:, 0] = 3
    value, gradient = jax.value_and_grad(decorrelation_loss)(x, x)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_the_objective_is_equation_12_with_the_backbones_terms():
    names = ("caption", "decorrelation", "ccr", "change", "type", "consistency", "disentangle")
    terms = dict(zip(names, (1.0, 2.0, 3.0, 5.0, 7.0, 11.0, 13.0), strict=True))
    terms["disentangle_intra"] = 1000.0  # Logged, but already a part of `disentangle`.
    medic = 0.1 * (5 + 7) + 0.01 * 11 + 0.1 * 13
    assert Objective.build("dirl", LossSettings())(terms) == pytest.approx(1.21 + medic)
    without_ccr = LossSettings(backbone=(("ccr", 0.0),))
    assert Objective.build("dirl", without_ccr)(terms) == pytest.approx(1.06 + medic)


def test_the_gradient_reaches_the_routers_when_their_loss_is_off():
    assert tiny.model().medic.stop_gradient
    assert not tiny.model(LossSettings(router=0.0)).medic.stop_gradient


def drop(rate, seed, train=True):
    rngs = {"dropout": jax.random.key(seed)}
    return np.asarray(Dropout(rate).apply({}, np.ones((512, 512)), train=train, rngs=rngs))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    first, second = drop(rate, 0), drop(rate, 1)
    assert np.mean(first == 0) == pytest.approx(rate, abs=0.004)
    assert first.mean() == pytest.approx(1, abs=0.008)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.008
    np.testing.assert_array_equal(first, drop(rate, 0))
    np.testing.assert_array_equal(drop(rate, 0, train=False), 1)
