"""Each model's losses and logits on seeded weights, as earlier releases computed them."""

import dataclasses
import json

import jax
import numpy as np
import pytest

from medic_jax.config.settings import Blip2Settings
from medic_jax.models.parameters import param_shapes
from tests.support import tiny
from tests.support.paths import FIXTURES

MODELS = {
    "dirl": {"use_medic": False},
    "dirl+medic": {},
    "dirl+medic, released": {"recipe": "released"},
    "scorer+medic": {"backbone": "scorer", "coordinates": True},
    "smart+medic": {"backbone": "smart", "coordinates": True},
    "aligner+medic": {"backbone": "aligner"},
    "aligner, two layers": {"backbone": "aligner", "encoder_layers": 2, "use_medic": False},
    "blip2idc+medic": {"backbone": "blip2idc", "blip2": Blip2Settings(checkpoint="random")},
}


def outputs(name):
    margins = dataclasses.replace(tiny.SETTINGS.medic, intra_margin=-0.5, inter_margin=-0.5)
    model = tiny.model(decoder_layers=1, medic=margins, **MODELS[name])
    batch, frozen = tiny.batch([0, 1, 2, 3, 5, 5]), model.load_frozen()
    if size := model.backbone.pixels(model.backbone.settings):
        before, after = np.random.default_rng(0).uniform(0, 255, (2, 6, *size, 3))
        batch = batch._replace(before=before, after=after)
    spec = dataclasses.replace(tiny.SPEC, feature_shape=batch.before.shape[1:])
    variables = {**frozen, "params": tiny.random_like(param_shapes(model, spec, frozen), 1)}
    result = jax.jit(lambda variables: model.apply(variables, batch, train=False))(variables)
    losses = {term: float(x) for term, x in result.losses.items()}
    return {"losses": losses, "logits": result.decoding.logits[0, 1].tolist()}


@pytest.mark.parametrize("name", MODELS)
def test_seeded_outputs_do_not_change(name):
    pinned, found = json.loads((FIXTURES / "seeded_outputs.json").read_text())[name], outputs(name)
    assert found["losses"] == pytest.approx(pinned["losses"], rel=1e-4, abs=1e-5)
    assert found["logits"] == pytest.approx(pinned["logits"], abs=1e-4)
