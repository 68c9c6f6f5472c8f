"""Judges the model's results on generated pairs, whose truth is exact."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from medic_jax.captioning.regions import Region, bounds
from medic_jax.captioning.result import Result
from medic_jax.datasets.photos.pairs import Change, Pair
from medic_jax.photos.examples import aligned_masks
from medic_jax.photos.model import OPPOSITES
from medic_jax.photos.naming import VAGUE_NOUNS
from medic_jax.photos.sentences import DIFFERENT_SCENES
from medic_jax.photos.vocabulary import built_in_headings
from medic_jax.text.taxonomy import LOOKS, UNRELATED

CRITERION = "generated_pairs"
_MARGIN = 0.03  # How far outside a true box a region's centre may be, relative to the picture.


class Verdict(NamedTuple):
    """Each list has an entry for each thing that could be judged."""

    change_accuracy: list[bool]  # Whether anything changed.
    region_recall: list[bool]  # Whether a true change has a region.
    region_precision: list[bool]  # Whether a region is on a true change.
    type_accuracy: list[bool]  # Whether such a region has that change's type,
    noun_accuracy: list[bool]  # and its noun or a vaguer one, if both are named.
    sentence_accuracy: list[bool]  # Whether it has the largest change, and says nothing false.


class Judge:
    def __init__(self) -> None:
        self._headings = built_in_headings()

    def __call__(self, pair: Pair, result: Result) -> Verdict:
        is_unrelated, gave_up = UNRELATED in pair.looks[0], result.caption == DIFFERENT_SCENES
        if is_unrelated or gave_up:
            return Verdict([bool(result.regions)], [], [], [], [], [is_unrelated == gave_up])
        masks = aligned_masks(pair)
        areas = [(masks == n + 1).any(0) for n in range(len(pair.changes))]
        truths = [(x, area) for x, area in zip(pair.changes, areas, strict=True) if area.any()]
        truths.sort(key=lambda truth: -truth[1].sum())
        hits = np.array([[_hits(r, area) for _, area in truths] for r in result.regions], bool)
        hits = hits.reshape(len(result.regions), len(truths))
        types, nouns = [], []
        for region, row in zip(result.regions, hits, strict=True):
            if under := [change for (change, _), hit in zip(truths, row, strict=True) if hit]:
                stated = "replace" if region.type == "text" else region.type
                types.append(any(stated == change.type for change in under))
                if region.object and all(change.noun in self._headings for change in under):
                    nouns.append(any(self._names(region.object, change) for change in under))
        recall, precision = [bool(x.any()) for x in hits.T], [bool(x.any()) for x in hits]
        is_true = all([*recall[:1], *precision, *types, *nouns, _conditions_hold(pair, result)])
        return Verdict([result.changed == bool(truths)], recall, precision, types, nouns, [is_true])

    def _names(self, name: str, change: Change) -> bool:
        is_vaguer = name == VAGUE_NOUNS.get(self._headings[change.noun])
        return is_vaguer or not set(name.split()).isdisjoint(change.noun.split())


def summarise(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Each measure in percent, or None if nothing could be judged by it."""
    columns = {name: [x for v in verdicts for x in getattr(v, name)] for name in Verdict._fields}
    shares = {name: 100 * float(np.mean(x)) if x else None for name, x in columns.items()}
    return {"count": len(verdicts), **shares}


def _hits(region: Region, area: np.ndarray) -> bool:
    centre = np.reshape(region.box, (2, 2)).mean(0) / area.shape[::-1]
    start, end = np.reshape(bounds(area), (2, 2))
    if region.type == "text":  # Its box holds whole words, and the mask only the changed letters.
        centre, (start, end) = (start + end) / 2, np.reshape(region.box, (2, 2)) / area.shape[::-1]
    return bool(((start - _MARGIN <= centre) & (centre <= end + _MARGIN)).all())


def _conditions_hold(pair: Pair, result: Result) -> bool:
    """What the registration measures, such as a rotation, is not judged."""
    true = {*(OPPOSITES.get(name, name) for name in pair.looks[0]), *pair.looks[1]}
    return true == set(result.conditions) & {*LOOKS, *OPPOSITES.values()}
