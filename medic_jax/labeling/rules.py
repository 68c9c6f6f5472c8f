"""The rule-based labellers by name, and the vote that gives a pair its one type."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence

from medic_jax.errors import unknown_choice
from medic_jax.labeling import clevr

Labeller = Callable[[str], tuple[str, ...]]
"""Gives the types of change that one caption describes: none if it matches no rule."""

_LABELLERS: dict[str, Labeller] = {"clevr": clevr.label}


def get_labeller(name: str) -> Labeller:
    """The rules for the taxonomy called `name`."""
    if name not in _LABELLERS:
        raise unknown_choice("labeller", name, _LABELLERS)
    return _LABELLERS[name]


def pair_type(caption_types: Iterable[Sequence[str]]) -> str | None:
    """The most frequent type among a pair's captions, the first on a tie; None if there is none."""
    votes = collections.Counter(itertools.chain.from_iterable(caption_types))
    return max(votes, key=votes.__getitem__, default=None)
