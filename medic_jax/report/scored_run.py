"""The inputs of a report page."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from medic_jax.evaluation import sentences
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel


@dataclasses.dataclass(frozen=True)
class ScoredRun:
    """A run, and one split that it has captioned and scored.

    Attributes:
        images: The contents of the split's image files, by their hash.
        features: A cache that holds the split's features.
        results: All of `results.json`.
        name: The split's key in `results`.
        label: What the page calls the run; by default its folder's name.
    """

    run: RunFolder
    trained: TrainedModel
    captioned: CaptionedSplit
    images: Mapping[str, bytes]
    features: FeatureStore
    results: Mapping[str, Any]
    name: str
    label: str = ""

    @property
    def title(self) -> str:
        return self.label or self.run.path.resolve().name

    @property
    def split_results(self) -> Mapping[str, Any]:
        return self.results[self.name]

    @property
    def printed(self) -> sentences.Printed:
        return sentences.Printed.of(self.split_results)
