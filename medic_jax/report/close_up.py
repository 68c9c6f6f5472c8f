"""Selects the pairs that a report inspects in detail, and gathers each run's outputs on them."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from medic_jax.decoding.inspection import Inspection
from medic_jax.report import experts
from medic_jax.report.inspection import inspect_run
from medic_jax.report.scored_run import ScoredRun
from medic_jax.report.verdicts import Verdict, judge, worst_first

SAMPLE_PAIRS = 600
WORST_PAIRS = 48


@dataclasses.dataclass(frozen=True)
class Selection:
    """Indices of a split's pairs.

    Attributes:
        shuffled: Every index, in a seeded random order. The first ones are the sample.
        worst: Each run's worst cases.
    """

    shuffled: list[int]
    worst: list[int]

    @property
    def sample(self) -> list[int]:
        return self.shuffled[:SAMPLE_PAIRS]

    @property
    def inspected(self) -> list[int]:
        """The sample, followed by the worst cases that are not in it."""
        return list(dict.fromkeys([*self.sample, *self.worst]))

    @property
    def by_priority(self) -> list[int]:
        """All pairs, alternating random and worst cases at first, so a truncated page has both."""
        mixed = itertools.chain.from_iterable(zip(self.shuffled, self.worst, strict=False))
        return list(dict.fromkeys([*mixed, *self.shuffled]))


@dataclasses.dataclass(frozen=True)
class CloseUp:
    """One run's verdict on every pair, and its inspection of `selection.inspected`.

    The figures use the sample alone, since the worst cases would bias them.
    """

    scored: ScoredRun
    verdicts: list[Verdict]
    selection: Selection
    inspection: Inspection

    def tsne(self) -> list[tuple[Verdict, list[float]]]:
        sample = self.selection.sample
        points = experts.tsne(self.inspection.embedding[: len(sample)])
        return [(self.verdicts[row], point) for row, point in zip(sample, points, strict=False)]

    def slot_use(self) -> list[experts.ExpertSlots]:
        taxonomy = self.scored.trained.spec.taxonomy
        truth = [self.verdicts[row].record.true_types(taxonomy) for row in self.selection.sample]
        return experts.slot_use(self.inspection.addresses[: len(truth)], truth, taxonomy.names)


def close_ups_of(runs: Sequence[ScoredRun]) -> list[CloseUp]:
    """Inspects the same pairs in each of `runs`, whose records must be in the same order."""
    judged = [judge(scored.captioned) for scored in runs]
    rankings = [worst_first(verdicts)[:WORST_PAIRS] for verdicts in judged]
    selection = Selection(
        shuffled=np.random.default_rng(0).permutation(len(judged[0])).tolist(),
        worst=list(itertools.chain.from_iterable(zip(*rankings, strict=True))),
    )
    return [
        CloseUp(scored, verdicts, selection, inspect_run(scored, selection.inspected))
        for scored, verdicts in zip(runs, judged, strict=True)
    ]
