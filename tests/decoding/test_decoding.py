import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from medic_jax.decoding.generate import generate
from medic_jax.decoding.search import beam, greedy
from medic_jax.text.vocabulary import END, PAD, START, UNKNOWN
from tests.support import tiny

LENGTH = 7
MODEL = tiny.model()


@jax.jit
def uncached_log_probs(params, before, after, tokens):
    """Runs the whole model again, with no cache."""
    bound = MODEL.bind({"params": params})
    memory, _ = bound.encode_pair(before, after)
    return jax.nn.log_softmax(bound.backbone.decode(memory, tokens, train=False).logits)


def uncached_beam_search(params, before, after, beams):
    """Beam search for one pair, over Python lists."""
    kept = [(0.0, [START])]
    for position in range(LENGTH - 1):
        candidates = [one for one in kept if one[1][-1] == PAD]
        for score, words in (one for one in kept if one[1][-1] != PAD):
            tokens = np.array([words + [PAD] * (LENGTH - len(words))])
            log_probs = uncached_log_probs(params, before[None], after[None], tokens)[0, position]
            candidates += [
                (score + value, [*words, PAD if word == END else word])
                for word, value in enumerate(log_probs.tolist())
                if word != UNKNOWN
            ]
        kept = sorted(candidates, key=lambda one: -one[0])[:beams]
    return kept[0][1] + [PAD] * (LENGTH - len(kept[0][1]))


def wordy_params(seed):
    """Weights whose captions depend on the earlier words, and do not all end at once."""
    gains = {
        "['logits']['kernel']": 8,
        "['words']": 8,
        "['out']['kernel']": 0.3,
        "['narrow']['kernel']": 0.1,
    }

    def adjust(path, array):
        name = jax.tree_util.keystr(path)
        if name.endswith(("['bias']", "['scale']")):
            return np.full_like(array, name.endswith("['scale']"))
        return array * next((gain for end, gain in gains.items() if name.endswith(end)), 1)

    params = jax.tree.map_with_path(adjust, tiny.params(MODEL, seed))
    params["backbone"]["logits"]["bias"][[PAD, END]] = -8
    return params


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_search_equals_uncached(beams):
    seen = set()
    for seed in range(4):
        params, (before, after, *_) = wordy_params(seed), tiny.batch([0] * 3, seed)
        ours = generate(MODEL, {"params": params}, before, after, length=LENGTH, beam_size=beams)
        plain = [
            uncached_beam_search(params, *pair, beams) for pair in zip(before, after, strict=True)
        ]
        assert ours.tokens.tolist() == plain
        seen.update(map(tuple, plain))
    assert len(seen) >= 5
    assert any(len(set(caption)) > 3 for caption in seen)


def table_search(table, beams, length):
    """Searches a model whose logits `table` [B, L, V, V] depend on the last two words."""
    rows = jnp.arange(len(table))[:, None]

    def step(previous, tokens, position):
        return table[rows, position, (previous + tokens) % table.shape[-1]], tokens

    cache = jnp.zeros((len(table), beams or 1), jnp.int32)
    if beams:
        return beam(step, cache, len(table), beams, length, watched=(4, 5))
    return greedy(step, cache, len(table), length, watched=(4, 5))


def random_table(length, words, batch=64):
    return jnp.array(np.random.default_rng(0).normal(0, 2, (batch, length, words, words)))


def test_beam_one_equals_greedy():
    table = random_table(length=9, words=12)
    found = table_search(table, None, 9)
    jax.tree.map(np.testing.assert_array_equal, table_search(table, 1, 9), found)
    assert not np.array_equal(table_search(table, 4, 9).tokens, found.tokens)
    assert not np.isin(found.tokens, [UNKNOWN, END]).any()


def test_a_beam_wide_enough_finds_the_likeliest_caption():
    table = random_table(length=4, words=6, batch=16)
    found = map(np.asarray, (jax.nn.log_softmax(table), *table_search(table, 6**3, 4)))
    for log_probs, caption, kept in zip(*found, strict=True):
        scores = {}
        for words in itertools.product([PAD, START, END, 4, 5], repeat=3):
            tokens, score, previous = [START], 0.0, 0
            for position, word in enumerate(words):
                score += log_probs[position, (previous + tokens[-1]) % 6, word]
                if word in (PAD, END):
                    break
                previous = tokens[-1]
                tokens.append(word)
            scores[score] = tokens + [PAD] * (4 - len(tokens))
        assert caption.tolist() == scores[max(scores)]
        assert kept[:, 0].sum() == pytest.approx(max(scores), abs=1e-5)
        np.testing.assert_allclose(kept[1, 1:], log_probs[0, START, 4:], atol=1e-5)


@pytest.mark.parametrize("beams", [None, 2])
def test_search_stops_once_every_caption_has_ended(beams):
    positions = []

    def step(cache, tokens, position):
        jax.debug.callback(lambda p: positions.append(int(p)), position)
        word = jnp.where(position < 2, 4, END)
        return jnp.broadcast_to(9.0 * (jnp.arange(6) == word), (*tokens.shape, 6)), cache

    tokens, _ = beam(step, None, 2, beams, 40) if beams else greedy(step, None, 2, 40)
    jax.effects_barrier()
    assert tokens[:, :4].tolist() == [[START, 4, 4, PAD]] * 2
    assert positions == [0, 1, 2]
