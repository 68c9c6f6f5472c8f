"""The heat maps and embeddings of models with and without a change router."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from medic_jax.decoding import predictions
from medic_jax.decoding.inspection import inspect_batch, locate_changes
from medic_jax.decoding.search import Found
from medic_jax.text.vocabulary import END, PAD
from tests.support import tiny

PAIRS = tiny.batch([0, 5])[:3]


def test_the_maps_fade_with_the_change_routers_probability():
    model = tiny.model(decoder_layers=1)
    variables = {"params": tiny.params(model)}
    route = jax.jit(lambda x: model.apply(x, *PAIRS[:2], method="encode_pair")[1].routing)
    unscaled = []
    for bias in ([0, 0], [-3, 1], [2, 1]):
        variables["params"]["medic"]["router"]["change"]["logits"]["bias"] = np.float32(bias)
        probability = route(variables).change_probability[:, None, None, None]
        unscaled.append(locate_changes(model, variables, *PAIRS) / probability)
    assert 0 < unscaled[0].max() <= 1.001
    np.testing.assert_allclose(unscaled[1:], [unscaled[0]] * 2, atol=1e-4)


@pytest.mark.parametrize("routing", ["one_stage", None])
def test_without_a_change_router_the_maps_follow_the_decoders_attention(routing):
    medic = dataclasses.replace(tiny.SETTINGS.medic, routing=routing or "two_stage")
    model = tiny.model(decoder_layers=1, medic=medic, use_medic=bool(routing))
    variables = {"params": tiny.params(model)}
    seen = jax.device_get(inspect_batch(model, variables, *PAIRS))
    attention = seen.attention_map / seen.attention_map.max((1, 2), keepdims=True)
    salience = seen.image_maps**2 / attention[:, None]
    np.testing.assert_allclose(salience.max((2, 3)), 1, atol=1e-4)
    assert seen.change_map is None
    assert seen.embedding.shape == (2, 2 * tiny.SETTINGS.width)


def test_the_maps_of_a_searched_caption_count_the_step_that_ends_it(monkeypatch):
    model = tiny.model(decoder_layers=1, use_medic=False)
    variables, tokens = {"params": tiny.params(model)}, PAIRS[2]
    found = Found(jnp.where(tokens == END, PAD, tokens), jnp.zeros((*tokens.shape, 1)))
    monkeypatch.setattr(predictions, "generate_with_log_probs", lambda *_, **__: (found, None))
    *_, maps = predictions.search_and_locate(variables, PAIRS[:2], model, tokens.shape[1], 1, ())
    np.testing.assert_allclose(maps, locate_changes(model, variables, *PAIRS), atol=1e-5)
