"""The rule-based labellers by name, and the vote that gives a pair its one type."""

import collections
import importlib
import itertools
from collections.abc import Callable, Iterable, Sequence

from medic_jax.errors import unknown_choice
from medic_jax.labeling.no_change import simplify_denials
from medic_jax.text.taxonomy import CLEVR, IMAGE_EDITING_REQUEST, LEVIR_CC, SPOT_THE_DIFF, Taxonomy

Labeller = Callable[[str], tuple[str, ...]]
"""Returns the change types that one caption states, in order of first mention; possibly none."""

_RULES = {  # Each has a module of its name, whose patterns are compiled only when it is used.
    "clevr": CLEVR,
    "spot_the_diff": SPOT_THE_DIFF,
    "image_editing_request": IMAGE_EDITING_REQUEST,
    "levir_cc": LEVIR_CC,
    "dubai_cc": LEVIR_CC,
}
NAMES = tuple(_RULES)


def get_labeller(name: str, version: int = 4) -> Labeller:
    """Before `data.reader_version` 4, the rules knew fewer words for the whole scene."""
    if name not in _RULES:
        raise unknown_choice("labeller", name, NAMES)
    label = importlib.import_module(f"medic_jax.labeling.{name}").label
    return label if version < 4 else lambda caption: label(simplify_denials(caption))


def get_taxonomy(name: str) -> Taxonomy:
    """Returns the taxonomy of the labeller called `name`."""
    if name not in _RULES:
        raise unknown_choice("taxonomy", name, NAMES)
    return _RULES[name]


def pair_type(caption_types: Iterable[Sequence[str]]) -> str | None:
    """Returns the most frequent type among a pair's captions, the first on a tie, or None."""
    votes = collections.Counter(itertools.chain.from_iterable(caption_types))
    return max(votes, key=votes.__getitem__, default=None)
