"""The backbones. `test_vectors.py` has the authors' numbers."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from medic_jax.config import base
from medic_jax.config.settings import LossSettings
from medic_jax.experiment.resolve import resolve
from medic_jax.models.backbones import Decoding, Encoding, Targets
from medic_jax.models.backbones.blocks import small_normal
from medic_jax.models.backbones.initializers import initializers
from medic_jax.models.backbones.relative_attention import axis_buckets, collect, spread
from medic_jax.models.backbones.scorer import MAX_LOG_SCALE, capped
from medic_jax.models.backbones.shared_decoder import DecoderLayer, LayerOutput
from medic_jax.models.backbones.smart import Comparison, Findings, Smart
from medic_jax.models.captioner import build_model
from medic_jax.models.kernels import PLAIN
from medic_jax.models.medic import Feature
from medic_jax.models.parameters import count_parameters, init_params, param_shapes
from medic_jax.text import parts_of_speech
from medic_jax.text.taxonomy import CLEVR
from medic_jax.text.vocabulary import Vocabulary
from medic_jax.training.objective import Objective
from tests.support import tiny

each = pytest.mark.parametrize("backbone", ["dirl", "scorer", "smart", "aligner"])
KEY = jax.random.key(0)


def published(backbone, **model):
    config = base.get_config()
    config.model.update(backbone=backbone, **model)
    return resolve(config)


def published_shapes(backbone, words=76):
    settings = published(backbone, use_medic=False)
    model = build_model(settings.model, settings.loss, CLEVR, tiny.vocabulary(words))
    spec, frozen = dataclasses.replace(tiny.SPEC, feature_shape=(14, 14, 1024)), model.load_frozen()
    return param_shapes(model, spec, frozen), frozen


@pytest.mark.parametrize(
    ("backbone", "counts"), [("scorer", [7_061_342, 2_361_345]), ("smart", [15_040_317, 0])]
)
def test_published_parameter_counts(backbone, counts):
    assert [count_parameters(tree) for tree in published_shapes(backbone)] == counts


@each
def test_cached_beams_give_the_teacher_forced_logits(backbone):
    model = tiny.model(backbone=backbone, coordinates=True)
    before, after, *_ = tiny.batch([0, 5])
    tokens = np.random.default_rng(0).integers(1, 9, (2, 3, 5))  # Three beams for each pair.

    @jax.jit
    def both_ways(params):
        apply = functools.partial(model.apply, {"params": params})
        memory, _ = apply(before, after, method="encode_pair")
        context, cache = apply(method=lambda bound: bound.backbone.prefill(memory, 3, 5))

        def step(cache, position):
            return apply(context, cache, jnp.take(tokens, position, 2), position, method="step")[
                ::-1
            ]

        rows = memory.repeat(3, 0), tokens.reshape(6, 5)
        forced = apply(method=lambda bound: bound.backbone.decode(*rows, train=False)).logits
        return jax.lax.scan(step, cache, jnp.arange(5))[1].reshape(5, 6, -1).swapaxes(0, 1), forced

    np.testing.assert_allclose(*both_ways(tiny.params(model)), atol=1e-5)


@each
def test_bfloat16_keeps_losses_and_gradients_in_float32(backbone):
    model = tiny.model(backbone=backbone, dtype="bfloat16", dropout=0.1, decoder_layers=1)

    def loss(params):
        variables, rngs = {"params": params, **model.load_frozen()}, {"dropout": jax.random.key(0)}
        result = model.apply(variables, tiny.batch([0, 5]), train=True, rngs=rngs)
        return Objective.build(backbone, LossSettings())(result.losses), result

    gradients, result = jax.eval_shape(jax.grad(loss, has_aux=True), tiny.params(model))
    assert result.encoding.before.dtype == result.memory.dtype == jnp.bfloat16
    assert result.losses.keys() > model.backbone.loss_weights.keys()
    assert {leaf.dtype.name for leaf in jax.tree.leaves((result.losses, gradients))} == {"float32"}


@pytest.mark.parametrize("backbone", ["scorer", "smart"])
def test_the_published_width_keeps_the_published_initial_weights(backbone):
    assert set(initializers(published(backbone).model)) == {small_normal}


@pytest.mark.parametrize(
    ("backbone", "drawn"),
    [
        (
            "dirl",
            "embedder decorrelation_head memory_projection word_projection feed_forward logits",
        ),
        ("scorer", "embedder encoder_0/attention memory_projection"),
        ("smart", "locator/hidden locator/out"),
    ],
)
def test_biases_start_at_zero_except_where_the_release_draws_them(backbone, drawn):
    model = tiny.model(backbone=backbone, use_medic=False, decoder_layers=1)
    params = jax.jit(functools.partial(init_params, model, tiny.SPEC))(model.load_frozen(), KEY)
    for name, values in traverse_util.flatten_dict(jax.device_get(params), sep="/").items():
        if name.endswith("/bias"):
            assert values.any() == any(f"/{layer}/" in name for layer in drawn.split()), name


def test_a_narrow_decoder_starts_by_reading_its_memory():
    layer = DecoderLayer(dataclasses.replace(tiny.SETTINGS, width=96), jnp.float32, PLAIN, None)
    text, *memories = np.random.default_rng(0).normal(size=(3, 1, 3, 96)).astype(np.float32)

    def read(layer):
        images = map(layer.cross_attention.project, memories)
        return [layer.read_images(text, one, train=False).states for one in images]

    (one, other), _ = jax.jit(lambda key: layer.init_with_output(key, method=read))(KEY)
    assert np.corrcoef(one.ravel(), other.ravel())[0, 1] < 0.85


def test_narrow_smart_starts_by_subtracting_each_cells_match():
    comparison = Comparison(dataclasses.replace(tiny.SETTINGS, width=96), jnp.float32, PLAIN)
    before, change = np.random.default_rng(0).normal(size=(2, 12, 96)).astype(np.float32)
    images = np.stack([before, (before + change)[::-1]])[None]  # Every cell also moves.
    compared, _ = jax.jit(functools.partial(comparison.init_with_output, train=False))(KEY, images)
    assert np.corrcoef(np.asarray(compared)[0, 0, 1:].ravel(), change.ravel())[0, 1] < -0.5


def test_the_matching_scale_is_capped_but_can_fall_again():
    scales = np.float32([1, 1, 5, 5])
    value, pull_back = jax.vjp(capped, scales)
    assert value.tolist() == pytest.approx([1, 1, MAX_LOG_SCALE, MAX_LOG_SCALE])
    assert pull_back(np.float32([-2, 2, -2, 2]))[0].tolist() == [-2, 2, 0, 2]


def test_relative_positions_equal_a_lookup_on_an_oblong_grid():
    height, width = 3, 6
    buckets = 7 * axis_buckets(height)[:, None, :, None] + axis_buckets(width)[None, :, None, :]
    one_hot = np.eye(49)[buckets.reshape(18, 18)]
    rng = np.random.default_rng(0)
    by_bucket, by_cell = (rng.normal(size=(2, 18, size)).astype(np.float32) for size in (49, 18))
    ours = jax.jit(lambda a, b: (spread(a, height, width), collect(b, height, width)))
    spread_out, collected = ours(by_bucket, by_cell)
    np.testing.assert_allclose(spread_out, np.einsum("bnk,nmk->bnm", by_bucket, one_hot), atol=1e-5)
    np.testing.assert_allclose(collected, np.einsum("bnm,nmk->bnk", by_cell, one_hot), atol=1e-5)


@pytest.fixture(scope="module")
def smart():
    """SMART's backbone as it is with MEDIC, its weights, and an encoding of three pairs."""
    model, rng = tiny.model(backbone="smart", decoder_layers=1), np.random.default_rng(0)
    before, after = rng.normal(size=(2, 3, 2, 3, 8)).astype(np.float32)
    findings = Findings(rng.normal(size=(3, 2, 8)), rng.uniform(size=(3, 2, 6)))
    return model.backbone, tiny.params(model)["backbone"], Encoding(before, after, findings)


