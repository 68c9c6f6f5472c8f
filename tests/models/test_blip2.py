"""BLIP2IDC's network, against what Transformers and PEFT gave in benchmarks/check_blip2.py."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from medic_jax.config.settings import Blip2Settings, LossSettings
from medic_jax.decoding.generate import generate
from medic_jax.errors import UserError
from medic_jax.models.backbones import Encoding
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.models.captioner import Batch, build_model
from medic_jax.models.medic import Feature
from medic_jax.models.parameters import count_parameters, init_params, param_shapes
from medic_jax.pretrained.parameters import assemble
from medic_jax.text.taxonomy import CLEVR
from medic_jax.training.objective import Objective
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step
from tests.support import tiny
from tests.support.paths import FIXTURES

FIXTURE = FIXTURES / "blip2"
RECORDED = dict(np.load(FIXTURE / "recorded.npz"))
BATCH = Batch(
    *np.split(RECORDED["pictures"].astype(np.float16), 2, axis=1),
    RECORDED["tokens"].astype(np.int32),
    np.eye(4, 6, dtype=bool),
)
LENGTH = BATCH.tokens.shape[1]


def build(checkpoint, rank=2, vocabulary=tiny.SPEC.vocabulary, **changes):
    blip2 = Blip2Settings(checkpoint=str(checkpoint), rank=rank)
    settings = dataclasses.replace(tiny.SETTINGS, backbone="blip2idc", blip2=blip2, **changes)
    return build_model(settings, LossSettings(), CLEVR, vocabulary)


def spec_of(model, length=LENGTH):
    shape = (*Blip2Idc.pixels(model.backbone.settings), 3)
    return dataclasses.replace(tiny.SPEC, feature_shape=shape, max_length=length)


@pytest.fixture(scope="module")
def model():
    tokenizer = Blip2Idc.new_tokenizer(build(FIXTURE).backbone.settings, [], sentences=False)
    return build(FIXTURE, vocabulary=tokenizer, use_medic=False)


@pytest.fixture(scope="module")
def frozen(model):
    return model.load_frozen()


@pytest.fixture(scope="module")
def recorded_tree(model, frozen):
    """PEFT's adapters or their gradients, in the tree of our parameters."""
    shapes = param_shapes(model, spec_of(model), frozen)["backbone"]["network"]
    return lambda kind: {
        "backbone": {"network": assemble(shapes, lambda name, _: RECORDED[f"{kind} {name}"])}
    }


@pytest.fixture(scope="module")
def differentiate(model, frozen):
    def run(params):
        result = model.apply({**frozen, "params": params}, BATCH, train=False)
        return result.losses["caption"], result.decoding

    return jax.jit(jax.value_and_grad(run, has_aux=True))


def test_logits_and_greedy_ids_equal_transformers(model, frozen, recorded_tree, differentiate):
    params = jax.tree.map(np.zeros_like, recorded_tree("adapter"))
    (_, decoding), _ = differentiate(params)
    np.testing.assert_allclose(decoding.logits, RECORDED["logits"], atol=1e-4, rtol=0)
    assert decoding.attention.shape == (4, LENGTH, 2 * 4)
    np.testing.assert_allclose(decoding.attention.sum(-1), 1, atol=1e-5)

    written = generate(model, {**frozen, "params": params}, *BATCH[:2], length=LENGTH).tokens
    np.testing.assert_array_equal(written, RECORDED["greedy"])


def test_adapted_logits_loss_and_gradients_equal_pefts(recorded_tree, differentiate):
    (loss, decoding), gradients = differentiate(recorded_tree("adapter"))
    assert np.abs(RECORDED["adapted_logits"] - RECORDED["logits"]).max() > 0.1
    np.testing.assert_allclose(decoding.logits, RECORDED["adapted_logits"], atol=1e-4, rtol=0)
    assert loss == pytest.approx(RECORDED["loss"], abs=1e-5)
    close = functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=0)
    jax.tree.map(close, gradients, recorded_tree("gradient"))
    in_peft = [array for name, array in RECORDED.items() if name.startswith("adapter ")]
    assert count_parameters(gradients) == count_parameters(in_peft)


