"""Per-pair statistics of a metric, so that subsets and resamples need no rescoring."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt


@dataclasses.dataclass(frozen=True)
class Tally:
    """A metric as statistics that sum over pairs.

    Attributes:
        rows: Each pair's statistics, of shape (pairs, K).
        formula: Turns totals of shape (..., K) into scores of shape (...), on the paper's scale.
    """

    rows: np.ndarray
    formula: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def mean_of(cls, values: npt.ArrayLike) -> "Tally":
        """Returns the tally of a metric that is 100 times the mean of one value per pair."""
        column = np.asarray(values, dtype=np.float64)
        return cls(np.stack([column, np.ones_like(column)], axis=1), _percentage)

    def score(self) -> float:
        return float(self.formula(self.rows.sum(axis=0)))

    def per_pair(self) -> np.ndarray:
        return self.formula(self.rows)

    def take(self, pairs: Sequence[int]) -> "Tally":
        return Tally(self.rows[list(pairs)], self.formula)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides elementwise, with 0 where the denominator is 0."""
    return np.where(denominator == 0, 0, numerator / np.where(denominator == 0, 1, denominator))


def _percentage(totals: np.ndarray) -> np.ndarray:
    return 100 * totals[..., 0] / totals[..., 1]
