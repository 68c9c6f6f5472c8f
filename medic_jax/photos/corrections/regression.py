"""Gaussian process regression on named keys. Far from all its examples, it predicts zero."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import scipy  # It loads a subpackage at its first use.

Keys = Mapping[str, np.ndarray]  # Named vectors, with a row for each example.

_MOST_TUNED = 500  # The scales are fitted to this many examples at most.
_SPREAD = 1.5  # The prior's standard deviation for the logarithm of each scale.
_NOISE = 0.1  # The prior's variance of the noise, relative to the signal's.
_LEAST_DISTANCE = 0.3  # A key that hardly varies among the examples must not decide everything.


def take(keys: Keys, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: x[rows] for name, x in keys.items()}


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The squared distance [N, M] of each row of `first` to each of `second`."""
    first, second = first.astype(float), second.astype(float)
    squares = first @ (-2 * second.T)
    squares += (first**2).sum(1)[:, None]
    squares += (second**2).sum(1)[None]
    return squares


def likeness(first: Keys, second: Keys, scales: Mapping[str, float]) -> np.ndarray:
    """The kernel [N, M]: 1 for equal keys, and less the more they differ, by each key's scale."""
    a, b = (
        np.hstack([keys[name].astype(float) * scale**0.5 for name, scale in scales.items()])
        for keys in (first, second)
    )
    kernel = distances(a, b)
    return np.exp(np.negative(kernel, out=kernel), out=kernel)


@dataclasses.dataclass(frozen=True)
class Regression:
    """`values` [N, C] has a row for each example, which a query reads by its `likeness`."""

    scales: Mapping[str, float]
    values: np.ndarray

    def __call__(self, queries: Keys, examples: Keys) -> np.ndarray:
        return likeness(queries, examples, self.scales) @ self.values

    @classmethod
    def fit(cls, examples: Keys, targets: np.ndarray) -> "Regression":
        sample = np.random.default_rng(0).permutation(len(targets))[:_MOST_TUNED]
        scales, noise = _most_likely(take(examples, sample), targets[sample])
        kernel = likeness(examples, examples, scales)
        kernel[np.diag_indices_from(kernel)] += noise
        return cls(
            scales,
            scipy.linalg.cho_solve(scipy.linalg.cho_factor(kernel.T, overwrite_a=True), targets),
        )


def _most_likely(examples: Keys, targets: np.ndarray) -> tuple[dict[str, float], float]:
    """Returns how much each key matters, and the noise, by the marginal likelihood."""

    apart = np.stack([distances(x, x) for x in examples.values()])
    usual = len(apart) * np.maximum(apart.mean((1, 2)), _LEAST_DISTANCE)
    start, eye = np.log([*1 / usual, _NOISE]), np.eye(len(targets))

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        *scales, noise = np.exp(logs)
        kernel = np.exp(-np.tensordot(scales, apart, 1))
        factor = scipy.linalg.cho_factor(kernel + (noise + 1e-3) * eye)
        inverse = scipy.linalg.cho_solve(factor, eye)
        values, columns = inverse @ targets, targets.shape[1]
        variance = np.sum(targets * values) / targets.size + 1e-6  # The signal's, at its best.
        value = targets.size * np.log(variance) / 2 + columns * np.log(np.diag(factor[0])).sum()
        slope = (columns * inverse - values @ values.T / variance) / 2
        gradient = np.exp(logs) * [*-np.tensordot(apart, slope * kernel), np.trace(slope)]
        # The columns of one example are far from independent, so together they count as two.
        weight, offset = min(1, 2 / columns), (logs - start) / _SPREAD
        return weight * value + offset @ offset / 2, weight * gradient + offset / _SPREAD

    found = scipy.optimize.minimize(
        loss, start, jac=True, bounds=np.add.outer(start, [-8, 8]), options={"maxiter": 25}
    )
    *scales, noise = np.exp(found.x).tolist()
    return dict(zip(examples, scales, strict=True)), noise + 1e-3
