"""The rule-based labellers by name, and the vote that gives a pair its one type."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence

from medic_jax.errors import unknown_choice
from medic_jax.labeling import clevr, image_editing_request, levir_cc, spot_the_diff
from medic_jax.text.taxonomy import CLEVR, IMAGE_EDITING_REQUEST, LEVIR_CC, SPOT_THE_DIFF, Taxonomy

Labeller = Callable[[str], tuple[str, ...]]
"""Gives the types of change that one caption states, the first stated first; possibly none."""

_RULES: dict[str, tuple[Taxonomy, Labeller]] = {
    "clevr": (CLEVR, clevr.label),
    "spot_the_diff": (SPOT_THE_DIFF, spot_the_diff.label),
    "image_editing_request": (IMAGE_EDITING_REQUEST, image_editing_request.label),
    "levir_cc": (LEVIR_CC, levir_cc.label),
}
NAMES = tuple(_RULES)


def get_labeller(name: str) -> Labeller:
    """The rules for the taxonomy called `name`."""
    if name not in _RULES:
        raise unknown_choice("labeller", name, NAMES)
    return _RULES[name][1]


def get_taxonomy(name: str) -> Taxonomy:
    """The taxonomy whose types the labeller called `name` gives."""
    if name not in _RULES:
        raise unknown_choice("taxonomy", name, NAMES)
    return _RULES[name][0]


def pair_type(caption_types: Iterable[Sequence[str]]) -> str | None:
    """The most frequent type among a pair's captions, the first on a tie; None if there is none."""
    votes = collections.Counter(itertools.chain.from_iterable(caption_types))
    return max(votes, key=votes.__getitem__, default=None)
