"""Captions two photographs: aligns them, locates the changes, names them and writes a sentence."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from medic_jax.captioning.interface import Options, Pictures
from medic_jax.captioning.regions import Region, in_pixels
from medic_jax.captioning.result import Result
from medic_jax.decoding.signals import Signals, log
from medic_jax.models.locator import Maps
from medic_jax.photos import sentences
from medic_jax.photos.closer import look_closer
from medic_jax.photos.describing import MAX_CLAUSES, Group, describe
from medic_jax.photos.finding import least_peak
from medic_jax.photos.naming import Namer
from medic_jax.photos.networks import Networks
from medic_jax.photos.registration import Aligned, align
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import LOOKS, NO_CHANGE, PHOTOS, UNRELATED

CELLS = 441  # About how many cells the whole view is divided into.

# The condition that is reported when the before picture has a look, and the after one has not.
OPPOSITES = {
    "darker": "brighter",
    "night": "day",
    "snow": "thaw",
    "haze": "clearer",
    "black_and_white": "colorized",
    "blurred": "sharper",
}


class PhotoModel:
    """A trained model for photographs. It names objects with `nouns`, or with the built-in ones."""

    def __init__(self, trained: TrainedLocator, nouns: Sequence[str] | None = None) -> None:
        self._networks, self._calibration = Networks(trained), trained.calibration
        self._namer = Namer(self._networks, nouns)

    def __call__(self, pictures: Pictures, options: Options) -> Result:
        before, after, heat_maps = pictures.before, pictures.after, options.heat_maps
        pair = align(np.asarray(before), np.asarray(after), self._networks.features)
        seen = self._networks.see(*pair.images, pair.covered, CELLS)
        unrelated = float(expit(seen.maps.looks[:, LOOKS.index(UNRELATED)].mean()))
        if unrelated > 0.5 and not pair.registered:
            result = _different_scenes(unrelated, after.size)
        else:
            changes = look_closer(self._networks, pair, seen)
            groups = describe(self._namer, pair.images, changes)
            result = _described(groups, pair, seen.maps, after.size)
        if self._calibration:
            result = dataclasses.replace(result, confidence=self._calibration(result.signals))
        return _with_maps(result, pair, seen.maps, after.size) if heat_maps else result


def _different_scenes(probability: float, size: tuple[int, int]) -> Result:
    regions = [Region((0, 0, *size), probability, "replace")]
    signals = {"whole_image": 1.0, "log_change": log(probability)}
    return _result(sentences.DIFFERENT_SCENES, regions, probability, {"replace": 1.0}, (), signals)


def _described(groups: Sequence[Group], pair: Aligned, maps: Maps, size: tuple[int, int]) -> Result:
    conditions = (*_look(maps), *pair.conditions)
    omitted = sum(len(group.changes) for group in groups[MAX_CLAUSES:])
    caption = sentences.caption([x.clause for x in groups[:MAX_CLAUSES]], omitted, conditions)
    regions = [
        Region(in_pixels(change.box, size), change.probability, change.type, group.clause.noun)
        for group in groups
        for change in group.changes
    ]
    probability = max((x.score for x in regions), default=_below_peak(maps, pair))
    even = dict.fromkeys(PHOTOS.changes, 1 / len(PHOTOS.changes))
    shares = groups[0].changes[0].types if groups else even
    signals = _signals(groups, probability, pair, maps)
    return _result(caption, regions, probability, shares, conditions, signals)


def _below_peak(maps: Maps, pair: Aligned) -> float:
    """The highest probability of a change, with odds scaled so that the least peak is a half."""
    return float(expit(maps.change.max() - logit(least_peak(pair.agreement))))


def _look(maps: Maps) -> tuple[str, ...]:
    """The likeliest look, if any is likely. Night, say, would otherwise also be darker."""
    logits = np.where(np.equal(LOOKS, UNRELATED)[None], -np.inf, maps.looks)
    side, index = divmod(int(logits.argmax()), len(LOOKS))
    name = LOOKS[index]
    return (name if side else OPPOSITES.get(name, name),) if logits.max() > 0 else ()


def _signals(groups: Sequence[Group], probability: float, pair: Aligned, maps: Maps) -> Signals:
    """A caption is right only if all its clauses are, so their log-probabilities add up."""
    common = {
        "log_conditions": log(float(expit(abs(maps.looks)).min())),
        "log_agreement": log(max(pair.agreement, 0.05)),
    }
    if not groups:
        return {**common, "unchanged": 1.0, "log_unchanged": log(1 - probability)}
    leaders = [group.changes[0] for group in groups[:MAX_CLAUSES]]
    clauses = [group.clause for group in groups[:MAX_CLAUSES]]
    return {
        **common,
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
    probabilities = {name: probability * shares.get(name, 0.0) for name in PHOTOS.changes}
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


def _with_maps(result: Result, pair: Aligned, maps: Maps, size: tuple[int, int]) -> Result:
    """Adds the maps: `router` is the probability of change, and `decoder` the regions' boxes."""
    evidence = expit(maps.change)
    boxes = np.zeros_like(evidence)
    for region in result.regions:
        box = tuple(np.divide(region.box, size * 2).tolist())
        left, top, right, bottom = in_pixels(box, boxes.shape[::-1])
        boxes[top:bottom, left:right] = 1
    old, new = (np.maximum(evidence, boxes / 4) * expit(maps.sides[..., side]) for side in (0, 1))
    return dataclasses.replace(
        result,
        heat_maps={"router": evidence, "decoder": boxes},
        image_maps=(pair.in_before_frame(old), new),
    )
