"""Assembles the `Result` of the model for photographs, with the signals for its confidence."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from medic_jax.captioning.regions import Region, in_pixels
from medic_jax.captioning.result import NOTHING, Result
from medic_jax.decoding.signals import Signals, log
from medic_jax.photos import sentences
from medic_jax.photos.describing import MAX_CLAUSES, Group
from medic_jax.text.taxonomy import NO_CHANGE, PHOTO_TYPES

_CHANGES = PHOTO_TYPES[:-1]
_MAP_SIDE = 128  # The longer side of a map that only shows boxes.


@dataclasses.dataclass(frozen=True)
class Findings:
    """What the model found in a pair, before it is put into words.

    Attributes:
        images: The two pictures. Photographs are aligned, in the after picture's frame.
        size: The after picture's own width and height.
        doubt: The probability of a change, if there are no `groups`. It is 0 for equal pictures.
        unrelated: If the pictures show different scenes, the probability of that.
        covered: True where the two `images` can be compared, or None for everywhere.
        maps: The arguments of `with_maps` that follow the size.
        types: The types of change that the model knows.
        nothing: The caption if nothing differs.
    """

    images: tuple[np.ndarray, ...]
    size: tuple[int, int]
    groups: Sequence[Group]
    conditions: tuple[str, ...]
    doubt: float
    signals: Signals
    unrelated: float = 0.0
    covered: np.ndarray | None = None
    maps: tuple[Any, ...] = ()
    types: tuple[str, ...] = _CHANGES
    nothing: str = NOTHING

    def result(self, *, heat_maps: bool = False) -> Result:
        if self.unrelated:
            result = _different_scenes(self.unrelated, self.size)
        else:
            result = _described(self.groups, self.conditions, self.size, self.doubt, self.signals)
        absent = dict.fromkeys(self.types, 0.0)
        result = dataclasses.replace(
            result,
            caption=self.nothing if result.caption == NOTHING else result.caption,
            type_probabilities=absent | (result.type_probabilities or {}),
        )
        return with_maps(result, self.size, *self.maps) if heat_maps else result


def _different_scenes(probability: float, size: tuple[int, int]) -> Result:
    regions = [Region((0, 0, *size), probability, "replace")]
    signals = {"whole_image": 1.0, "log_change": log(probability)}
    return _result(sentences.DIFFERENT_SCENES, regions, probability, {"replace": 1.0}, (), signals)


def _described(
    groups: Sequence[Group],
    conditions: tuple[str, ...],
    size: tuple[int, int],
    doubt: float,
    signals: Signals,
) -> Result:
    omitted = sum(len(group.changes) for group in groups[MAX_CLAUSES:])
    caption = sentences.caption([x.clause for x in groups[:MAX_CLAUSES]], omitted, conditions)
    regions = [
        Region(in_pixels(x.box, size), x.probability, x.type, group.clause.noun, x.text)
        for group in groups
        for x in group.changes
    ]
    probability = max((x.score for x in regions), default=doubt)
    shares = groups[0].changes[0].types if groups else dict.fromkeys(_CHANGES, 1 / len(_CHANGES))
    signals = {**signals, **_signals(groups, probability)}
    return _result(caption, regions, probability, shares, conditions, signals)


def _signals(groups: Sequence[Group], probability: float) -> Signals:
    """A caption is right only if all its clauses are, so their log-probabilities add up."""
    if not groups:
        return {"unchanged": 1.0, "log_unchanged": log(1 - probability)}
    leaders = [group.changes[0] for group in groups[:MAX_CLAUSES]]
    clauses = [group.clause for group in groups[:MAX_CLAUSES]]
    return {
        "log_change": sum(log(x.probability) for x in leaders),
        "log_type": sum(log(x.types[x.type]) for x in leaders),
        "log_noun": sum(log(x.probability) for c in clauses for x in (c.old, c.new) if x.noun),
        "further_clauses": len(clauses) - 1,
        "log_few_changes": -log(sum(len(group.changes) for group in groups)),
    }


def _result(
    caption: str,
    regions: Sequence[Region],
    probability: float,
    shares: dict[str, float],
    conditions: tuple[str, ...],
    signals: Signals,
) -> Result:
    # The reported type must be the most probable one, no change included.
    least = 1.01 / (1 + max(shares.values()))
    probability = max(probability, least) if regions else min(probability, 0.49)
    probabilities = {name: probability * share for name, share in shares.items()}
    return Result(
        caption=caption,
        changed=bool(regions),
        change_probability=probability,
        change_type=regions[0].type if regions else NO_CHANGE,
        type_probabilities={**probabilities, NO_CHANGE: 1 - probability},
        unfamiliar=False,
        regions=tuple(regions),
        conditions=conditions,
        signals=signals,
    )


def with_maps(
    result: Result,
    size: tuple[int, int],
    evidence: np.ndarray | None = None,
    sides: np.ndarray | None = None,
    in_before_frame: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Result:
    """Adds the maps: `router` is the `evidence` of change, and `decoder` the regions' boxes.

    Args:
        evidence: By default, the boxes.
        sides: The probability [H, W, 2] that each picture shows what changed. By default, the
            before picture shows all but what was added, and the after one all but what has gone.
    """
    shape = np.ceil(np.divide(size[::-1], max(size) / _MAP_SIDE)).astype(int)
    shown = np.zeros((*(shape if evidence is None else evidence.shape), 2), np.float32)
    for region in result.regions:
        box = tuple(np.divide(region.box, size * 2).tolist())
        left, top, right, bottom = in_pixels(box, (shown.shape[1], shown.shape[0]))
        shown[top:bottom, left:right, [region.type != "add", region.type != "drop"]] = 1
    boxes = shown.max(-1)
    evidence = boxes if evidence is None else evidence
    maps = np.maximum(evidence, boxes / 4)[..., None] * (shown if sides is None else sides)
    return dataclasses.replace(
        result,
        heat_maps={"router": evidence, "decoder": boxes},
        image_maps=(in_before_frame(maps[..., 0]), maps[..., 1]),
    )
