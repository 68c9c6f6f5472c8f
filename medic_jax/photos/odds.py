"""SciPy's three functions of these names, whose import takes a tenth of a command's time."""

from typing import Any

import numpy as np


def expit(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probability: float) -> float:
    return float(np.log(probability) - np.log1p(-probability))


def softmax(logits: Any, axis: int) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)
