"""SmolVLM: a tiny random one, and the published one against what Transformers gave."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import check_smolvlm
from medic_jax import Captioner
from medic_jax.config.settings import SmolVlmSettings
from medic_jax.errors import UserError
from medic_jax.io.files import cache_dir
from medic_jax.models.backbones.smolvlm import SmolVlm, network
from medic_jax.models.backbones.smolvlm.architecture import PUBLISHED, Architecture
from medic_jax.models.captioner import Batch
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.pretrained import hub
from tests.support import tiny
from tests.support.cli import SMOKE, medic
from tests.support.paths import FIXTURES

SMALL, LARGE = PUBLISHED
SPEC = dataclasses.replace(tiny.SPEC, feature_shape=(16, 32, 3))
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 4, *SPEC.feature_shape)).astype(np.float16)
BATCH = Batch(*PIXELS, *tiny.batch(range(4))[2:])


def build(checkpoint="random", **changes):
    own = SmolVlmSettings(checkpoint=str(checkpoint), image_size=(16, 20))
    return tiny.model(backbone="smolvlm", smolvlm=own, **changes)


@pytest.fixture(scope="module")
def apply():
    model = build()
    frozen = model.load_frozen()
    params = tiny.random_like(param_shapes(model, SPEC, frozen), 0, scale=0.2)
    return functools.partial(model.apply, {**frozen, "params": params})


def test_pictures_are_rounded_up_to_whole_tokens():
    assert SmolVlm.pixels(build().backbone.settings) == (16, 32)


def test_each_beams_cached_logits_equal_the_uncached(apply):
    @jax.jit
    def both(tokens):  # [B, K, L]
        memory, _ = apply(*PIXELS, method="encode_pair")
        whole = apply(
            memory.repeat(2, axis=0),
            tokens.reshape(-1, 5),
            method=lambda model, *inputs: model.backbone.decode(*inputs, train=False).logits,
        )
        context, cache, _ = apply(*PIXELS, 2, 5, method="prefill")

        def step(cache, position):
            return apply(context, cache, tokens[..., position], position, method="step")[::-1]

        return whole, jnp.moveaxis(jax.lax.scan(step, cache, jnp.arange(5))[1], 0, 2)

    whole, stepped = both(np.random.default_rng(0).integers(0, 9, (4, 2, 5)))
    np.testing.assert_allclose(stepped.reshape(whole.shape), whole, atol=1e-4, rtol=0)


def test_a_batch_read_in_parts_keeps_its_order(apply, monkeypatch):
    def memory():
        return jax.jit(lambda: apply(*PIXELS, method="encode_pair")[0])()

    whole = memory()
    monkeypatch.setattr(network, "_PICTURES_AT_ONCE", 2)
    np.testing.assert_allclose(memory(), whole, atol=1e-4)


def test_the_loss_covers_the_words_and_the_end_whatever_id_pads(apply):
    tokens = np.array([[2, 5, 6, 3, 3, 3, 3]] * 4)  # A pretrained tokeniser pads with its end.
    result = jax.jit(lambda: apply(BATCH._replace(tokens=tokens), train=False))()
    scores = jax.nn.log_softmax(result.decoding.logits)[:, [0, 1, 2], [5, 6, 3]]
    assert result.losses["caption"] == pytest.approx(-float(scores.mean()), abs=1e-5)
    np.testing.assert_allclose(result.decoding.attention.sum(-1), np.ones((4, 7)), atol=1e-5)


@pytest.mark.parametrize(("name", "weights"), [(SMALL, 256_484_928), (LARGE, 507_482_304)])
def test_the_published_sizes_and_that_only_adapters_train(tmp_path, name, weights):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[name]))
    model = build(tmp_path, use_medic=False)
    frozen = model.frozen_shapes()
    assert count_parameters(frozen) == weights
    params = param_shapes(model, dataclasses.replace(SPEC, feature_shape=(64, 64, 3)), frozen)
    assert {path[-1].key for path, _ in jax.tree.leaves_with_path(params)} == {"lora_A", "lora_B"}


def test_a_config_saved_by_transformers_5_has_the_same_sizes_or_is_refused():
    def saved(kind):
        text = dict(PUBLISHED[SMALL]["text_config"])
        text["rope_parameters"] = {"rope_theta": text.pop("rope_theta"), "rope_type": kind}
        return Architecture.from_config({**PUBLISHED[SMALL], "text_config": text})

    assert saved("default") == Architecture.from_config(PUBLISHED[SMALL])
    with pytest.raises(ValueError, match="rope_type is 'yarn'"):
        saved("yarn")


@pytest.mark.slow
def test_logits_and_greedy_text_equal_transformers():
    try:
        hub.locate(SMALL)
    except UserError as error:
        pytest.skip(f"The weights are out of reach: {error}")
    config = json.loads(hub.fetch(SMALL, ["config.json"], "").read_text())
    assert Architecture.from_config(config) == Architecture.from_config(PUBLISHED[SMALL])
    recorded = np.load(FIXTURES / "smolvlm.npz")
    logits, text = check_smolvlm.ours(SMALL, check_smolvlm.load_pictures())
    np.testing.assert_allclose(logits[:, check_smolvlm.SAMPLE], recorded["logits"], atol=1e-3)
    assert text == recorded["text"]


@pytest.mark.slow
def test_a_run_learns_from_uncached_pixels_and_its_export_captions(
    tmp_path, new_cache, monkeypatch
):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(new_cache()))
    run, export = tmp_path / "run", tmp_path / "export"
    flags = "--config.model.backbone=smolvlm", "--config.optimizer.schedule=constant"
    medic(SMOKE, *flags, f"--workdir={run}")
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    first, *_, last = (line["loss_caption"] for line in lines if "loss_caption" in line)
    assert last < 0.8 * first
    assert not (cache_dir() / "features").exists()
    medic("export", f"--model={run}", f"--output={export}")
    assert Captioner.load(export)(*check_smolvlm.PICTURES).caption
