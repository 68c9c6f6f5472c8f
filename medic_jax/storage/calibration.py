"""Maps the signals of a caption to the probability that it is right.

A logistic regression ranks the captions. Beta calibration then corrects the shape of its curve,
which is too low for the surest captions when the inputs are log-probabilities.
"""

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from medic_jax.datasets.synthetic.probe import probe_signals
from medic_jax.decoding.predictions import Prediction
from medic_jax.decoding.signals import Signals
from medic_jax.errors import UserError
from medic_jax.io import files

FORMAT_VERSION = 1

_PENALTY = 0.5  # The precision of a Gaussian prior on each weight.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The fitted weights, and what they were fitted on.

    Attributes:
        curve: The weights of `_curve_terms`, whose sum is added to the regression's logit.
        criterion: The name of the test that a right caption passes.
        pairs, right: How many captions were judged, and how many of them passed.
        step: The training step of the weights that wrote those captions.
        probe: The weights of the probe that the dataset's `Judge` fitted, if it did.
    """

    bias: float
    weights: Mapping[str, float]
    curve: Sequence[float]
    criterion: str
    pairs: int
    right: int
    step: int = 0
    probe: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)

    def __call__(self, signals: Signals) -> float:
        logit = self.bias + sum(x * signals.get(name, 0) for name, x in self.weights.items())
        logit += float(_curve_terms(np.array(logit)) @ self.curve)
        return 0.5 + 0.5 * math.tanh(logit / 2)

    def confidence(self, prediction: Prediction, features: np.ndarray | None) -> float:
        """Adds the probe's signals, if there is one. Only it needs the features [2, H, W, C]."""
        signals = prediction.signals
        if self.probe is not None and features is not None:
            signals = {**signals, **probe_signals(self.probe, features, prediction.caption)}
        return self(signals)

    @classmethod
    def fit(
        cls, signals: Sequence[Signals], right: Sequence[bool], criterion: str, step: int = 0
    ) -> "Calibration":
        """Fits Platt's smoothed targets, so that n captions, all right, give (n + 1) / (n + 2).

        A signal named `log_...` gets no negative weight, whatever a handful of captions suggest.
        """
        names = sorted({name for row in signals for name in row})
        inputs = np.array([[1, *(row.get(name, 0) for name in names)] for row in signals], float)
        count, passed = len(right), int(sum(right))
        targets = np.where(right, (passed + 1) / (passed + 2), 1 / (count - passed + 2))
        floors = [0 if name.startswith("log_") else None for name in names]
        fitted = _logistic_regression(inputs, targets, floors, np.zeros(count))
        logits = inputs @ fitted
        # Below -1, the curve would no longer rise with the logit.
        curve = _logistic_regression(_curve_terms(logits), targets, [-0.9, -0.9], logits).tolist()
        bias, *weights = fitted.tolist()
        by_name = dict(zip(names, weights, strict=True))
        return cls(bias, by_name, curve, criterion, count, passed, step)

    def write(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **vars(self)}
        if self.probe is not None:
            data = base64.b64encode(self.probe.astype("<f4").tobytes()).decode()
            stored["probe"] = {"shape": self.probe.shape, "float32": data}
        files.write_json(path, stored)

    @classmethod
    def read(cls, path: Path, step: int = 0) -> "Calibration | None":
        """Returns None if there is no such file, or if it is for the weights of another step."""
        if not path.exists():
            return None
        stored = files.read_own_json(path)
        try:
            if stored.pop("format_version") > FORMAT_VERSION:
                raise UserError(f"{path} has a newer format. Upgrade medic-jax.")
            if probe := stored.pop("probe"):
                probe = np.frombuffer(base64.b64decode(probe["float32"]), "<f4").reshape(
                    probe["shape"]
                )
            found = cls(**stored, probe=probe)
            if not math.isfinite(found(dict.fromkeys(found.weights, 0.0))):
                raise ValueError("a weight is not a number")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore or delete it.") from error
        return found if found.step == step else None


def _curve_terms(logits: np.ndarray) -> np.ndarray:
    """Returns 1, log p and -log(1 - p) on a new last axis."""
    return np.stack([np.ones_like(logits), -np.logaddexp(0, -logits), np.logaddexp(0, logits)], -1)


def _logistic_regression(
    inputs: np.ndarray, targets: np.ndarray, floors: Sequence[float | None], offsets: np.ndarray
) -> np.ndarray:
    """Fits a bias for the first column, which is all ones, and bounded weights for the others."""
    from scipy import optimize, special  # It is slow to import, and captioning never fits.

    penalties = np.array([0] + [_PENALTY] * len(floors))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = offsets + inputs @ weights
        value = np.sum(np.logaddexp(0, logits) - targets * logits) + penalties @ weights**2 / 2
        return value, (special.expit(logits) - targets) @ inputs + penalties * weights

    bounds = [(floor, None) for floor in (None, *floors)]
    return optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
