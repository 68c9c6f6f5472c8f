"""Opens a run's data in the same way for training and for scoring."""

import dataclasses
from collections.abc import Sequence

from medic_jax.config.settings import FeatureSettings
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.loading import load_dataset, with_swapped_pairs
from medic_jax.datasets.records import SWAPPED, Dataset, Record
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.feature_cache import FeatureSource
from medic_jax.inputs.pixel_store import FeatureStore, open_store
from medic_jax.inputs.scaled import choose_scaling, scale_dataset
from medic_jax.io.scaling import Scaling
from medic_jax.models.spec import ModelSpec


@dataclasses.dataclass(frozen=True)
class RunData:
    """A dataset as a model sees it, and the cache that its features go into.

    Attributes:
        scaling: How its scientific images become 8-bit ones.
        batch_size: How many images have their features extracted at once.
    """

    builder: PairBuilder
    dataset: Dataset
    scaling: Scaling
    features: FeatureStore
    batch_size: int

    def records(self, split: str) -> tuple[Record, ...]:
        """Returns a split's pairs. Most datasets have none in `SWAPPED`."""
        return self.dataset.splits[split].records if split in self.dataset.splits else ()

    def training_pairs(self) -> list[tuple[str, str]]:
        """Returns the digests of the two images of every pair that training reads."""
        return [(x.before, x.after) for x in (*self.records("train"), *self.records(SWAPPED))]

    def extract(self, splits: Sequence[str]) -> None:
        """Extracts the features of these splits that the cache lacks."""
        self.features.require_space(self.dataset.splits[name].images for name in splits)
        for name in splits:
            self.features.add(self.dataset.splits[name].images, self.batch_size, name)


def open_data(
    builder: PairBuilder,
    extractor: FeatureSource,
    settings: FeatureSettings,
    seed: int,
    trained: ModelSpec | None,
    initial: ModelSpec | None = None,
) -> RunData:
    """Prepares, labels, scales and aligns the dataset. It extracts no features yet.

    Args:
        trained: The run's own model, if it has begun. It keeps the scaling that it chose.
        initial: The model that a new run starts from, whose scaling is the default.
    """
    wanted = Scaling().override(settings.bands, settings.value_range)
    dataset = with_swapped_pairs(load_dataset(builder, seed), builder)
    if trained:
        scaling = Scaling.from_json(trained.scaling)
    else:
        inherited = Scaling.from_json(initial.scaling if initial else {})
        scaling = choose_scaling(dataset, wanted, inherited)
    dataset = align_dataset(scale_dataset(dataset, scaling), settings)
    return RunData(builder, dataset, scaling, open_store(extractor), settings.batch_size)
