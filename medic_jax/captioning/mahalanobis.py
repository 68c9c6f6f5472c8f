"""How far a vector is from a set of training vectors."""

import dataclasses

import numpy as np

_QUANTILE = 0.99


@dataclasses.dataclass(frozen=True)
class Mahalanobis:
    """A Mahalanobis distance, as a multiple of a threshold.

    Attributes:
        mean: The mean [C] of the training vectors.
        axes: The principal axes [K, C], each scaled by how much distance along it is discounted.
        limit: The threshold.
    """

    mean: np.ndarray
    axes: np.ndarray
    limit: float

    @classmethod
    def fit(
        cls, fitted: np.ndarray, held_out: np.ndarray, *, rank: int, ridge: float, margin: float
    ) -> "Mahalanobis":
        """Fits the axes to vectors [N, C], and the threshold to others, as the axes overfit.

        Args:
            ridge: Times the mean variance. It keeps channels that never varied from dominating.
        """
        mean = fitted.mean(0)
        _, singular, axes = np.linalg.svd(fitted - mean, full_matrices=False)
        added = ridge * np.sum(singular**2) / len(mean) + 1e-12
        discount = singular / np.sqrt(singular**2 + added)
        unscaled = cls(mean, (discount[:, None] * axes)[:rank], 1.0)
        return dataclasses.replace(unscaled, limit=threshold(unscaled(held_out), margin))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        offsets = vectors - self.mean
        squares = np.sum(offsets**2, -1) - np.sum((offsets @ self.axes.T) ** 2, -1)
        return np.sqrt(np.maximum(squares, 0)) / self.limit


def threshold(distances: np.ndarray, margin: float) -> float:
    """Returns `margin` times the distance that nearly all of `distances` are within."""
    return margin * max(float(np.quantile(distances, _QUANTILE)), 1e-6)
