"""The paper's label ablations: leave a type out (S.14), reassign one (S.15), add noise (S.12).

They are applied to a prepared dataset in that order, and never change a pair's true types.
"""

import dataclasses
import logging
import random
from collections.abc import Sequence

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.records import Dataset, Record
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy, Types

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Ablation:
    """The ablation settings, validated against a dataset's types."""

    taxonomy: Taxonomy  # The types that the model still has.
    left_out: str  # A type's name, or "".
    reassigned: str  # A type's name, or "".
    targets: Types  # Each pair of type `reassigned` gets a random one of these.
    noise: float

    @classmethod
    def from_settings(cls, settings: DataSettings, full: Taxonomy) -> "Ablation":
        for key in ("multi_change", "label_noise", "leave_out", "reassign"):
            if settings.discovers_types and getattr(settings, key):
                raise UserError(f"data.{key} needs known types. Unset it, or data.types=discover.")
        taxonomy = dataclasses.replace(full, multi_change=settings.multi_change)
        source, colon, target = settings.reassign.partition(":")
        left_out = _type_name("leave_out", settings.leave_out, full) if settings.leave_out else ""
        reassigned = _type_name("reassign", source, full) if settings.reassign else ""
        if left_out and left_out == reassigned:
            raise UserError(f"data.leave_out and data.reassign both name {left_out}. Unset one.")
        for key, name in (("leave_out", left_out), ("reassign", reassigned)):
            if taxonomy.changes == (name,):
                raise UserError(
                    f"data.{key} would take away {name}, the only type of change that the model "
                    "has. Unset it, or use a dataset with more types."
                )
            taxonomy = taxonomy.without(name)
        targets = (_type_name("reassign", target, full),) if colon else taxonomy.changes
        if targets[0] not in taxonomy.names:
            raise UserError(
                f"data.reassign cannot send pairs to {targets[0]}, which the model will not have. "
                f"Choose from: {', '.join(taxonomy.names)}."
            )
        if settings.label_noise and len(taxonomy.names) == 1:
            raise UserError(
                f"data.label_noise needs a wrong type to give, but {taxonomy.names[0]} is the "
                "only one. Set it to 0, or use a dataset with more types."
            )
        return cls(taxonomy, left_out, reassigned, targets, settings.label_noise)

    def apply(self, dataset: Dataset, seed: int) -> Dataset:
        """Returns the dataset that a run with this `seed` trains on. The test split is kept."""
        train, validation = (
            [record for record in dataset.splits[name].records if not self._is_left_out(record)]
            for name in ("train", "validation")
        )
        if self.left_out:
            if not train:
                raise UserError(
                    f"Every training pair is of type {self.left_out}, so data.leave_out leaves "
                    "nothing to train on. Name another type."
                )
            gone = len(dataset.splits["train"].records) - len(train)
            logger.info("Left out %d training pairs of type %s.", gone, self.left_out)
        if self.reassigned:
            rng = random.Random(f"{seed}/reassign")
            train = [self._reassign(rng, record) for record in train]
        if self.noise:
            train = self._add_noise(random.Random(f"{seed}/noise"), train)
        splits = dict(dataset.splits)
        for name, records in (("train", train), ("validation", validation)):
            splits[name] = dataclasses.replace(splits[name], records=tuple(records))
        return dataclasses.replace(dataset, taxonomy=self.taxonomy, splits=splits)

    def _is_left_out(self, record: Record) -> bool:
        """Drops a pair if any caption has the type, or the decoder would still learn it."""
        return any(self.left_out in types for types in record.caption_types)

    def _reassign(self, rng: random.Random, record: Record) -> Record:
        labels = record.labels(self.taxonomy)
        if self.reassigned not in labels:
            return record
        target = rng.choice(self.targets)
        kept = [name for name in labels if name not in (self.reassigned, target)]
        relabelled = kept if kept and target == NO_CHANGE else [*kept, target]
        return dataclasses.replace(record, relabelled=tuple(relabelled))

    def _add_noise(self, rng: random.Random, records: Sequence[Record]) -> list[Record]:
        """Adds label noise. For one seed, a higher rate corrupts a superset, in the same way."""
        labelled = [row for row, record in enumerate(records) if record.labels(self.taxonomy)]
        if not labelled:
            raise UserError(
                "data.label_noise has nothing to corrupt, as no training pair has a type. "
                "Give the types with --config.data.types=FILE."
            )
        rng.shuffle(labelled)
        noisy, count = list(records), round(self.noise * len(labelled))
        for row in labelled[:count]:
            wrong = _wrong_labels(rng, records[row].labels(self.taxonomy), self.taxonomy)
            noisy[row] = dataclasses.replace(records[row], relabelled=wrong)
        logger.info("Gave a wrong type to %d of %d labelled training pairs.", count, len(labelled))
        return noisy


def _wrong_labels(rng: random.Random, labels: Types, taxonomy: Taxonomy) -> Types:
    """Replaces one of `labels` with a type not among them, or drops it if there is no such type."""
    kept = list(labels)
    kept.remove(rng.choice(labels))
    if not (absent := [name for name in taxonomy.names if name not in labels]):
        return tuple(kept)
    wrong = rng.choice(absent)
    return (wrong,) if wrong == NO_CHANGE else (*kept, wrong)


def _type_name(key: str, spelling: str, taxonomy: Taxonomy) -> str:
    try:
        return taxonomy.canonical(spelling)
    except UserError as error:
        raise UserError(f"data.{key}: {error}") from error
