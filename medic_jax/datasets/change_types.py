"""Assigns each caption's types: from the user's file, else the dataset, else the rules."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from medic_jax.datasets.records import Record
from medic_jax.errors import UserError
from medic_jax.io.ids import id_key
from medic_jax.labeling.rules import Labeller

logger = logging.getLogger(__name__)

MAX_LISTED = 20


def assign_types(
    record: Record, type_map: Mapping[str, tuple[str, ...]], labeller: Labeller | None
) -> Record:
    if stated := type_map.get(id_key(record.id)):
        return dataclasses.replace(record, caption_types=(stated,) * len(record.captions))
    if labeller is None or any(record.caption_types):
        return record
    return dataclasses.replace(record, caption_types=tuple(map(labeller, record.captions)))


def check_coverage(
    records: Sequence[Record], type_map: Mapping[str, tuple[str, ...]], map_name: str
) -> None:
    """Warns if the user's type file omits some pairs, and fails if it omits them all."""
    covered = sum(id_key(record.id) in type_map for record in records)
    if not covered:
        raise UserError(
            f"{map_name} names none of the dataset's pairs, whose ids look like {records[0].id!r}."
        )
    if covered < len(records):
        message = "%s gives the types of %d of %d pairs; the others keep their own."
        logger.warning(message, map_name, covered, len(records))


def check_unmatched(records: Sequence[Record], max_share: float) -> None:
    """Lists the captions that match no rule, and fails if there are too many."""
    unmatched = [
        f"  {record.id}: {caption!r}"
        for record in records
        for caption, types in zip(record.captions, record.caption_types, strict=True)
        if not types
    ]
    if not unmatched:
        return
    total = sum(len(record.captions) for record in records)
    share = len(unmatched) / total
    listing = "\n".join(unmatched[:MAX_LISTED])
    if len(unmatched) > MAX_LISTED:
        listing += f"\n  and {len(unmatched) - MAX_LISTED:,} more"
    report = f"{len(unmatched):,} of {total:,} captions ({share:.1%}) match no rule:\n{listing}"
    if share > max_share:
        raise UserError(
            f"{report}\nThat is over {max_share:.0%}, so the inferred change types "
            "cannot be trusted. Give the types with --config.data.types=FILE."
        )
    logger.warning("%s\nA pair with no type is trained on without a type label.", report)
