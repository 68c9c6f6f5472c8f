"""The accuracy and calibration of MEDIC's two routers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.change_aware import same_types
from medic_jax.evaluation.confidence import reliability
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy, Types


def routed_types(prediction: Prediction, taxonomy: Taxonomy) -> Types:
    """Returns the types that the routers chose; empty for a model without routers."""
    if prediction.type_probabilities is None or prediction.change_type is None:
        return ()
    if not taxonomy.multi_change:
        return (prediction.change_type,)
    return _second_stage(prediction, taxonomy)[0] if prediction.changed else (NO_CHANGE,)


def shares_types(taxonomy: Taxonomy, truth: Sequence[Types]) -> bool:
    """Checks that true types can score the router: false for discovered or numbered experts."""
    true = {name for types in truth for name in types} - {NO_CHANGE}
    return len(true) < 2 or not true.isdisjoint(taxonomy.changes)


def routing_measures(
    predictions: Sequence[Prediction], truth: Sequence[Types], taxonomy: Taxonomy
) -> dict[str, Any] | None:
    """Scores the routers on the pairs whose type is known. Returns None without routers.

    Returns:
        `count`: The number of pairs scored.
        `change`: Stage 1, over all of them.
        `type`: Stage 2, over the truly changed ones, whatever stage 1 said.
        `confusion`: `counts[true][routed]` after both stages, in the order of `types`. With
            several changes a pair has no one cell, so this is None, and `per_type` has for each
            type its `count` of pairs, those `routed` to it, and its `precision` and `recall`.

        A stage has `count`, `accuracy`, `ece` (the expected calibration error) and the `bins`
        behind it, all in percent. It is None if the taxonomy needs no such router, or if there
        is no pair or name to judge it by. A pair of a type that the taxonomy lacks is misrouted.
    """
    if not predictions or predictions[0].type_probabilities is None:
        return None
    judged = [(p, types) for p, types in zip(predictions, truth, strict=True) if types]
    first_stage, second_stage = [], []
    for prediction, types in judged:
        changed = NO_CHANGE not in types
        if taxonomy.has_no_change:
            change = prediction.change_probability or 0.0
            first_stage.append((max(change, 1 - change), prediction.changed == changed))
        if changed and len(taxonomy.changes) > 1:
            chosen, confidence = _second_stage(prediction, taxonomy)
            second_stage.append((confidence, same_types(chosen, types)))
    measures = {
        "count": len(judged),
        "change": reliability(first_stage) if first_stage else None,
        "type": reliability(second_stage)
        if second_stage and shares_types(taxonomy, truth)
        else None,
    }

    names = taxonomy.names_with(truth)
    true = _multi_hot([types for _, types in judged], names)
    routed = _multi_hot([routed_types(prediction, taxonomy) for prediction, _ in judged], names)
    if taxonomy.multi_change:
        per_type = {
            name: _precision_recall(true[:, i], routed[:, i]) for i, name in enumerate(names)
        }
        return {**measures, "confusion": None, "per_type": per_type}
    return {**measures, "confusion": {"types": list(names), "counts": (true.T @ routed).tolist()}}


def _second_stage(prediction: Prediction, taxonomy: Taxonomy) -> tuple[Types, float]:
    """Returns the type router's choice, given that there is a change, and its probability."""
    joint = {name: (prediction.type_probabilities or {})[name] for name in taxonomy.changes}
    likeliest = max(joint, key=joint.__getitem__)
    # A change probability that underflows to zero leaves no trace of the second stage.
    if not taxonomy.multi_change:
        total = sum(joint.values())
        return (likeliest,), joint[likeliest] / total if total else 1 / len(joint)
    change = prediction.change_probability
    sigmoids = {name: min(value / change, 1) if change else 0.5 for name, value in joint.items()}
    chosen = tuple(name for name, value in sigmoids.items() if value > 0.5 or name == likeliest)
    return chosen, math.prod(p if name in chosen else 1 - p for name, p in sigmoids.items())


def _multi_hot(rows: Sequence[Types], names: Types) -> np.ndarray:
    return np.array([[name in row for name in names] for row in rows], int).reshape(-1, len(names))


def _precision_recall(true: np.ndarray, routed: np.ndarray) -> dict[str, float | None]:
    count, chosen, right = int(true.sum()), int(routed.sum()), int(true @ routed)
    return {
        "count": count,
        "routed": chosen,
        "precision": 100 * right / chosen if chosen else None,
        "recall": 100 * right / count if count else None,
    }