def test_smart_with_a_zero_medic_feature_is_plain_smart(smart):
    backbone, params, encoding = smart

    @jax.jit
    def memory(params, feature):
        return backbone.apply({"params": params}, encoding, feature, train=False, method="memory")

    projection = params["memory_projection"]
    narrow = {**params, "memory_projection": {**projection, "kernel": projection["kernel"][:8]}}
    plain, zeros = memory(narrow, None), np.zeros((3, 2, 3, 16), np.float32)
    np.testing.assert_allclose(memory(params, Feature(zeros)), plain, atol=1e-5)
    assert not np.allclose(memory(params, Feature(zeros + 1)), plain, atol=0.1)


def test_sparsity_counts_only_changed_pairs(smart):
    backbone, params, encoding = smart
    last = LayerOutput(None, None, np.zeros((3, 7, 16)))
    decoding, tokens = Decoding(np.zeros((3, 7, 9)), None, last), tiny.batch([0] * 3).tokens

    @jax.jit
    def sparsity(changed):
        arguments = encoding, decoding, Targets(tokens, changed, tokens[:, 1:] > 0)
        losses = backbone.apply({"params": params}, *arguments, train=True, method="losses")
        return losses["sparsity"]

    expected = encoding.extras.maps[[0, 2]].sum() / 4
    assert sparsity(np.array([True, False, True])) == pytest.approx(expected)
    assert sparsity(np.zeros(3, bool)) == 0


