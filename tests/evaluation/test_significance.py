import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from medic_jax.evaluation import significance
from medic_jax.evaluation.metrics import measure
from medic_jax.evaluation.significance import Difference, difference
from medic_jax.evaluation.tally import Tally

WORDS = np.array(["the", "red", "blue", "small", "cube", "ball", "moved", "left", "is", "gone"])
PAIRS, POOL = 100, 50


@pytest.fixture(scope="module")
def samples():
    """Many samples of one noisy captioner, on pairs of unequal difficulty."""
    rng = np.random.default_rng(0)
    truths = [rng.choice(WORDS, rng.integers(5, 12)) for _ in range(PAIRS)]
    noise = rng.uniform(0, 0.8, PAIRS)

    def caption(words, rate):
        said = np.where(rng.random(len(words)) < rate, rng.choice(WORDS, len(words)), words)
        return " ".join(said[rng.integers(3) :])

    references = {str(i): [" ".join(words)] for i, words in enumerate(truths)}
    systems = [dict(zip(references, map(caption, truths, noise), strict=True)) for _ in range(POOL)]
    return [each.tallies for each in measure(systems, references, ["BLEU-4", "CIDEr"])]


@pytest.mark.parametrize("metric", ["BLEU-4", "CIDEr"])
def test_two_samples_of_one_system_differ_one_time_in_twenty(samples, monkeypatch, metric):
    monkeypatch.setattr(significance, "RESAMPLES", 400)
    rng, pool = np.random.default_rng(0), np.stack([sample[metric].rows for sample in samples])

    def run():
        """A fresh sample: for each pair, any one of its scored captions."""
        rows = pool[rng.integers(POOL, size=PAIRS), np.arange(PAIRS)]
        return Tally(rows, samples[0][metric].formula)

    results = [difference([run()], [run()]) for _ in range(1_000)]
    t_test = np.mean([result.p_pairs < 0.05 for result in results])
    bootstrap = np.mean([not result.low <= 0 <= result.high for result in results])
    assert (t_test, bootstrap) == pytest.approx((0.05, 0.05), abs=0.03)


@pytest.mark.parametrize("same_seeds", [True, False])
def test_only_the_test_over_seeds_allows_for_lucky_seeds(monkeypatch, same_seeds):
    monkeypatch.setattr(significance, "RESAMPLES", 100)
    rng = np.random.default_rng(0)

    def runs():
        return [Tally.mean_of(rng.normal(rng.normal(), 1, 30)) for _ in range(3)]

    results = [difference(runs(), runs(), same_seeds) for _ in range(300)]
    assert np.mean([result.p_seeds < 0.05 for result in results]) == pytest.approx(0.05, abs=0.03)
    assert np.mean([result.p_pairs < 0.05 for result in results]) > 0.5


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_the_t_tests_are_scipys(seed, runs, same_seeds):
    ours, theirs = np.random.default_rng(seed).random((2, runs, 6))
    result = difference([*map(Tally.mean_of, ours)], [*map(Tally.mean_of, theirs)], same_seeds)
    by_run = ours.mean(axis=1), theirs.mean(axis=1)
    over_seeds = (
        stats.ttest_rel(*by_run) if same_seeds else stats.ttest_ind(*by_run, equal_var=False)
    )
    assert result.p_seeds == pytest.approx(over_seeds.pvalue)
    assert result.p_pairs == pytest.approx(stats.ttest_rel(ours.mean(0), theirs.mean(0)).pvalue)


def test_pairing_finds_a_small_steady_lead():
    rng = np.random.default_rng(0)
    baseline = rng.random(200)
    better = baseline + rng.normal(0.01, 0.01, 200)
    result = difference([Tally.mean_of(better)], [Tally.mean_of(baseline)])
    expected = stats.ttest_rel(100 * better, 100 * baseline).confidence_interval()
    assert (result.low, result.high) == pytest.approx(tuple(expected), abs=0.02)
    assert result.p_pairs < 1e-6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("same_seeds", [True, False])
def test_a_lead_that_never_varies_is_certain(same_seeds):
    ours, theirs = Tally.mean_of([1, 1]), Tally.mean_of([0, 0])
    assert difference([ours] * 2, [theirs] * 2, same_seeds) == Difference(100, 100, 100, 0, 0)


def test_equal_systems_and_single_pairs():
    two, one = Tally.mean_of([0.2, 0.7]), Tally.mean_of([0.5])
    assert difference([two, two], [two, two]) == Difference(0, 0, 0, 1, 1)
    assert difference([one], [one]) == Difference(0, None, None, None, None)
