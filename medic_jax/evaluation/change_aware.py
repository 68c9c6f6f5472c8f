"""Change-aware metrics: scores per type (table S.2) and accuracy (table S.16)."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from medic_jax.evaluation.metrics import METRICS, Measurement, measure
from medic_jax.evaluation.sentences import few_and_alike, sentence_scores
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.evaluation.tally import Tally
from medic_jax.text.taxonomy import NO_CHANGE, Types


@dataclasses.dataclass(frozen=True)
class Accuracies:
    """Accuracies in percent of all pairs, unchanged ones included; None if there are no pairs."""

    change: float | None  # Pairs correctly called changed or unchanged.
    type: float | None  # Pairs given exactly their true types.


def score_with_types(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    types: Mapping[str, Types],
    order: Sequence[str] = (),
    metrics: Collection[str] = METRICS,
    spice_setup: SpiceSetup | None = None,
    right: Mapping[str, bool] | None = None,
) -> dict[str, Any]:
    """Computes a result's caption metrics and `sentence_scores`. METEOR needs Java.

    `per_type` has the count and the scores of each type that has pairs. Each type is scored as a
    corpus of its own, as in the paper. CIDEr then weighs words by their rarity within the type,
    so these scores do not average to the overall one. A pair counts under each of its types.

    Args:
        right: Whether each caption is true of its scene, if that is known.
    """
    [whole] = measure([predictions], references, metrics, spice_setup)
    parts = {name: whole.subset(x) for name, x in group_by_type(references, types, order).items()}
    alike = few_and_alike(whole.corpus)

    def sentences(part: Measurement) -> dict[str, Any]:
        return sentence_scores(
            part.corpus, [right[key] for key in part.ids] if right else [], alike
        )

    return {
        "count": len(references),
        **vars(whole.scores()),
        "per_type": {name: {"count": len(x.ids), **x.scores().scores} for name, x in parts.items()},
        **sentences(whole),
        "few_and_alike": alike,
        "sentences_per_type": {name: sentences(part) for name, part in parts.items()},
    }


def group_by_type(
    ids: Iterable[str], types: Mapping[str, Types], order: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Groups ids by type, with the types in `order` first and the rest by name. Omits untyped."""
    members: dict[str, list[str]] = {}
    for key in ids:
        for name in types.get(key, ()):
            members.setdefault(name, []).append(key)
    return {name: members[name] for name in [*order, *sorted(members)] if name in members}


def same_types(guess: Types, truth: Types) -> bool:
    return set(guess) == set(truth)


def accuracy_tallies(
    predicted: Mapping[str, Types], truth: Mapping[str, Types]
) -> tuple[Tally, Tally]:
    """Tallies change accuracy and type accuracy, pair by pair in the order of `truth`."""
    answers = [(predicted[key], types) for key, types in truth.items()]
    right_change = [
        bool(guess) and (NO_CHANGE in guess) == (NO_CHANGE in types) for guess, types in answers
    ]
    return Tally.mean_of(right_change), Tally.mean_of([same_types(*pair) for pair in answers])


def accuracies(predicted: Mapping[str, Types], truth: Mapping[str, Types]) -> Accuracies:
    """Scores `predicted` on the ids in `truth`. An empty prediction is wrong on both measures."""
    if not truth:
        return Accuracies(change=None, type=None)
    change, kind = accuracy_tallies(predicted, truth)
    return Accuracies(change=change.score(), type=kind.score())
