"""Fits a model's `confidence` to its captions of the validation pairs, and applies it."""

import dataclasses
import logging

import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.decoding.signals import Signals
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.storage.calibration import Calibration

logger = logging.getLogger(__name__)

_FEW_PAIRS = 100


def fit_calibration(captioned: CaptionedSplit, features: FeatureStore, step: int) -> Calibration:
    """Fits the confidence of the checkpoint of `step`, which wrote these validation captions."""
    criterion, right = captioned.verdicts
    signals, probe = validation_signals(captioned, features)
    count = len(right)
    rough = " With so few pairs, it is a rough guide." * (count < _FEW_PAIRS)
    message = (
        "Calibrated the confidence on %d validation captions, of which %d pass as right (%s).%s"
    )
    logger.info(message, count, sum(right), criterion.replace("_", " "), rough)
    return dataclasses.replace(Calibration.fit(signals, right, criterion, step), probe=probe)


def validation_signals(
    captioned: CaptionedSplit, features: FeatureStore
) -> tuple[list[Signals], np.ndarray | None]:
    """Returns each caption's signals, and the weights of the judge's probe if it gives some."""
    signals = [p.signals for p in captioned.predictions]
    if captioned.judge is None or captioned.spec.pixels:
        return signals, None
    captions = [(record, prediction.caption) for record, prediction in captioned.pairs]
    if not (probe := captioned.judge.fit_probe(captions, lambda record: _read(record, features))):
        return signals, None
    return [
        {**own, **seen} for own, seen in zip(signals, probe.signals, strict=True)
    ], probe.weights


def with_confidence(
    captioned: CaptionedSplit, calibration: Calibration | None, features: FeatureStore
) -> CaptionedSplit:
    if calibration is None:
        return captioned
    predictions = []
    for record, prediction in captioned.pairs:
        grids = None if calibration.probe is None else _read(record, features)
        confidence = calibration.confidence(prediction, grids)
        predictions.append(dataclasses.replace(prediction, confidence=confidence))
    return dataclasses.replace(captioned, predictions=predictions)


def _read(record: Record, features: FeatureStore) -> np.ndarray:
    return features.read([record.before, record.after])
