"""Detects changes unlike a model's training changes, between images that are each familiar."""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from medic_jax.captioning.mahalanobis import Mahalanobis, threshold

MIN_PAIRS = 400  # The thresholds are tight, so they need at least 100 held-out pairs.

_MAX_PAIRS, _CHUNK = 1024, 16
_MAX_CELLS, _PROTOTYPES, _ITERATIONS = 32_768, 256, 8
_WHOLE_MARGIN, _CELL_MARGIN = 1.15, 1.02


@dataclasses.dataclass(frozen=True)
class KnownChanges:
    """Two distances from the training pairs: of the whole change, and of its strangest cell.

    Attributes:
        whole: The distance of the difference between a pair's average-pooled features. It is
            large if the whole picture became grey, dark or blurred.
        prototypes: The k-means centres [K, C] of the training images' cells.
        cell_limit: The threshold for a cell that is far both from the prototypes and from every
            cell of the other image, as those of a new kind of object are.
    """

    whole: Mahalanobis
    prototypes: np.ndarray
    cell_limit: float

    @classmethod
    def measure(
        cls, pairs: Sequence[tuple[str, str]], read: Callable[[Sequence[str]], np.ndarray]
    ) -> "KnownChanges":
        """Fits both to a seeded sample of `pairs`. `read` gives features [B, H, W, C]."""
        sample = random.Random(0).sample(pairs, min(len(pairs), _MAX_PAIRS))
        cut, rng = len(sample) * 3 // 4, np.random.default_rng(0)

        def chunks(part: Sequence[tuple[str, str]]) -> Iterator[np.ndarray]:
            for at in range(0, len(part), _CHUNK):
                yield _cells(read([image for pair in part[at : at + _CHUNK] for image in pair]))

        differences, kept = [], []
        for cells in chunks(sample[:cut]):
            differences += [_difference(cells), -_difference(cells)]
            count = _MAX_CELLS * len(cells) // cut
            kept.append(rng.permutation(cells.reshape(-1, cells.shape[-1]))[:count].copy())
        prototypes = _k_means(np.concatenate(kept), rng)
        held_out = [(_difference(x), _strangest_cell(x, prototypes)) for x in chunks(sample[cut:])]
        other_differences, strangest = map(np.concatenate, zip(*held_out, strict=True))
        fitted = np.concatenate(differences)
        whole = Mahalanobis.fit(
            fitted,
            other_differences,
            rank=512,
            ridge=0.03,
            margin=_WHOLE_MARGIN,
        )
        return cls(whole, prototypes, threshold(strangest, _CELL_MARGIN))

    def novelty(self, features: np.ndarray) -> np.ndarray:
        """The larger distance [B] of interleaved pairs [2B, H, W, C], in thresholds."""
        cells = _cells(features)
        strangest = _strangest_cell(cells, self.prototypes) / self.cell_limit
        return np.maximum(self.whole(_difference(cells)), strangest)


def _cells(features: np.ndarray) -> np.ndarray:
    """Returns unit vectors [B, 2, HW, C]. Roots keep a few strong channels from dominating."""
    values = np.asarray(features, np.float32).reshape(len(features) // 2, 2, -1, features.shape[-1])
    roots = np.sign(values) * np.sqrt(np.abs(values))
    return roots / np.maximum(np.linalg.norm(roots, axis=-1, keepdims=True), 1e-9)


def _difference(cells: np.ndarray) -> np.ndarray:
    return cells[:, 1].mean(1) - cells[:, 0].mean(1)


def _strangest_cell(cells: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """The greatest geometric mean [B] of a cell's distances to prototypes and the other image."""
    products = (  # Pair by pair, because each compares all of its cells with each other.
        _squares(pair, prototypes).min(-1) * _squares(pair, pair[::-1]).min(-1) for pair in cells
    )
    return np.array([product.max() for product in products]) ** 0.25


def _squares(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Squared distances [..., N, M] from unit vectors [..., N, C] to any vectors [..., M, C]."""
    lengths = np.sum(columns**2, -1)[..., None, :]
    return np.maximum(1 + lengths - 2 * rows @ columns.swapaxes(-1, -2), 0)


def _k_means(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    from sklearn.cluster import KMeans  # Only training needs it.

    distinct = np.unique(cells, axis=0)  # Flat backgrounds repeat, and must not fill every centre.
    start = distinct[rng.permutation(len(distinct))[:_PROTOTYPES]]
    found = KMeans(len(start), init=start, n_init=1, max_iter=_ITERATIONS).fit(distinct)
    return np.asarray(found.cluster_centers_)
