"""`data.types=discover`: infers a run's taxonomy from its training captions and features alone."""

import dataclasses
import logging
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from medic_jax.datasets.records import Dataset, Record
from medic_jax.errors import UserError
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.io import files
from medic_jax.labeling.discovery import Group, find_groups, format_groups, name_groups
from medic_jax.runtime import hosts
from medic_jax.storage.run_folder import RunFolder
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_SAMPLE, _CHUNK, _FOLDS = 1000, 50, 5
_ASYMMETRIC_ACCURACY = 0.7

ReadFeatures = Callable[[Sequence[str]], np.ndarray]


def discover_types(
    run: RunFolder, dataset: Dataset, features: FeatureStore, batch_size: int
) -> Dataset:
    """Relabels `dataset` with discovered types. A resumed run keeps those that it found."""
    if run.saved_steps() and run.discovered_types.is_file():
        return _relabel(dataset, _read_groups(run.discovered_types))
    train = dataset.splits["train"]
    groups = find_groups({record.id: record.captions for record in train.records})
    features.add(train.images, batch_size, "train")
    groups = judge(groups, train.records, features.read)
    logger.info("Discovered %d types:\n%s", len(groups), format_groups(groups))
    if hosts.is_first() and not run.saved_steps():
        stored = {"format_version": FORMAT_VERSION, "groups": list(map(vars, groups))}
        files.write_json(run.discovered_types, stored)
    return _relabel(dataset, groups)


def judge(groups: Sequence[Group], records: Sequence[Record], read: ReadFeatures) -> list[Group]:
    """Decides from the features which caption group is unchanged, and which are symmetric."""
    by_id = {record.id: record for record in records}
    shifts = [_shifts([by_id[id] for id in group.pairs], read) for group in groups]
    # The captions only suggest which group is unchanged. Its images must also differ least.
    least_changed = int(np.argmin([np.linalg.norm(shift, axis=1).mean() for shift in shifts]))
    agree = groups[least_changed].name == NO_CHANGE
    if not agree and any(group.name == NO_CHANGE for group in groups):
        logger.warning(
            "One group's captions say that nothing changed, but another's images differ less. "
            "Both count as changes, so the model gets no change router."
        )
    groups = name_groups(groups, least_changed if agree else None)
    return [
        dataclasses.replace(group, symmetric=group.name == NO_CHANGE or not _is_asymmetric(shift))
        for group, shift in zip(groups, shifts, strict=True)
    ]


def _relabel(dataset: Dataset, groups: Sequence[Group]) -> Dataset:
    """Relabels the training split alone. The others keep their true types, for scoring."""
    names = {id: (group.name,) for group in groups for id in group.pairs}
    train = dataset.splits["train"]
    records = tuple(
        dataclasses.replace(r, caption_types=(names.get(r.id, ()),) * len(r.captions))
        for r in train.records
    )
    taxonomy = Taxonomy(
        changes=tuple(group.name for group in groups if group.name != NO_CHANGE),
        asymmetric=tuple(group.name for group in groups if not group.symmetric),
        has_no_change=any(group.name == NO_CHANGE for group in groups),
    )
    splits = {**dataset.splits, "train": dataclasses.replace(train, records=records)}
    return dataclasses.replace(dataset, taxonomy=taxonomy, splits=splits)


def _read_groups(path: Path) -> list[Group]:
    stored = files.read_json(path)
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} has a newer format. Upgrade medic-jax.")
        return [Group(**group) for group in stored["groups"]]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Delete it to discover anew.") from error


def _shifts(records: Sequence[Record], read: ReadFeatures) -> np.ndarray:
    """Returns the change in the mean feature [pairs, C] for a sample of the pairs."""
    sample = random.Random(0).sample(records, min(len(records), _SAMPLE))
    digests = [digest for record in sample for digest in (record.before, record.after)]
    chunks = (digests[at : at + _CHUNK] for at in range(0, len(digests), _CHUNK))
    means = np.concatenate([read(chunk).mean((1, 2), dtype=np.float32) for chunk in chunks])
    return means[1::2] - means[::2]


def _is_asymmetric(shifts: np.ndarray) -> bool:
    """Whether a linear probe can tell held-out pairs from their reverses, beyond chance."""
    if len(shifts) < 2 * _FOLDS:
        return False
    scaled = shifts / np.maximum(np.sqrt((shifts**2).mean(0, keepdims=True)), 1e-9)
    probe = Ridge(alpha=shifts.shape[1], fit_intercept=False)
    accuracy = np.mean(cross_val_predict(probe, scaled, np.ones(len(shifts)), cv=_FOLDS) > 0)
    # The second threshold is three standard errors above chance.
    return bool(accuracy > max(_ASYMMETRIC_ACCURACY, 0.5 + 1.5 / np.sqrt(len(shifts))))
