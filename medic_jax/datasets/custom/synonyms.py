"""Matches a user's names for change types to the names that a trained model knows."""

import collections
import dataclasses
import re
from collections.abc import Iterable

from medic_jax.config.settings import CustomSettings, DataSettings
from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.custom.type_names import unify_spellings
from medic_jax.text.taxonomy import NO_CHANGE, meaning_of


def stated_types(settings: DataSettings) -> set[str]:
    """Returns the types that a manifest or its type file states, before any renaming."""
    as_given = dataclasses.replace(settings, custom=CustomSettings(seed=settings.custom.seed))
    pairs = read_collection(as_given, holds_out=False).pairs.values()
    return {name for pair in pairs for name in pair.types if name}


def match_names(stated: Iterable[str], known: Iterable[str]) -> str:
    """Returns the `data.custom.rename` that maps `stated` types to their `known` synonyms.

    A type keeps its name if the data or the model has two words for it, such as `remove` and
    `delete`, because their author may mean two different things.
    """
    theirs, entries = _by_meaning(known), []
    for meaning, words in _by_meaning(stated).items():
        if len(set(words.values())) == 1 and len(theirs.get(meaning, ())) == 1:
            (target,) = theirs[meaning]
            # The setting cannot hold every name, and an imported model's types may have any.
            if unify_spellings([target]).get(target) == target and not re.search("[:,]", meaning):
                entries += [f"{name}:{target}" for name in words if name not in (target, NO_CHANGE)]
    return ",".join(entries)


def _by_meaning(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """Groups names by the type that they mean, and gives each the word that it is a form of."""
    groups = collections.defaultdict[str, dict[str, str]](dict)
    for name in sorted(names):
        meaning, word = meaning_of(name)
        groups[meaning][name] = word
    return groups