def test_each_beams_cached_logits_equal_the_uncached(model, frozen, recorded_tree):
    @jax.jit
    def both(params, tokens):  # [B, K, L]
        apply = functools.partial(model.apply, {**frozen, "params": params})
        memory, _ = apply(*BATCH[:2], method="encode_pair")
        whole = apply(
            memory.repeat(2, axis=0),
            tokens.reshape(-1, LENGTH),
            method=lambda model, *inputs: model.backbone.decode(*inputs, train=False).logits,
        )
        context, cache = apply(memory, method=lambda m, x: m.backbone.prefill(x, 2, LENGTH))

        def step(cache, position):
            return apply(context, cache, tokens[..., position], position, method="step")[::-1]

        return whole, jnp.moveaxis(jax.lax.scan(step, cache, jnp.arange(LENGTH))[1], 0, 2)

    tokens = np.random.default_rng(0).integers(0, 300, (4, 2, LENGTH))
    whole, stepped = both(recorded_tree("adapter"), tokens)
    np.testing.assert_allclose(stepped.reshape(whole.shape), whole, atol=1e-4, rtol=0)


def test_the_full_models_size_and_that_only_adapters_and_medic_are_parameters(tmp_path):
    opt = {"hidden_size": 2560, "ffn_dim": 10240, "num_hidden_layers": 32}
    config = {"model_type": "blip-2", "text_config": {**opt, "num_attention_heads": 32}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = build(tmp_path, rank=3, dtype="bfloat16")
    frozen = {"frozen": {"backbone": model.backbone.frozen_shapes()}}
    params = param_shapes(model, spec_of(model), frozen)
    assert spec_of(model).feature_shape == (112, 224, 3)
    assert count_parameters(frozen) == 3_744_679_936
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(frozen)} == {"bfloat16"}

    assert (set(params), set(params["backbone"])) == ({"backbone", "medic"}, {"network", "fusion"})
    adapters = params["backbone"]["network"]
    assert {path[-1].key for path, _ in jax.tree.leaves_with_path(adapters)} == {"lora_A", "lora_B"}
    assert count_parameters(adapters) == 3 * 783_360
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(params)} == {"float32"}


def test_medics_update_goes_to_each_images_own_patches():
    backbone = build(FIXTURE).backbone
    half, feature = np.zeros((1, 2, 4, 12), np.float32), np.zeros((1, 2, 4, 24), np.float32)
    feature[0, 1, 2] = [*[1] * 12, *[2] * 12]
    passes_feature = {"kernel": np.eye(48, 24, -24, np.float32), "bias": np.zeros(24, np.float32)}
    memory = backbone.apply(
        {"params": {"fusion": passes_feature}},
        Encoding(half, half, jnp.zeros((1, 17, 12))),
        Feature(feature),
        train=False,
        method="memory",
    )
    expected = np.zeros((1, 17, 12))
    expected[0, 1 + 6], expected[0, 1 + 8 + 6] = 1, 2
    np.testing.assert_array_equal(memory, expected)


def test_a_caption_longer_than_opts_positions_is_refused(model, frozen):
    with pytest.raises(UserError, match=r"positions for 61 tokens, and data\.max_length is 62"):
        param_shapes(model, spec_of(model, 62), frozen)


@pytest.mark.slow
def test_with_medic_it_starts_as_the_frozen_model_and_overfits_a_small_set():
    model = build("random", rank=4, width=16, decoder_layers=1, dropout=0.05)
    spec, frozen = spec_of(model, tiny.SPEC.max_length), model.load_frozen()
    pixels = np.random.default_rng(0).integers(0, 256, (2, 6, *spec.feature_shape))
    batch = Batch(*pixels.astype(np.float16), *tiny.batch(range(6))[2:])
    assert len(np.unique(batch.tokens, axis=0)) == 6

    @jax.jit
    def start(key):
        params = init_params(model, spec, frozen, key)
        look = functools.partial(model.apply, {**frozen, "params": params}, *batch[:2])
        return params, look(method="encode_pair")[0], look(train=False, method="encode").extras

    params, with_medic, without = start(jax.random.key(0))
    np.testing.assert_array_equal(with_medic, without)
    ups = [x for path, x in jax.tree.leaves_with_path(params) if path[-1].key == "lora_B"]
    assert ups
    assert not any(np.any(up) for up in map(np.asarray, ups))

    optimizer, objective = optax.adam(1e-2), Objective.build("blip2idc", LossSettings())
    step = functools.partial(train_step, model=model, objective=objective, optimizer=optimizer)
    state = jax.jit(functools.partial(init_state, optimizer))(params)
    for _ in range(300):
        state, _ = step(state, frozen, batch, jax.random.key(1))
    variables = {**frozen, "params": state.params}
    written = generate(model, variables, *batch[:2], length=spec.max_length, beam_size=2)
    say = spec.vocabulary.decode
    assert list(map(say, np.asarray(written.tokens))) == list(map(say, batch.tokens))
    np.testing.assert_array_equal(written.routing.predicted_type, np.arange(6))
    assert np.any(np.asarray(state.params["backbone"]["fusion"]["kernel"]))
