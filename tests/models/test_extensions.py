"""The expert, the loss and the backbone that docs/design.md adds, and mistakes in adding one."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

from medic_jax.config.flags import load_config
from medic_jax.config.settings import LossSettings, MedicSettings
from medic_jax.decoding.generate import generate_with_log_probs
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.models.medic import EXPERTS, LOSSES, Medic
from medic_jax.models.medic.experts import MemoryExpert
from medic_jax.text.taxonomy import CLEVR
from medic_jax.text.vocabulary import START
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step
from tests.support import manual, tiny

EXPERT, LOSS, BACKBONE, _ = manual.snippets("docs/design.md")
GRID = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype(np.float32)


pytestmark = pytest.mark.usefixtures("restart")


def register(*snippets):
    for snippet in snippets:
        exec(snippet, {"__name__": __name__})


def settings(*overrides):
    return resolve(load_config("smoke", [f"--config.{text}" for text in overrides]))


def test_all_three_train_and_caption_together():
    register(EXPERT, LOSS, BACKBONE)
    chosen = settings("model.backbone=subtraction", "model.medic.experts=gated", "loss.balance=0.5")
    model = tiny.model(
        chosen.loss, backbone="subtraction", decoder_layers=1, medic=chosen.model.medic
    )
    objective, optimizer = (
        Objective.build("subtraction", chosen.loss),
        build_optimizer(chosen.optimizer, 3),
    )
    params, batch, history = tiny.params(model), tiny.batch([0, 1, 5]), []
    assert params["medic"]["experts"]["Dense_0"]["kernel"].shape[:2] == (6, 16)

    params["batch_stats"] = jax.tree.map(np.abs, params["batch_stats"])
    state = init_state(optimizer, params)
    for _ in range(3):
        state, metrics = train_step(
            state,
            {},
            batch,
            jax.random.key(0),
            model=model,
            objective=objective,
            optimizer=optimizer,
        )
        history.append(metrics["loss"])
    assert history[-1] < history[0]
    assert metrics["loss_balance"] > 0
    weights = {"caption": 1, "small_difference": 0.01, "balance": 0.5, "consistency": 0.01}
    weights |= {"change": 0.1, "type": 0.1, "disentangle": 0.1}
    total = sum(weight * metrics[f"loss_{name}"] for name, weight in weights.items())
    assert float(metrics["loss"]) == pytest.approx(float(total), rel=1e-5)

    found, routing = generate_with_log_probs(model, {"params": state.params}, *batch[:2], length=7)
    assert found.tokens[..., 0].ravel().tolist() == [START] * 3
    assert np.isfinite(found.log_probs).all()
    assert routing.probabilities.shape == (3, 6)


def test_a_config_file_can_weight_a_new_loss():
    register(LOSS)
    config = load_config("smoke")
    config.loss.balance = 2
    assert dict(Objective.build("dirl", resolve(config).loss).weights)["balance"] == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((), "'balance' has no weight. Set config.loss.balance"),
        (("loss.balanse=1",), "Did you mean 'loss.balance'"),
        (("loss.balance=-1",), "loss.balance must be at least 0"),
        (("loss.balance=1", "model.medic.experts=memroy"), "Did you mean 'memory'"),
    ],
)
def test_mistakes_in_the_settings_are_refused(overrides, message):
    register(LOSS)
    with pytest.raises(UserError, match=message):
        settings(*overrides)


def test_a_new_loss_cannot_take_the_name_of_another_term():
    LOSSES["ccr"] = lambda inputs: 0.0
    with pytest.raises(UserError, match="already a loss term called 'ccr'"):
        settings("loss.ccr=1")


def test_a_term_without_a_weight_is_an_error():
    with pytest.raises(UserError, match="'stray' has no weight"):
        Objective.build("dirl", LossSettings())({"caption": 1.0, "stray": 1.0})


@pytest.mark.parametrize("field", ["experts", "routing"])
def test_medic_itself_refuses_an_unknown_name(field):
    with pytest.raises(UserError, match=f"Unknown model.medic.{field} 'other'"):
        Medic(CLEVR, dataclasses.replace(MedicSettings(), **{field: "other"}))


def test_an_expert_must_keep_the_shape_of_its_tokens():
    EXPERTS["narrow"] = lambda settings: nn.Dense(3)
    module = Medic(CLEVR, MedicSettings(experts="narrow"))
    with pytest.raises(UserError, match=r"\(2, 6, 8\), and Dense returns \(2, 6, 3\)"):
        jax.eval_shape(module.init, jax.random.key(0), GRID, GRID)


def test_an_overridden_call_is_not_bypassed_for_the_factors():
    class Silent(MemoryExpert):
        def __call__(self, tokens):
            return 0 * super().__call__(tokens)

    EXPERTS["silent"] = Silent
    model = tiny.model(medic=dataclasses.replace(tiny.SETTINGS.medic, experts="silent"))

    @jax.jit
    def feature(params):
        return model.apply({"params": params}, *tiny.batch([0])[:2], method="encode_pair")[
            1
        ].feature

    assert not feature(tiny.params(model)).any()