def test_smart_tags_its_vocabulary():
    captions = ["The small cube has moved, and two spheres are behind it."]
    vocabulary = Smart.new_tokenizer(tiny.SETTINGS, captions, sentences=False)
    assert Smart.stored_tokenizer(tiny.SETTINGS, vocabulary.to_json()) == vocabulary
    classes = parts_of_speech.classes_by_id(vocabulary)[vocabulary.encode(captions[0], 15)]
    assert classes.tolist() == [2, 11, 6, 5, 4, 4, 1, 8, 13, 5, 4, 10, 9, 3, 0]


@pytest.mark.parametrize(("tags", "classes"), [((), [1, 1]), (("NN",), [5, 1])])
def test_words_without_tags_count_as_unknown(tags, classes):
    vocabulary = Vocabulary(("cube", "red"), tags)
    assert parts_of_speech.classes_by_id(vocabulary).tolist() == [0, 1, 2, 3, *classes]


@pytest.mark.parametrize("backbone", ["dirl", "scorer", "smart", "blip2idc"])
def test_every_backbone_takes_several_types_for_a_pair(backbone):
    blip2 = dataclasses.replace(tiny.SETTINGS.blip2, checkpoint="random")
    settings = dataclasses.replace(tiny.SETTINGS, backbone=backbone, blip2=blip2, decoder_layers=1)
    taxonomy = dataclasses.replace(CLEVR, multi_change=True)
    model = build_model(settings, LossSettings(), taxonomy, tiny.SPEC.vocabulary)
    batch, frozen = tiny.batch([0, 2]), model.load_frozen()
    batch.labels[0, 3] = True
    if size := model.backbone.pixels(settings):
        before, after = np.random.default_rng(0).uniform(0, 255, (2, 2, *size, 3))
        batch = batch._replace(before=before, after=after)
    spec = dataclasses.replace(tiny.SPEC, feature_shape=batch.before.shape[1:])
    params = tiny.random_like(param_shapes(model, spec, frozen), 0, scale=0.2)

    @jax.jit
    def run(variables):
        result = model.apply(variables, batch, train=False)
        return result.medic.routing.type_logits, result.losses

    logits, losses = jax.device_get(run({**frozen, "params": params}))
    signed = np.where(batch.labels[:, :5], logits, -logits)
    assert losses["type"] == pytest.approx(np.logaddexp(0, -signed).mean(), rel=1e-4)
    assert np.isfinite(list(losses.values())).all()
