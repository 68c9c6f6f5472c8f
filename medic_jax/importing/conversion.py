"""Converts a snapshot's weights to our parameters, and reports any missing or unused ones."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from medic_jax.errors import abridge
from medic_jax.importing import name_maps
from medic_jax.importing.architecture import altered
from medic_jax.importing.snapshot import Snapshot

logger = logging.getLogger(__name__)

_MAPPINGS = {
    "dirl": name_maps.dirl_params,
    "scorer": name_maps.scorer_params,
    "smart": name_maps.smart_params,
}
_PER_WORD_WEIGHTS = ("decoder.core.embed.weight", "decoder.logit.weight", "decoder.logit.bias")
_TEMPERATURES = {
    "encoder.change_classifier.2.": "cls_temperature",
    "encoder.type_classifier.2.": "type_temperature",
}
_SINUSOIDS = "decoder.core.position_enc.pe"  # Our model computes these constants itself.


class _TrackedWeights(dict[str, np.ndarray]):
    """A dict of weights that records which of them were read."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(weights)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read.add(name)
        return super().__getitem__(name)


def convert(
    snapshot: Snapshot, backbone: str, grid: tuple[int, int], rows: Sequence[int], shapes: Any
) -> Any:
    """Returns parameters checked against `shapes`. `rows[i]` is the release's id of our word i."""
    try:
        weights = _TrackedWeights(_adapt_weights(snapshot, rows))
        params = _MAPPINGS[backbone](weights, grid)
    except KeyError as error:
        raise altered(snapshot, f"it has no {error.args[0]}") from error
    except (ValueError, IndexError) as error:
        raise altered(snapshot, f"a weight has the wrong shape ({error})") from error

    found, wanted = _shapes_by_name(params), _shapes_by_name(shapes)
    for name in sorted(found | wanted):
        if found.get(name) != wanted.get(name):
            sizes = f"{found.get(name, 'nothing')}, where {wanted.get(name, 'nothing')} is needed"
            raise altered(snapshot, f"for {name} it has {sizes}")
    if unused := sorted(weights.keys() - weights.read - {_SINUSOIDS}):
        logger.warning(
            "The released model has no use for %s. If modified code used them, its captions "
            "will differ from ours.",
            abridge(unused),
        )
    return jax.tree.map(lambda weight: np.asarray(weight, order="C"), params)


def _adapt_weights(snapshot: Snapshot, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Puts the words in our order, and folds each router's temperature into its last layer."""
    weights = dict(snapshot.weights)
    for name in _PER_WORD_WEIGHTS:
        if weights[name].shape[:1] != (len(rows),):
            raise ValueError(f"{name} needs a row for each word")
        weights[name] = weights[name][list(rows)]
    for layer, key in _TEMPERATURES.items():
        for name in weights.keys() & {f"{layer}weight", f"{layer}bias"}:
            weights[name] = weights[name] / snapshot.temperature(key)
    return weights


def _shapes_by_name(tree: Any) -> dict[str, tuple[int, ...]]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf.shape
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
