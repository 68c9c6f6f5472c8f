"""Measures how well probabilities predict which answers are right."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CALIBRATION_BINS = 10


def confidence_measures(confidences: Sequence[float], right: Sequence[bool]) -> dict[str, Any]:
    """Returns `reliability` and the `auc`, which is None unless some are right and some wrong."""
    from sklearn.metrics import roc_auc_score  # It is slow to import.

    auc = 100 * float(roc_auc_score(right, confidences)) if len(set(right)) > 1 else None
    return {"auc": auc, **reliability(list(zip(confidences, right, strict=True)))}


def reliability(decisions: Sequence[tuple[float, bool]]) -> dict[str, Any]:
    """Returns the accuracy, the expected calibration error and its bins, all in percent.

    Args:
        decisions: The probability given to each answer, and whether that answer was right.
    """
    confidence, right = 100 * np.array(decisions, float).T
    width = 100 // CALIBRATION_BINS
    bin_of = np.minimum(confidence // width, CALIBRATION_BINS - 1).astype(int)
    bins = [
        {
            "low": width * index,
            "high": width * (index + 1),
            "count": int(np.sum(bin_of == index)),
            "confidence": float(confidence[bin_of == index].mean()),
            "accuracy": float(right[bin_of == index].mean()),
        }
        for index in np.unique(bin_of).tolist()
    ]
    gaps = sum(row["count"] * abs(row["accuracy"] - row["confidence"]) for row in bins)
    return {
        "count": len(decisions),
        "accuracy": float(right.mean()),
        "ece": gaps / len(decisions),
        "bins": bins,
    }
