"""Significance tests of the difference between two systems. Each has one tally per run."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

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
    p_seeds = _t_test(ours, theirs, paired=same_seeds)
    if len(system[0].rows) < 2:
        return Difference(gap, None, None, None, p_seeds)
    low, high = np.percentile(_bootstrap_gaps(system, baseline), [2.5, 97.5]).tolist()
    p_pairs = _t_test(_pseudo_values(system), _pseudo_values(baseline), paired=True)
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
    gaps = []
    for counts in _resamples(len(system[0].rows)):
        weights = counts.astype(np.float64)
        ours, theirs = (
            np.mean([run.formula(weights @ run.rows) for run in runs], axis=0)
            for runs in (system, baseline)
        )
        gaps.append(ours - theirs)
    return np.concatenate(gaps)


@functools.lru_cache(maxsize=1)  # A table's columns share them.
def _resamples(pairs: int) -> list[np.ndarray]:
    """Returns, in blocks, how often each resample draws each pair."""
    rng, blocks = np.random.default_rng(0), range(RESAMPLES // _RESAMPLES_AT_ONCE)
    draws = (rng.integers(pairs, size=(_RESAMPLES_AT_ONCE, pairs)) for _ in blocks)
    return [np.array([np.bincount(x, minlength=pairs) for x in block], np.uint8) for block in draws]


def _t_test(ours: np.ndarray, theirs: np.ndarray, *, paired: bool) -> float | None:
    """Returns the p-value of a two-sided t-test. An unpaired one is Welch's."""
    if min(len(ours), len(theirs)) < 2:
        return None
    if abs(ours.mean() - theirs.mean()) < _ROUNDING_ERROR:  # With no variance, SciPy gives NaN.
        return 1.0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # For equal values.
        if paired:
            return float(stats.ttest_rel(ours, theirs).pvalue)
        return float(stats.ttest_ind(ours, theirs, equal_var=False).pvalue)
