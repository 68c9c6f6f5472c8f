"""Measures that know the type of change: scores per type (table S.2) and accuracy (table S.16)."""

import dataclasses
from collections.abc import Mapping, Sequence

from medic_jax.errors import abridge
from medic_jax.evaluation.metrics import check_same_ids, score_captions
from medic_jax.taxonomy import NO_CHANGE


@dataclasses.dataclass(frozen=True)
class Accuracies:
    """Percentages of all pairs, unchanged ones included; None if there are no pairs.

    Attributes:
        change: Those rightly called changed or unchanged.
        type: Those given the right type.
    """

    change: float | None
    type: float | None


def score_per_type(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    types: Mapping[str, str],
    order: Sequence[str] = (),
) -> dict[str, dict[str, float | None]]:
    """The `count` and the scores of each type that has pairs: those in `order`, then by name.

    Each type is scored as a corpus of its own, as in the paper. CIDEr then weighs words by their
    rarity within the type, so these scores do not average to the overall one. Pairs that `types`
    does not list are left out.
    """
    check_same_ids(predictions, references)
    members: dict[str, list[str]] = {}
    for key in references:
        if key in types:
            members.setdefault(types[key], []).append(key)
    per_type: dict[str, dict[str, float | None]] = {}
    for name in dict.fromkeys([*order, *sorted(members)]):
        if keys := members.get(name):
            result = score_captions(
                {key: predictions[key] for key in keys}, {key: references[key] for key in keys}
            )
            per_type[name] = {"count": len(keys), **result.scores}
    return per_type


def accuracies(predicted: Mapping[str, str | None], truth: Mapping[str, str]) -> Accuracies:
    """How often `predicted` is right about the ids in `truth`. A None is wrong on both counts."""
    if missing := [key for key in truth if key not in predicted]:
        raise ValueError(f"No type was predicted for {abridge(missing)}.")
    if not truth:
        return Accuracies(change=None, type=None)
    answers = [(predicted[key], name) for key, name in truth.items() if predicted[key] is not None]
    right_change = sum((guess == NO_CHANGE) == (name == NO_CHANGE) for guess, name in answers)
    right_type = sum(guess == name for guess, name in answers)
    return Accuracies(change=100 * right_change / len(truth), type=100 * right_type / len(truth))
