"""Fits a memory to corrected pairs, and cross-validates it."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.captioning.result import Result
from medic_jax.photos.corrections.candidates import Keys, Surveyed
from medic_jax.photos.corrections.lessons import Correction, Lesson, lessons
from medic_jax.photos.corrections.memory import Memory
from medic_jax.photos.corrections.revising import revise
from medic_jax.storage.calibration import Calibration
from medic_jax.text.taxonomy import NO_CHANGE

FOLDS = 5
MOST_REGIONS = 12_000  # Fitting takes time by their cube, and 1.2 GB of memory at this many.
MEASURES = ("change_accuracy", "type_accuracy", "sentence_accuracy")

_ENOUGH_TO_CALIBRATE = 10  # Changed pairs.


class Corrected(NamedTuple):
    """A pair, with the digest of its pictures. Pairs of one `group` are held out together."""

    digest: str
    surveyed: Surveyed
    correction: Correction
    group: str = ""


class _Row(NamedTuple):
    keys: Keys
    lesson: Lesson
    pair: str


def learn(
    pairs: Sequence[Corrected], known: Memory | None = None, forget: Collection[str] = ()
) -> Memory | None:
    """Adds to the `known` memory, less what it has of these pairs and of those to `forget`."""
    rows, replaced = list[_Row](), {*forget, *(x.digest for x in pairs)}
    if known:
        for n, (lesson, digest) in enumerate(zip(known.lessons, known.pairs, strict=True)):
            if digest not in replaced:
                rows.append(_Row({name: x[n] for name, x in known.keys.items()}, lesson, digest))
    for digest, surveyed, correction, _ in pairs:
        for n, lesson in lessons(surveyed.candidates, correction).items():
            rows.append(_Row(surveyed.candidates[n].keys, lesson, digest))
    if not rows:
        return None
    # If there are too many, the spots that nobody took for a change go first.
    rows.sort(key=lambda row: row.lesson.type == NO_CHANGE and not row.keys["evidence"][0])
    del rows[MOST_REGIONS:]
    keys = {name: np.stack([row.keys[name] for row in rows]) for name in rows[0].keys}
    phrases = {**(known.phrases if known else {}), **_phrases([x.correction for x in pairs])}
    return Memory.fit(keys, [row.lesson for row in rows], [row.pair for row in rows], phrases)


def _phrases(corrections: Sequence[Correction]) -> dict[str, str]:
    places = (place for x in corrections for said in x.statements for place in said.places)
    counts = collections.Counter(x for x in places if x[0] not in ("from", "to"))
    phrases = {place: f"{word} the {place}" for (word, place), _ in counts.most_common()[::-1]}
    denials = collections.Counter(x.caption for x in corrections if x.type == NO_CHANGE)
    for sentence, count in denials.most_common(1):
        # A sentence that most unchanged pairs share can hardly be about one of them.
        if sentence and count > max(1, denials.total() / 2):
            phrases[NO_CHANGE] = sentence
    return phrases


def caption(surveyed: Surveyed, memory: Memory | None) -> Result:
    return (revise(surveyed, memory) if memory else surveyed.findings).result()


def cross_validate(pairs: Sequence[Corrected], known: Memory | None = None) -> list[Result]:
    """Captions each pair with a memory of the others, in folds that share out each type evenly."""
    if len({x.group or x.digest for x in pairs}) == 1:  # Its one fold would have nothing to learn.
        pairs = [x._replace(group="") for x in pairs]
    by_type = sorted(pairs, key=lambda x: (x.correction.type, x.digest))
    groups = list(dict.fromkeys(x.group or x.digest for x in by_type))
    results: dict[int, Result] = {}
    for fold in filter(None, (set(groups[start::FOLDS]) for start in range(FOLDS))):
        held_out = {x.digest for x in pairs if (x.group or x.digest) in fold}
        memory = learn([x for x in pairs if x.digest not in held_out], known, held_out)
        results |= {
            n: caption(x.surveyed, memory) for n, x in enumerate(pairs) if x.digest in held_out
        }
    return [results[n] for n in range(len(pairs))]


def calibrated(memory: Memory, pairs: Sequence[Corrected], held_out: Sequence[Result]) -> Memory:
    """Fits the confidence to the cross-validated results, if enough of them report a change."""
    if sum(bool(x.changed) for x in held_out) < _ENOUGH_TO_CALIBRATE:
        return memory
    right = [judge(x, pair.correction)[-1] for x, pair in zip(held_out, pairs, strict=True)]
    fitted = Calibration.fit([x.signals for x in held_out], right, MEASURES[-1])
    return dataclasses.replace(memory, calibration=fitted)


def judge(result: Result, correction: Correction) -> tuple[bool, bool, bool]:
    """Whether a result has right: that something changed, also a type, and also an object."""
    if correction.type == NO_CHANGE or not result.changed:
        is_right = correction.type == NO_CHANGE and not result.changed
        return is_right, is_right, is_right
    types = {x.type for x in correction.statements} | {x.type for x in correction.boxes or ()}
    has_type = types == {""} or result.change_type in types
    said = (noun for x in correction.statements for noun in x.nouns)
    nouns = {*said, *correction.synonyms, *(x.noun for x in correction.boxes or ())} - {""}
    return True, has_type, has_type and (not nouns or result.regions[0].object in nouns)


def score(results: Sequence[Result], pairs: Sequence[Corrected]) -> dict[str, float]:
    verdicts = [judge(x, pair.correction) for x, pair in zip(results, pairs, strict=True)]
    return dict(zip(MEASURES, (100 * np.mean(verdicts, 0)).tolist(), strict=True))
