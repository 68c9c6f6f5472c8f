"""Judges captions against the synthetic scenes that they describe."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from medic_jax.datasets.judge import Probe
from medic_jax.datasets.records import Record
from medic_jax.datasets.synthetic import facts
from medic_jax.datasets.synthetic.changes import Changes
from medic_jax.datasets.synthetic.probe import fit_probe, probe_examples, probe_signals

_FEWEST_PROBE_PAIRS, _MOST_PROBE_PAIRS = 100, 600
_FOLDS = 3


@dataclasses.dataclass
class SceneJudge:
    """A `Judge` that has each pair's changes by its id. Without them, only a reference is right."""

    scenes: Mapping[str, Changes]
    criterion: str = "scene_facts"

    def is_right(self, record: Record, caption: str) -> bool:
        if record.id not in self.scenes:
            return caption in record.captions
        return facts.is_right(caption, self.scenes[record.id])

    def fit_probe(
        self, captions: Sequence[tuple[Record, str]], features: Callable[[Record], np.ndarray]
    ) -> Probe | None:
        if len(self.scenes) < _FEWEST_PROBE_PAIRS:
            return None
        rng, examples = np.random.default_rng(0), []
        folds = rng.permutation(len(captions)) % _FOLDS  # The types take turns, so it is shuffled.
        for (record, _), fold in zip(captions[:_MOST_PROBE_PAIRS], folds, strict=False):
            if changes := self.scenes.get(record.id):
                sides = zip(features(record), (changes[0].before, changes[0].after), strict=True)
                examples += [(fold, probe_examples(*side, rng)) for side in sides]
        probes = [fit_probe([x for own, x in examples if own != fold]) for fold in range(_FOLDS)]
        signals = [
            probe_signals(probes[fold], features(record), caption)
            for (record, caption), fold in zip(captions, folds, strict=True)
        ]
        return Probe(fit_probe([x for _, x in examples]), signals)
