"""Splits a user's pairs so that no image is both trained on and scored."""

import collections
import hashlib
import random
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from medic_jax.errors import UserError

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_SHARE = 0.34


def image_identities(paths: Iterable[Path]) -> dict[Path, Hashable]:
    """Returns keys that are equal for copies of an image. Only files of equal size are hashed."""
    by_size = collections.defaultdict(list)
    for path in set(paths):
        by_size[path.stat().st_size].append(path)
    return {
        path: size if len(alike) == 1 else _digest(path)
        for size, alike in by_size.items()
        for path in alike
    }


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def connect(ties: Mapping[str, Sequence[Hashable]]) -> list[list[str]]:
    """Returns the connected components of ids, where ids that share a key in `ties` are linked."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    linked, first_with = DisjointSet(sorted(ties)), dict[Hashable, str]()
    for pair, keys in ties.items():
        for key in keys:
            linked.merge(first_with.setdefault(key, pair), pair)
    return sorted(map(sorted, linked.subsets()))


def hold_out(groups: Sequence[Sequence[str]], splits: Sequence[str], seed: int) -> dict[str, str]:
    """Assigns about a tenth of the ids to each of `splits`, in whole groups; the rest train."""
    total, remaining = sum(map(len, groups)), list(groups)
    random.Random(seed).shuffle(remaining)
    target, chosen = max(1, round(HELD_OUT_SHARE * total)), {}
    for split in splits:
        size, passed_over = 0, []
        for group in remaining:
            if size < target and size + len(group) <= MAX_HELD_OUT_SHARE * total:
                chosen.update(dict.fromkeys(group, split))
                size += len(group)
            else:
                passed_over.append(group)
        if not size:
            raise UserError(_cannot_split_message(groups, split))
        remaining = passed_over
    return {pair: chosen.get(pair, "train") for group in groups for pair in group}


def _cannot_split_message(groups: Sequence[Sequence[str]], split: str) -> str:
    total, largest = sum(map(len, groups)), max(groups, key=len)
    if len(largest) == 1:
        return f"{total} training pairs are too few to spare one for {split}. Add more pairs."
    return (
        f"No {split} split can be made: {len(largest):,} of {total:,} pairs, {largest[0]!r} among "
        "them, are linked by shared images or by one group, and so must stay on one side. Add a "
        "`group` column that says which pairs belong together (each site or day, say), with at "
        "least three groups of similar size, or give the `split` column yourself."
    )
