"""Significance tests of the difference between two systems. Each has one tally per run."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from medic_jax.evaluation.tally import Tally

RESAMPLES = 2_000

_RESAMPLES_AT_ONCE = 100
_ROUNDING_ERROR = 1e-9


@dataclasses.dataclass(frozen=True)
class Difference:
    """A system's mean score minus the baseline's. A value is None if there is too little data.

    Attributes:
        low, high: The 95% confidence interval, by paired bootstrap over test pairs.
        p_pairs: The p-value of a two-sided paired t-test over test pairs, with the runs fixed.
        p_seeds: The p-value of a two-sided t-test over runs, with the test set fixed.
    """

    difference: float
    low: float | None
    high: float | None
    p_pairs: float | None
    p_seeds: float | None


def difference(
    system: Sequence[Tally], baseline: Sequence[Tally], same_seeds: bool = False
) -> Difference:
    """Compares runs on the same pairs. With `same_seeds`, the test over runs is paired too."""
    ours, theirs = (np.array([run.score() for run in runs]) for runs in (system, baseline))
    gap = float(ours.mean() - theirs.mean())
    p_seeds = _paired_test(ours - theirs) if same_seeds else _welch_test(ours, theirs)
    if len(system[0].rows) < 2:
        return Difference(gap, None, None, None, p_seeds)
    low, high = np.percentile(_bootstrap_gaps(system, baseline), [2.5, 97.5]).tolist()
    p_pairs = _paired_test(_pseudo_values(system) - _pseudo_values(baseline))
    return Difference(gap, low, high, p_pairs, p_seeds)


def _pseudo_values(runs: Sequence[Tally]) -> np.ndarray:
    """Returns each pair's jackknife pseudo-value, averaged over the runs.

    For a metric that is a mean, this is the pair's own score. For BLEU and METEOR it tests the
    corpus score, whose difference may not even have the sign of the mean per-pair difference.
    """
    pairs = len(runs[0].rows)
    left_out = np.mean([run.formula(run.rows.sum(axis=0) - run.rows) for run in runs], axis=0)
    return pairs * np.mean([run.score() for run in runs]) - (pairs - 1) * left_out


def _bootstrap_gaps(system: Sequence[Tally], baseline: Sequence[Tally]) -> np.ndarray:
    pairs, rng, gaps = len(system[0].rows), np.random.default_rng(0), []
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = rng.integers(pairs, size=(_RESAMPLES_AT_ONCE, pairs))
        weights = np.array([np.bincount(draw, minlength=pairs) for draw in draws], np.float64)
        ours, theirs = (
            np.mean([run.formula(weights @ run.rows) for run in runs], axis=0)
            for runs in (system, baseline)
        )
        gaps.append(ours - theirs)
    return np.concatenate(gaps)


def _paired_test(gaps: np.ndarray) -> float | None:
    if len(gaps) < 2:
        return None
    return _p_value(gaps.mean(), gaps.var(ddof=1) / len(gaps), len(gaps) - 1)


def _welch_test(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    sizes = np.array([len(ours), len(theirs)])
    if sizes.min() < 2:
        return None
    parts = np.array([ours.var(ddof=1), theirs.var(ddof=1)]) / sizes
    freedom = parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum() if parts.any() else 1
    return _p_value(ours.mean() - theirs.mean(), parts.sum(), freedom)


def _p_value(mean: float, variance: float, freedom: float) -> float:
    if abs(mean) < _ROUNDING_ERROR:
        return 1.0
    return float(2 * special.stdtr(freedom, -abs(mean) / np.sqrt(variance))) if variance else 0.0
