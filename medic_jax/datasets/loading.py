"""From the data settings to a prepared, labelled dataset."""

import dataclasses
import logging
from pathlib import Path

from medic_jax.config.settings import DataSettings
from medic_jax.datasets import change_types
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.records import Dataset
from medic_jax.datasets.registry import BUILDERS
from medic_jax.errors import unknown_choice
from medic_jax.labeling.rules import Labeller, get_labeller
from medic_jax.labeling.type_map import read_type_map
from medic_jax.taxonomy import Taxonomy

logger = logging.getLogger(__name__)


def get_builder(settings: DataSettings) -> PairBuilder:
    """Finds and checks the source. This is quick: `load_dataset` does the long work."""
    if settings.name not in BUILDERS:
        raise unknown_choice("data.name", settings.name, BUILDERS)
    return BUILDERS[settings.name](settings)


def load_dataset(builder: PairBuilder) -> Dataset:
    """Prepares the dataset if need be, and labels it. Labels are never cached."""
    map_name = builder.settings.types
    labeller = _within(builder.taxonomy, builder.labeller) if builder.labeller else None
    type_map = read_type_map(Path(map_name), builder.taxonomy) if map_name else {}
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
    if labeller:
        change_types.check_unmatched(records, builder.max_unmatched_share)
    return Dataset(builder.taxonomy, builder.labeller, splits)


def _within(taxonomy: Taxonomy, rules: str) -> Labeller:
    """A user's pairs may have fewer types than the rules that read their captions know."""
    labeller, known = get_labeller(rules), frozenset(taxonomy.names)
    return lambda caption: tuple(name for name in labeller(caption) if name in known)
