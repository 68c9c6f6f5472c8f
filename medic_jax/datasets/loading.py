"""Loads a prepared, labelled dataset from the data settings."""

import dataclasses
import logging

from medic_jax.config.settings import DataSettings
from medic_jax.datasets import change_types
from medic_jax.datasets.ablations import Ablation
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.custom.type_names import read_renamed_types
from medic_jax.datasets.records import SWAPPED, Dataset, Split
from medic_jax.datasets.registry import BUILDERS
from medic_jax.errors import unknown_choice
from medic_jax.labeling.rules import Labeller, get_labeller

logger = logging.getLogger(__name__)


def get_builder(settings: DataSettings) -> PairBuilder:
    """Finds and checks the source. This is quick: `load_dataset` does the long work."""
    if settings.name not in BUILDERS:
        raise unknown_choice("data.name", settings.name, BUILDERS)
    builder = BUILDERS[settings.name](settings=settings, for_run=True)
    Ablation.from_settings(settings, builder.taxonomy)  # Fails early on a bad ablation.
    return builder


def load_dataset(builder: PairBuilder, seed: int = 0) -> Dataset:
    """Prepares the dataset unless it is cached, and labels it. Labels are never cached.

    The run's `seed` drives `data.label_noise` and `data.reassign`.
    """
    map_name = builder.settings.types_file
    labeller = _labeller_for(builder) if builder.labeller else None
    type_map = read_renamed_types(builder.settings, builder.taxonomy) if map_name else {}
    splits = {
        name: dataclasses.replace(
            split,
            records=tuple(change_types.assign_types(r, type_map, labeller) for r in split.records),
        )
        for name, split in builder.prepare().items()
    }
    records = [record for split in splits.values() for record in split.records]
    if map_name:
        change_types.check_coverage(records, type_map, map_name)
    if table := builder.cross_check(records):
        logger.info(table)
    if labeller and not builder.settings.discovers_types:
        change_types.check_unmatched(records, builder.max_unmatched_share)
    ablation = Ablation.from_settings(builder.settings, builder.taxonomy)
    return ablation.apply(Dataset(builder.taxonomy, builder.labeller, splits), seed)


def with_swapped_pairs(dataset: Dataset, builder: PairBuilder) -> Dataset:
    """Adds the split `SWAPPED`, if `data.swap_distractors` is on and the dataset has distractors.

    As a split, it is scaled and aligned like the others. Its images are the training split's.
    """
    train = dataset.splits["train"]
    if not builder.settings.swap_distractors:
        return dataset
    if not (swapped := builder.swap_distractors(train.records)):
        logger.warning("data.swap_distractors has no effect: no training pair has a distractor.")
        return dataset
    splits = {**dataset.splits, SWAPPED: Split(swapped, train.images)}
    return dataclasses.replace(dataset, splits=splits)


def _labeller_for(builder: PairBuilder) -> Labeller:
    """Restricts the rules to the types in the taxonomy, since a user's dataset may have fewer."""
    labeller = get_labeller(builder.labeller, builder.settings.reader_version)
    known = frozenset(builder.taxonomy.names)
    return lambda caption: tuple(name for name in labeller(caption) if name in known)
