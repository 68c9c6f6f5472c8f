"""Each pair's caption and routing, judged one at a time."""

import dataclasses
import statistics
from collections.abc import Sequence

from pycocoevalcap.cider.cider import Cider

from medic_jax.datasets.records import Record
from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.evaluation.tokenizer import tokenize
from medic_jax.labeling.rules import get_labeller


@dataclasses.dataclass(frozen=True)
class Verdict:
    """How a model did on one pair. A judgement that cannot be made is None.

    Attributes:
        stated_type: The type of change that the labeller's rules read in the caption.
        caption_right, router_right: Whether each gave the pair's true type.
    """

    record: Record
    prediction: Prediction
    cider: float
    stated_type: str | None
    caption_right: bool | None
    router_right: bool | None


@dataclasses.dataclass(frozen=True)
class Tally:
    count: int
    mean_cider: float | None


def judge(captioned: CaptionedSplit) -> list[Verdict]:
    labeller = get_labeller(captioned.spec.labeller) if captioned.spec.labeller else None
    verdicts = []
    for record, prediction, cider in zip(
        captioned.records, captioned.predictions, _ciders(captioned), strict=True
    ):
        truth, routed = record.type, prediction.type_probabilities is not None
        stated = next(iter(labeller(prediction.caption)), None) if labeller else None
        caption_right = stated == truth if truth and labeller else None
        router_right = prediction.change_type == truth if truth and routed else None
        verdicts.append(Verdict(record, prediction, cider, stated, caption_right, router_right))
    return verdicts


def worst_first(verdicts: Sequence[Verdict]) -> list[int]:
    """The pairs' indices: captions of the wrong type first, and the lowest CIDEr first."""
    badness = [(verdict.caption_right is not False, verdict.cider) for verdict in verdicts]
    return sorted(range(len(verdicts)), key=badness.__getitem__)


def tally(verdicts: Sequence[Verdict], router: bool, caption: bool | None) -> Tally:
    """One cell of the table that crosses the router's being right with the caption's (0.I)."""
    ciders = [v.cider for v in verdicts if (v.router_right, v.caption_right) == (router, caption)]
    return Tally(len(ciders), statistics.fmean(ciders) if ciders else None)


def _ciders(captioned: CaptionedSplit) -> list[float]:
    """Each pair's CIDEr. Their mean is the split's."""
    truths = [[tokenize(text) for text in record.captions] or [""] for record in captioned.records]
    if not any(map(any, truths)):
        return [0.0] * len(truths)
    guesses = [[tokenize(prediction.caption)] for prediction in captioned.predictions]
    _, scores = Cider().compute_score(dict(enumerate(truths)), dict(enumerate(guesses)))
    return (100 * scores).tolist()
