"""How often each of MEDIC's two routers is right, and whether its confidence can be believed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from medic_jax.taxonomy import NO_CHANGE, Taxonomy

if TYPE_CHECKING:  # Its module imports JAX.
    from medic_jax.decoding.predictions import Prediction

CALIBRATION_BINS = 10

# The probability that a router gave to its own choice, and whether that choice was right.
_Decision = tuple[float, bool]


def routing_measures(
    predictions: Sequence[Prediction], truth: Sequence[str | None], taxonomy: Taxonomy
) -> dict[str, Any] | None:
    """Judges the routers on the pairs whose type is known. None for a model without MEDIC.

    Returns:
        `count`: The pairs judged.
        `change`: Stage 1, over all of them.
        `type`: Stage 2, over the truly changed ones, whatever stage 1 said.
        `confusion`: `counts[true][routed]` after both stages, in the order of `types`.

        A stage has `count`, `accuracy`, `ece` (the expected calibration error) and the `bins`
        behind it, all in percent. It is None if the taxonomy needs no such router, or if there
        is no pair to judge it on.
    """
    if not predictions or predictions[0].type_probabilities is None:
        return None
    names = taxonomy.names
    counts = np.zeros((len(names), len(names)), int)
    first_stage, second_stage = [], []
    for prediction, name in zip(predictions, truth, strict=True):
        if name not in names:
            continue
        counts[names.index(name), names.index(prediction.change_type)] += 1
        if taxonomy.has_no_change:
            first_stage.append(_change_decision(prediction, name))
        if name != NO_CHANGE and len(taxonomy.changes) > 1:
            second_stage.append(_type_decision(prediction.type_probabilities or {}, name))
    return {
        "count": int(counts.sum()),
        "change": _stage(first_stage),
        "type": _stage(second_stage),
        "confusion": {"types": list(names), "counts": counts.tolist()},
    }


def _change_decision(prediction: Prediction, truth: str) -> _Decision:
    change = prediction.change_probability or 0.0
    return max(change, 1 - change), prediction.changed == (truth != NO_CHANGE)


def _type_decision(joint: Mapping[str, float], truth: str) -> _Decision:
    changes = {name: value for name, value in joint.items() if name != NO_CHANGE}
    chosen, total = max(changes, key=changes.__getitem__), sum(changes.values())
    # A change probability that underflows to zero leaves no trace of the second stage.
    return changes[chosen] / total if total else 1 / len(changes), chosen == truth


def _stage(decisions: Sequence[_Decision]) -> dict[str, Any] | None:
    if not decisions:
        return None
    confidence, right = 100 * np.array(decisions, float).T
    width = 100 // CALIBRATION_BINS
    places = np.minimum(confidence // width, CALIBRATION_BINS - 1).astype(int)
    bins = [
        {
            "low": width * place,
            "high": width * (place + 1),
            "count": int(np.sum(places == place)),
            "confidence": float(confidence[places == place].mean()),
            "accuracy": float(right[places == place].mean()),
        }
        for place in np.unique(places).tolist()
    ]
    gaps = sum(row["count"] * abs(row["accuracy"] - row["confidence"]) for row in bins)
    return {
        "count": len(decisions),
        "accuracy": float(right.mean()),
        "ece": gaps / len(decisions),
        "bins": bins,
    }
