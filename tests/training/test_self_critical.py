import jax
import numpy as np
import optax
import pytest

from medic_jax.config.settings import LossSettings, TrainSettings
from medic_jax.datasets.records import Record
from medic_jax.decoding import generate, search
from medic_jax.evaluation.overlap import Corpus, cider_d, count_idf
from medic_jax.models.captioner import ChangeCaptioner
from medic_jax.text.vocabulary import END, PAD, START, UNKNOWN
from medic_jax.training.objective import Objective
from medic_jax.training.self_critical import rewards
from medic_jax.training.state import init_state
from medic_jax.training.step import Samples, train_step
from tests.support import tiny


def record(*captions, type=None):
    return Record("0", captions, ((type,) if type else (),) * len(captions), "0", "1")


def reward(pair, *captions):
    return rewards([captions], [pair], tiny.SPEC, lambda gram: 1.0)[0]


def test_samples_follow_the_models_distribution_and_all_of_them_end():
    logits = np.log([1e-9, 0.5, 1e-9, 0.1, 0.3, 0.1])[None, None]  # Half is on the banned word.

    def step(cache, tokens, position):
        return np.broadcast_to(logits, (*tokens.shape, 6)), cache

    tokens = np.asarray(search.sample(step, (), 1, 4000, 80, jax.random.key(0)).tokens[0])
    assert np.bincount(tokens[:, 1]) / 4000 == pytest.approx([0.2, 0, 0, 0, 0.6, 0.2], abs=0.03)
    assert not np.isin(tokens, [UNKNOWN, END]).any()
    assert (tokens[:, 1:] != PAD).sum(1).mean() == pytest.approx(4, abs=0.2)  # It is geometric.


def test_teacher_forcing_gives_the_log_probability_that_sampling_did():
    model, batch = tiny.model(), tiny.batch([0, 1, 5])
    variables = {"params": tiny.params(model)}
    variables["params"]["backbone"]["logits"]["bias"][[PAD, START, END]] = -99, -99, 1
    found = generate.sample(model, variables, *batch[:2], jax.random.key(0), length=30, count=4)
    vocabulary = tiny.SPEC.vocabulary
    tokens = np.array(
        [[vocabulary.encode(vocabulary.decode(x), 30) for x in own] for own in np.array(found[0])]
    )

    def forced(model: ChangeCaptioner):
        return model.log_likelihood(model.encode_pair(*batch[:2])[0], tokens)

    assert len(np.unique(tokens.reshape(12, -1), axis=0)) > 3
    actual = jax.jit(lambda variables: model.apply(variables, method=forced))(variables)
    np.testing.assert_allclose(actual, found.log_probs.sum((2, 3)), rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_stored_frequencies_score_a_few_pairs_as_their_whole_corpus_does(seed):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(list("abcdef"), rng.integers(9))) for _ in range(120)]
    guesses, truths = texts[:30], [texts[30 + i :: 30] for i in range(30)]
    few = Corpus(guesses, truths, count_idf(truths)).take(range(3))
    whole = cider_d(Corpus(guesses, truths)).per_pair()
    np.testing.assert_allclose(cider_d(few).per_pair(), whole[:3])


def test_stopping_in_the_middle_of_a_phrase_does_not_pay():
    # Both have the words and the phrases of the reference equally, but only one ends as it does.
    broken, whole = reward(record("that red cube moved"), "that red cube", "red cube moved")
    assert broken < 0.8 * whole


def test_a_caption_of_the_wrong_type_earns_nothing():
    captions = "the red cube is gone", "the red cube has been added"
    right, wrong = reward(record("the red cube is missing", type="drop"), *captions)
    assert wrong == 0 < right
    assert reward(record("the red cube", type="drop"), *captions).astype(bool).tolist() == [1, 0]
    assert reward(record("the red cube"), *captions).all()  # Nothing says what its type is.


def test_a_discovered_type_does_not_make_a_true_caption_wrong():
    pair = record("the cube has disappeared", type="disappeared_longer_there")
    true, unreadable, wrong = reward(pair, *pair.captions, "the cube has", "the cube has appeared")
    assert true > unreadable > wrong == 0
    unread = record("the cube", type="disappeared_longer_there")
    assert reward(unread, "the cube has disappeared").all()


def test_only_a_difference_in_reward_gives_a_gradient():
    samples = Samples(None, np.array([[2.0, 2.0, 2.0], [3.0, 0.0, 0.0]]))
    gradient = jax.grad(samples.loss)(np.zeros((2, 3)))
    np.testing.assert_allclose(6 * gradient, [[0, 0, 0], [-3, 1.5, 1.5]])


@pytest.mark.parametrize(("asked", "first"), [(0, 100), (30, 70), (500, 50)])
def test_it_takes_the_last_steps_and_at_most_half(asked, first):
    assert TrainSettings(steps=100, self_critical_steps=asked).first_self_critical_step == first


def test_a_step_favours_each_pairs_rewarded_caption():
    model, batch, optimizer = tiny.model(use_medic=False), tiny.batch([0, 1]), optax.sgd(1e-3)
    captions = np.array([tiny.SPEC.vocabulary.encode(text, 7) for text in ("a b", "c d e")])
    samples = Samples(np.stack([captions, captions]), np.eye(2, dtype=np.float32))
    weights = Objective.build("dirl", LossSettings()).weights
    nothing = Objective(tuple((name, 0.0) for name, _ in weights))
    static = {"model": model, "objective": nothing, "optimizer": optimizer, "micro_batches": 2}
    state, losses = init_state(optimizer, tiny.params(model)), []
    for _ in range(3):
        state, metrics = train_step(state, {}, batch, jax.random.key(0), samples, **static)
        losses.append(metrics["loss_self_critical"])
    assert losses[0] > losses[1] > losses[2]
    assert metrics["reward"] == 0.5
