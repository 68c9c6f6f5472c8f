"""Counts whole sentences that are right, and finds where CIDEr says nothing about that."""

import dataclasses
import itertools
import random
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from medic_jax.evaluation.overlap import Corpus, rouge_l

ONE_PAIR, SAME, ALIKE = "one pair", "same references", "alike references"
WHY_DEGENERATE = {
    ONE_PAIR: "CIDEr weighs words by how few pairs have them, so it is always 0 on one pair.",
    SAME: "Every pair has the same references, so CIDEr is 0 whether a caption is right or wrong.",
    ALIKE: "The references are few and alike, so CIDEr runs into the hundreds even if many "
    "captions are false. Read the exact matches instead.",
}
_HOW = {
    "sentence_accuracy": "with every fact checked against the scene",
    "exact_match": "as exact matches of a reference",
}

Row = Mapping[str, Any]

_FEW = 3  # References for each pair, on average.
_SAMPLE = 40  # A fixed number of pairs, since any sentence has a lookalike in a large enough set.
_MIN_ROUGE, _MIN_SHARE = 70, 2 / 3


def exact_matches(corpus: Corpus) -> list[bool]:
    """Whether each caption has the words of a reference, apart from case and punctuation."""
    pairs = zip(corpus.guesses, corpus.truths, strict=True)
    return [bool(guess) and guess in truths for guess, truths in pairs]


def few_and_alike(corpus: Corpus) -> bool:
    """Whether the references follow so few patterns that a true caption would repeat one.

    Most pairs must have a reference that nearly equals another pair's, or that the caption equals.
    """
    count = len(corpus.truths)
    if not count or statistics.fmean(len(set(texts)) for texts in corpus.truths) > _FEW:
        return False
    size = min(count, _SAMPLE)
    sample = corpus.take(random.Random(0).sample(range(count), size))
    alike = exact_matches(sample)
    for (row, own), (_, other) in itertools.permutations(enumerate(sample.truths), 2):
        alike[row] = alike[row] or rouge_l(Corpus(own[:1], [other[:1]])).score() >= _MIN_ROUGE
    return sum(alike) >= _MIN_SHARE * size


def cider_degenerate(corpus: Corpus, alike: bool) -> str | None:
    """Returns a key of `WHY_DEGENERATE`, or None if CIDEr means what it usually does.

    Args:
        alike: Whether the whole set is `few_and_alike`. Those of one type always resemble each
            other, so one type alone does not show it.
    """
    if len(corpus.truths) == 1:
        return ONE_PAIR
    if corpus.truths and all(set(texts) == set(corpus.truths[0]) for texts in corpus.truths):
        return SAME
    return ALIKE if alike else None


def sentence_scores(corpus: Corpus, right: Sequence[bool], alike: bool) -> dict[str, Any]:
    """Returns the percentages of `right` and of exact captions, and why CIDEr is degenerate."""
    return {
        "sentence_accuracy": _percent(right),
        "exact_match": _percent(exact_matches(corpus)),
        "cider_degenerate": cider_degenerate(corpus, alike),
    }


@dataclasses.dataclass(frozen=True)
class Printed:
    """A scored split as tables show it. In each row, a degenerate CIDEr is replaced by its reason.

    Attributes:
        lead: The key of the percentage that says how many captions are right, if any does.
    """

    overall: Row
    per_type: Mapping[str, Row]
    baseline: Row | None
    lead: str | None

    @classmethod
    def of(cls, results: Row) -> "Printed":
        sentences, baseline = results.get("sentences_per_type", {}), results.get("baseline")
        per_type = {
            name: _with_reason(row | sentences.get(name, {}))
            for name, row in results.get("per_type", {}).items()
        }
        if baseline:
            baseline = _with_reason({"count": results["count"], **baseline, **baseline["scores"]})
        lead = "exact_match" if results.get("few_and_alike") else None
        lead = lead if results.get("sentence_accuracy") is None else "sentence_accuracy"
        return cls(_with_reason({**results, **results["scores"]}), per_type, baseline, lead)

    @property
    def rows(self) -> list[tuple[str, Row]]:
        copied = [("baseline: nearest training pair", self.baseline)] if self.baseline else []
        return [("all", self.overall), *self.per_type.items(), *copied]

    @property
    def right(self) -> int:
        return round(self.overall[self.lead] * self.overall["count"] / 100) if self.lead else 0

    @property
    def how(self) -> str:
        return _HOW.get(self.lead or "", "")

    @property
    def headline(self) -> str:
        if not self.lead:
            return ""
        count, percent = self.overall["count"], self.overall[self.lead]
        return f"{self.right:,} of {count:,} right ({percent:.1f}%), {self.how}."

    @property
    def notes(self) -> list[str]:
        """Explains each reason that stands in place of a number."""
        shown = [row.get("CIDEr") for _, row in self.rows]
        return [f"{x.capitalize()}: {why}" for x, why in WHY_DEGENERATE.items() if x in shown]


def _with_reason(row: Row) -> Row:
    reason = row.get("CIDEr") is not None and row.get("cider_degenerate")
    return {**row, "CIDEr": reason} if reason else row


def _percent(passed: Sequence[bool]) -> float | None:
    return 100 * sum(passed) / len(passed) if passed else None
