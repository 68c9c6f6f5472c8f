"""Splits a user's pairs so that no image is both trained on and scored."""

import collections
import contextlib
import random
from collections.abc import Hashable, Mapping, Sequence

from medic_jax.errors import UserError

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_SHARE = 0.34


def connect(ties: Mapping[str, Sequence[Hashable]]) -> list[list[str]]:
    """Returns the connected components of ids, where ids that share a key in `ties` are linked."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    linked, first_with = DisjointSet(sorted(ties)), dict[Hashable, str]()
    for pair, keys in ties.items():
        for key in keys:
            linked.merge(first_with.setdefault(key, pair), pair)
    return sorted(map(sorted, linked.subsets()))


def split_apart(
    pictures: Mapping[str, Sequence[str]],
    groups: Mapping[str, str],
    splits: Sequence[str],
    seed: int,
) -> dict[str, str]:
    """Holds out ids, and keeps together those that share a picture or a group, which may be "".

    If no split allows that, groups may share the pictures that very many pairs have, or else any.
    """
    uses = collections.Counter(x for shown in pictures.values() for x in set(shown))

    def attempt(most_uses: float) -> dict[str, str]:
        ties = {
            id: [x for x in shown if uses[x] <= most_uses or not groups[id]]
            for id, shown in pictures.items()
        }
        for id in filter(groups.get, ties):
            ties[id].append(f"group {groups[id]}")
        return hold_out(connect(ties), splits, seed)

    for share in (1, HELD_OUT_SHARE):
        with contextlib.suppress(UserError):
            return attempt(share * len(pictures))
    return attempt(0)


def hold_out(groups: Sequence[Sequence[str]], splits: Sequence[str], seed: int) -> dict[str, str]:
    """Assigns about a tenth of the ids to each of `splits`, in whole groups; the rest train."""
    total, remaining = sum(map(len, groups)), list(groups)
    random.Random(seed).shuffle(remaining)
    target, chosen = max(1, round(HELD_OUT_SHARE * total)), {}
    for split in splits:
        size, passed_over = 0, []
        small = [group for group in remaining if len(group) <= MAX_HELD_OUT_SHARE * total]
        spare = len(small) - len(splits[splits.index(split) + 1 :])  # Each later split needs one.
        for group in remaining:
            if spare > 0 and size < target and size + len(group) <= MAX_HELD_OUT_SHARE * total:
                spare -= 1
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
