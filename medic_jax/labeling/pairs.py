"""Combines caption types into pair types, and scores those against known types."""

import collections
import dataclasses
import functools
import itertools
import json
from collections.abc import Mapping, Sequence

from medic_jax.io.ids import id_key
from medic_jax.labeling.rules import Labeller, pair_type
from medic_jax.labeling.sentences import merge_types
from medic_jax.text.taxonomy import Taxonomy

PairTypes = Mapping[str, tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """The percentage of `count` pairs that are labelled correctly; None if there are none."""

    count: int
    accuracy: float | None


def label_pairs(
    captions: Mapping[str, Sequence[str]], labeller: Labeller, multi: bool = False
) -> PairTypes:
    """Gives each pair its most frequent type, or with `multi` all its types; possibly none."""
    labels, labeller = {}, functools.cache(labeller)
    for pair, texts in captions.items():
        types = [labeller(text) for text in texts]
        labels[pair] = merge_types(itertools.chain(*types) if multi else [pair_type(types)])
    return labels


def format_type_map(labels: PairTypes) -> str:
    """Formats `labels` as the JSON that `read_type_map` reads, with a line for each pair."""
    lines = (f"{json.dumps(pair)}:{json.dumps(types)}" for pair, types in labels.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def measure_accuracy(
    labels: PairTypes, truth: PairTypes, taxonomy: Taxonomy, multi: bool = False
) -> tuple[Accuracy, dict[str, Accuracy]]:
    """Returns the accuracy over all the pairs in `truth`, and for each true type.

    A single label is right if it is among the true types. With `multi`, the sets must be equal.
    `truth` is keyed by `id_key`.
    """
    verdicts = []
    for pair, given in labels.items():
        if true := set(truth.get(id_key(pair), ())):
            verdicts.append((true, true == set(given) if multi else not true.isdisjoint(given)))
    per_type = {
        name: _accuracy([right for true, right in verdicts if name in true])
        for name in taxonomy.names
    }
    return _accuracy([right for _, right in verdicts]), per_type


def purity(labels: PairTypes, truth: PairTypes) -> Accuracy:
    """Measures cluster purity: the share of pairs that have their group's most common true type.

    Only pairs in `truth`, which is keyed by `id_key`, count. One in no group counts as wrong.
    """
    known = [
        (given, true[0]) for pair, given in labels.items() if (true := truth.get(id_key(pair)))
    ]
    common: dict[tuple[str, ...], str] = {}
    for (group, name), _ in collections.Counter(known).most_common():
        common.setdefault(group, name)
    return _accuracy([bool(given) and common[given] == true for given, true in known])


def _accuracy(verdicts: Sequence[bool]) -> Accuracy:
    return Accuracy(len(verdicts), 100 * sum(verdicts) / len(verdicts) if verdicts else None)
