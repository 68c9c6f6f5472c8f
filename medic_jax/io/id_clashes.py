"""Tells apart pairs that have one id, as when each split's file numbers its pairs from 0."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from medic_jax.errors import UserError
from medic_jax.io.ids import is_image_name, path_key
from medic_jax.io.record_shapes import SPLIT_NAMES
from medic_jax.io.records import Record

logger = logging.getLogger(__name__)


class Claim(NamedTuple):
    """What one record says about the pair that has `id`. What it does not say is empty."""

    id: str
    place: str
    files: tuple[str, ...]  # The two images, or the name that they share.
    split: str

    @classmethod
    def of(cls, key: str, record: Record) -> "Claim":
        images, file = (record.hint("before"), record.hint("after")), record.hint("file")
        # A column called `name` may also hold a person's.
        is_file = is_image_name(file) or (file and "file" in record.columns["file"][0].lower())
        files = images if all(images) else (file,) if is_file else ()
        return cls(key, record.place, files, record.hint("split"))


def distinct_ids(claims: Sequence[Claim]) -> list[str]:
    """Returns the ids, or else the file names if one id names different pairs."""
    if not (clash := _find_clash(claims)):
        return [claim.id for claim in claims]
    renamed = [claim._replace(id=" -> ".join(claim.files)) for claim in claims]
    if not all(claim.id for claim in renamed) or _find_clash(renamed):
        raise UserError(f"{clash} Give each pair its own id, or give one split at a time.")
    logger.warning("%s All pairs are therefore known by their file names.", clash)
    return [claim.id for claim in renamed]


def _find_clash(claims: Sequence[Claim]) -> str:
    seen: dict[str, dict[object, Claim]] = {}
    for claim in claims:
        earlier = seen.setdefault(claim.id, {})
        if other := next((x for x in earlier.values() if _differ(x, claim)), None):
            first, second = (
                f"{' '.join([x.split, *x.files]).strip()} in {x.place}" for x in (other, claim)
            )
            return f"The id {claim.id!r} names different pairs: {first}, and {second}."
        earlier.setdefault((claim.files, claim.split), claim)
    return ""


def _differ(first: Claim, second: Claim) -> bool:
    """Two paths name one file if either ends with the other."""
    if len({SPLIT_NAMES.get(x.split.lower()) for x in (first, second)} - {None}) > 1:
        return True
    if len(first.files) != len(second.files) or first.files == second.files:
        return False
    return any(
        a != b
        for names in zip(first.files, second.files, strict=True)
        for a, b in zip(*(path_key(name.casefold())[::-1] for name in names), strict=False)
    )
