"""The quick forms of the networks of `photos`, against the plain ones."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from medic_jax.photos import networks, odds
from medic_jax.photos.vocabulary import NOUNS, built_in_headings, read_nouns
from medic_jax.pretrained.layers import Stack, Tuning
from medic_jax.pretrained.packing import packed
from medic_jax.storage.locating import BUNDLED_PHOTOS
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.vision.encoders import Dinov2Encoder

ENCODER = Dinov2Encoder(Stack(width=32, hidden=64, layers=2, heads=2, epsilon=1e-6), "")


@pytest.fixture(scope="module")
def weights():
    return ENCODER.read("random")


@pytest.mark.parametrize(("dtype", "count"), [("float32", 2), ("bfloat16", 1), ("bfloat16", 2)])
def test_packed_weights_give_the_plain_features(weights, dtype, count):
    pictures = np.random.default_rng(0).integers(256, size=(count, 28, 42, 3), dtype=np.uint8)
    plain = jax.jit(ENCODER)(weights, ENCODER.normalise(pictures))
    packed("tiny", lambda: weights)
    stored = packed("tiny", pytest.fail)
    quick = networks.extract(stored, pictures, ENCODER, Tuning(dtype=jnp.dtype(dtype)))
    assert 0 < np.linalg.norm(quick - plain) < 0.01 * np.linalg.norm(plain)


@pytest.mark.parametrize(("kept", "is_filled"), [(0, 0), (50, 0), (-50, 0), (-50, 1), (5000, 1)])
def test_damaged_packed_weights_are_made_again(weights, kept, is_filled, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path))
    whole = jax.tree.map(np.array, packed("tiny", lambda: weights))
    (path,) = tmp_path.rglob("*.npy")
    data = path.read_bytes()
    path.write_bytes(data[:kept].ljust(len(data) * is_filled, b"\0"))
    np.testing.assert_equal(jax.device_get(packed("tiny", lambda: weights)), whole)


@pytest.mark.parametrize(("is_cpu", "sizes"), [(True, [1] * 5), (False, [4, 4])])
def test_batches_have_one_size_and_keep_the_order(is_cpu, sizes, monkeypatch):
    def run(batch):
        seen.append(len(batch))
        return {"twice": 2 * np.array(batch)}

    seen = []
    monkeypatch.setattr(networks.hardware, "is_cpu", lambda: is_cpu)
    assert networks._in_batches(run, range(5), 4) == [{"twice": 2 * n} for n in range(5)]
    assert networks._in_batches(run, [], 4) == []
    assert seen == sizes


def test_the_odds_equal_scipys():
    logits = np.random.default_rng(0).normal(0, 60, (20, 5)).astype(np.float32)
    close = {"rtol": 1e-5, "atol": 1e-30}
    np.testing.assert_allclose(odds.expit(logits), scipy.special.expit(logits), **close)
    np.testing.assert_allclose(odds.softmax(logits, -1), scipy.special.softmax(logits, -1), **close)
    assert odds.logit(0.9) == pytest.approx(np.log(9))


def test_the_built_in_nouns_are_in_the_order_of_their_embeddings():
    assert tuple(built_in_headings()) == read_nouns(NOUNS)


def test_locating_both_ways_equals_locating_the_swapped_pair():
    trained = TrainedLocator.load(BUNDLED_PHOTOS)
    pair = np.random.default_rng(0).normal(size=(1, 2, 2, 3, 512)).astype(np.float32)

    @jax.jit
    def both(variables):
        locate = functools.partial(trained.model.apply, variables, method="locate")
        return locate(pair, both_ways=True), locate(np.concatenate([pair, pair[:, ::-1]]))

    for quick, plain in zip(*both(trained.variables), strict=True):
        np.testing.assert_allclose(quick, plain, atol=1e-3)
