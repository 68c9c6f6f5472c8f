"""Self-critical training (Rennie et al., 2017): draws captions from the model, and rewards them.

CIDEr's document frequencies come from all training captions. The end of a caption counts as a word,
so stopping in the middle of a phrase does not pay. A sample earns nothing if the dataset's rules
find a type in it that neither the pair's references nor its labels state. Labels that the rules do
not know, such as discovered types, play no part.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.decoding.generate import sample
from medic_jax.evaluation.overlap import Corpus, Idf, cider_d, count_idf
from medic_jax.labeling.rules import get_taxonomy
from medic_jax.models.captioner import Batch
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.vocabulary import split_words
from medic_jax.training.averaging import training_weights
from medic_jax.training.learner import Learner
from medic_jax.training.state import TrainState
from medic_jax.training.step import SAMPLES, Samples


@dataclasses.dataclass(frozen=True)
class Critic:
    """Makes a step's `Samples`. Like its batch, they depend only on the seed, step and weights.

    Attributes:
        records: All training pairs, whose captions give CIDEr its document frequencies.
        records_of: Gives the pairs of a step's batch.
    """

    learner: Learner
    records: Sequence[Record]
    records_of: Callable[[int], Sequence[Record]]

    def __call__(self, state: TrainState, batch: Batch, step: int) -> Samples:
        learner, spec, records = self.learner, self.learner.spec, self.records_of(step)
        found = sample(
            learner.model,
            {**learner.frozen, "params": training_weights(state)},
            batch.before,
            batch.after,
            jax.random.fold_in(jax.random.split(learner.dropout_key)[0], step),
            length=spec.max_length,
            count=SAMPLES,
        )
        drawn = devices.fetch(found.tokens)

        def shard(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            captions = [[spec.vocabulary.decode(ids) for ids in own] for own in drawn[rows]]
            tokens = [[spec.vocabulary.encode(x, spec.max_length) for x in own] for own in captions]
            return np.array(tokens), rewards(captions, records[rows], spec, self._idf)

        return Samples(*devices.assemble(len(records), shard, devices.by_batch()))

    @functools.cached_property
    def _idf(self) -> Idf:
        return count_idf(_references(record) for record in self.records)


def rewards(
    captions: Sequence[Sequence[str]], records: Sequence[Record], spec: ModelSpec, idf: Idf
) -> np.ndarray:
    """Returns the CIDEr-D [B, K] of each pair's K captions, or 0 for one of a wrong type."""
    guesses = [_with_end(caption) for own in captions for caption in own]
    truths = [x for x in map(_references, records) for _ in captions[0]]
    scores = cider_d(Corpus(guesses, truths, idf)).per_pair().reshape(len(records), -1) / 100
    allowed = [
        [not true or set(spec.types_said(caption)) <= true for caption in own]
        for own, true in zip(captions, (_true_types(x, spec) for x in records), strict=True)
    ]
    return np.where(allowed, scores, 0).astype(np.float32)


def _true_types(record: Record, spec: ModelSpec) -> set[str]:
    """A pair's types in the taxonomy of the rules that read the samples. Empty if unknown.

    The pair's own labels may be in another taxonomy, as discovered types are.
    """
    known = get_taxonomy(spec.labeller).names if spec.labeller else ()
    said = {name for caption in record.captions for name in spec.types_said(caption)}
    return said | set(record.types).intersection(known)


def _references(record: Record) -> list[str]:
    return [_with_end(caption) for caption in record.captions]


def _with_end(caption: str) -> str:
    """The end counts as a word. Otherwise CIDEr pays for stopping in the middle of a phrase."""
    return " ".join([*split_words(caption), "<end>"])
