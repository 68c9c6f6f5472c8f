"""A linear probe that finds the objects of a synthetic scene in its frozen image features.

A decoder cannot tell a false landmark from one of several true ones, since both are improbable.
The probe is a second opinion on whether the objects that a caption names are there.
"""

import collections
import functools
from collections.abc import Sequence

import numpy as np

from medic_jax.datasets.synthetic.changes import Shot
from medic_jax.datasets.synthetic.facts import ATTRIBUTES, MEANINGS, attributes_in, read_statements
from medic_jax.datasets.synthetic.views import ASPECT
from medic_jax.labeling.no_change import states_change

# Positions are (row, column), in cells of the feature grid. A point is read with its surroundings.
_OFFSETS = np.array([(0, 0), (-0.75, 0), (0.75, 0), (0, -0.75), (0, 0.75)])
_SAME_OBJECT, _OTHER_OBJECT = 0.65, 1.2  # Two points nearer or further apart than these.
_DIRECTIONS = {"front": (1, 0), "behind": (-1, 0), "left": (0, -1), "right": (0, 1)}
_BACKGROUND_POINTS = 6  # For each image.
_SHRINKAGE, _TEMPERATURE, _MIN_LOG_PROBABILITY = 0.08, 2, -6

_CLASSES = {**ATTRIBUTES, "presence": ("floor", "object")}
_COLUMNS = [value for values in _CLASSES.values() for value in values]


def probe_examples(
    features: np.ndarray, shot: Shot, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Reads one image's features [H, W, C] at each object, and at a few points of floor nearby.

    Returns:
        The inputs [N, 5C], and their classes [N, classes] as a multi-hot matrix.
    """
    height, width, _ = features.shape
    right, up = np.transpose([shot.view.camera.project(item) for item in shot.scene])
    centres = np.stack([(1 - ASPECT * up) * height / 2, (1 + right) * width / 2], 1)
    grid = _half_cells(height, width)
    gaps = np.linalg.norm(grid[:, None] - centres[None], axis=-1).min(1)
    nearest = np.argsort(gaps + rng.exponential(1.5, len(gaps)))
    floor = grid[nearest[gaps[nearest] > _SAME_OBJECT][:_BACKGROUND_POINTS]]
    inputs = _interpolation(np.concatenate([centres, floor]), height, width) @ _cells(features)
    truths = [("object", *(getattr(item, name) for name in ATTRIBUTES)) for item in shot.scene]
    classes = [[name in truth for name in _COLUMNS] for truth in truths + [("floor",)] * len(floor)]
    return np.concatenate(inputs, 1), np.array(classes, np.float32)


def fit_probe(examples: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Fits a linear discriminant for each attribute. Returns the weights, with the biases last."""
    inputs, classes = map(np.concatenate, zip(*examples, strict=True))
    is_object = classes[:, -1] > 0
    of_objects, of_floor = (x.T @ x for x in (inputs[is_object], inputs[~is_object]))
    heads = []
    for name, labels in zip(_CLASSES, _by_attribute(classes), strict=True):
        sums, scatter = labels.T @ inputs, of_objects + of_floor * (name == "presence")
        means = sums / np.maximum(labels.sum(0), 1)[:, None]
        covariance = (scatter - means.T @ sums) / labels.sum()
        covariance.flat[:: len(covariance) + 1] += _SHRINKAGE * covariance.diagonal().mean() + 1e-9
        weights = np.linalg.solve(covariance, means.T)
        heads.append(np.vstack([weights, -np.sum(means.T * weights, 0) / 2]))
    return np.hstack(heads).astype(np.float32) / _TEMPERATURE


def probe_signals(probe: np.ndarray, features: np.ndarray, caption: str) -> dict[str, float]:
    """Looks for each object of `caption` in a pair's features [2, H, W, C], for a `Calibration`."""
    if not (statements := read_statements(caption)):
        return {"unreadable": float(states_change(caption) is not False)}
    grid = _half_cells(*features.shape[1:3])
    maps = [_log_probabilities(probe, image) for image in features]
    signals: dict[str, float] = collections.defaultdict(float)

    def where(phrase: str, side: int) -> np.ndarray:
        columns = sorted(map(_COLUMNS.index, ("object", *attributes_in(phrase))))
        return maps[side][:, columns].sum(1)

    for said in statements:
        side = int(MEANINGS.get(said["event"]) == "add")
        subject = where(said["subject"], side)
        offsets = grid[subject.argmax()][None] - grid
        distances, found = np.linalg.norm(offsets, axis=1), {"log_subject_seen": subject}
        if said["landmark"]:
            lead = offsets @ _DIRECTIONS[MEANINGS[said["relation"]]]
            placed = where(said["landmark"], side) - np.logaddexp(0, -3 * lead)
            found["log_landmark_placed"] = placed[distances > _SAME_OBJECT]
            found["log_landmark_in_other_image"] = where(said["landmark"], 1 - side)
            signals["landmarks"] += 1
        else:
            rival = np.exp(subject[distances > _OTHER_OBJECT]).max(initial=0, keepdims=True)
            found["log_subject_unique"] = np.log1p(1e-6 - rival)
        for name, values in found.items():
            signals[name] += float(values.max(initial=_MIN_LOG_PROBABILITY))
    return dict(signals)


def _log_probabilities(probe: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Returns each class's log-probability [points, classes] at the `_half_cells` of one image."""
    height, width, channels = features.shape
    per_cell = _cells(features) @ probe[:-1].reshape(len(_OFFSETS), channels, -1)
    logits = (_half_cell_interpolation(height, width) @ per_cell).sum(0) + probe[-1:]
    return np.hstack([x - np.logaddexp.reduce(x, 1, keepdims=True) for x in _by_attribute(logits)])


def _by_attribute(columns: np.ndarray) -> list[np.ndarray]:
    return np.split(columns, np.cumsum([len(values) for values in _CLASSES.values()])[:-1], 1)


def _cells(features: np.ndarray) -> np.ndarray:
    """Returns the features as rows. Their square root is nearer the Gaussian that LDA assumes."""
    rows = features.reshape(-1, features.shape[-1]).astype(np.float32)
    return np.sign(rows) * np.sqrt(abs(rows))


def _half_cells(height: int, width: int) -> np.ndarray:
    return np.indices((2 * height - 1, 2 * width - 1)).reshape(2, -1).T / 2


@functools.lru_cache
def _half_cell_interpolation(height: int, width: int) -> np.ndarray:
    return _interpolation(_half_cells(height, width), height, width)


def _interpolation(points: np.ndarray, height: int, width: int) -> np.ndarray:
    """Returns the bilinear weights [offsets, points, cells] that read a grid around `points`."""
    places = np.clip(points[None] + _OFFSETS[:, None], 0, (height - 1, width - 1))
    rows, columns = (
        np.maximum(1 - abs(np.arange(size) - places[..., axis, None]), 0)
        for axis, size in enumerate((height, width))
    )
    weights = rows[..., :, None] * columns[..., None, :]
    return weights.reshape(*places.shape[:2], -1).astype(np.float32)
