"""Whether one system's lead over another is more than chance. A system has one tally per run."""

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
    """A system's mean score less the baseline's. What the data cannot give is None.

    Attributes:
        low: The lower end of the 95% paired bootstrap interval, over test pairs.
        high: Its upper end.
        p_pairs: The two-sided paired t-test over test pairs, which takes the runs as they are.
        p_seeds: The two-sided t-test over runs, which takes the test set as it is.
    """

    difference: float
    low: float | None
    high: float | None
    p_pairs: float | None
    p_seeds: float | None


def difference(
    system: Sequence[Tally], baseline: Sequence[Tally], same_seeds: bool = False
) -> Difference:
    """Compares runs on the same pairs. With `same_seeds`, the runs correspond one to one too."""
    ours, theirs = (np.array([run.score() for run in runs]) for runs in (system, baseline))
    lead = float(ours.mean() - theirs.mean())
    p_seeds = _paired_test(ours - theirs) if same_seeds else _welch_test(ours, theirs)
    if len(system[0].rows) < 2:
        return Difference(lead, None, None, None, p_seeds)
    low, high = np.percentile(_resampled_leads(system, baseline), [2.5, 97.5]).tolist()
    p_pairs = _paired_test(_shares(system) - _shares(baseline))
    return Difference(lead, low, high, p_pairs, p_seeds)


def _shares(runs: Sequence[Tally]) -> np.ndarray:
    """Each pair's jackknife pseudo-value, averaged over the runs.

    Where a metric is a mean, that is the pair's own score. For BLEU and METEOR it makes the test
    one of the corpus score, which the mean of the pairs' scores may not even follow in sign.
    """
    pairs = len(runs[0].rows)
    without = np.mean([run.formula(run.rows.sum(axis=0) - run.rows) for run in runs], axis=0)
    return pairs * np.mean([run.score() for run in runs]) - (pairs - 1) * without


def _resampled_leads(system: Sequence[Tally], baseline: Sequence[Tally]) -> np.ndarray:
    pairs, rng, leads = len(system[0].rows), np.random.default_rng(0), []
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = rng.integers(pairs, size=(_RESAMPLES_AT_ONCE, pairs))
        times = np.array([np.bincount(draw, minlength=pairs) for draw in draws], np.float64)
        ours, theirs = (
            np.mean([run.formula(times @ run.rows) for run in runs], axis=0)
            for runs in (system, baseline)
        )
        leads.append(ours - theirs)
    return np.concatenate(leads)


def _paired_test(leads: np.ndarray) -> float | None:
    if len(leads) < 2:
        return None
    return _p_value(leads.mean(), leads.var(ddof=1) / len(leads), len(leads) - 1)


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
