"""What a dataset can say of a caption, if it knows more about its pairs than their references."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from medic_jax.datasets.records import Record


class Probe(NamedTuple):
    """A second opinion on captions, which is read from the frozen features.

    Attributes:
        signals: What it says of each caption, when it is fitted without that caption's pair.
    """

    weights: np.ndarray
    signals: list[dict[str, float]]


class Judge(Protocol):
    """Judges the captions of one split. `PairBuilder.judge` supplies it.

    Attributes:
        criterion: The name of its test, in `results.json` and `calibration.json`.
    """

    criterion: str

    def is_right(self, record: Record, caption: str) -> bool:
        """Whether `caption` is true of the pair."""

    def fit_probe(
        self, captions: Sequence[tuple[Record, str]], features: Callable[[Record], np.ndarray]
    ) -> Probe | None:
        """Fits a probe to the pairs' features [2, H, W, C], unless there are too few pairs."""
