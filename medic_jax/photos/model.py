"""From two photographs to a sentence: align, find the changes, diagnose each, and describe it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from medic_jax.captioning.regions import Region, in_pixels
from medic_jax.captioning.result import Result
from medic_jax.photos import sentences
from medic_jax.photos.changes import THRESHOLD, Change, find_changes, find_details, probability
from medic_jax.photos.comparison import Aligned, Comparison, align, compare
from medic_jax.photos.diagnosis import Diagnosis, by_rules, diagnose
from medic_jax.photos.naming import WRITING, Namer
from medic_jax.photos.networks import Networks
from medic_jax.photos.sentences import Thing
from medic_jax.text.taxonomy import NO_CHANGE, PHOTOS

_MOST_CLAUSES = 4
_SURE = 0.6  # Below this probability of its type, a clause says only that something changed.
_NEW_GRAIN = 0.5  # Of `PixelCues.grain`.
_WHOLE_PROBABILITY = 0.9
# Of `Comparison.unmatched`, and then of the pixels' differences in levels of 255.
_OTHER_SCENE, _OTHER_VIEW, _OTHER_PIXELS = 0.5, 0.25, 25


class PhotoModel:
    """Names objects with `nouns`, or by default with the built-in ones."""

    def __init__(self, nouns: Sequence[str] | None = None) -> None:
        self._networks = Networks()
        self._name = Namer(self._networks, nouns)

    def __call__(self, before: Image.Image, after: Image.Image, heat_maps: bool = False) -> Result:
        aligned = align(np.asarray(before), np.asarray(after))
        pair = compare(aligned, self._networks.patches)
        changes = find_changes(pair)
        found = diagnose(pair, [*changes, *find_details(aligned, changes)], by_rules)
        if caption := _as_a_whole(aligned, pair, found):
            chance, shares = _WHOLE_PROBABILITY, {"replace": 1.0}
            regions = [Region((0, 0, *after.size), chance, "replace")]
        elif found:
            caption, found, nouns = self._describe(aligned, found)
            chance, shares = max(one.change.probability for one in found), found[0].probabilities
            regions = [
                Region(
                    in_pixels(one.change.box, after.size), one.change.probability, one.type, noun
                )
                for one, noun in zip(found, nouns, strict=True)
            ]
        else:
            caption, regions = sentences.NOTHING, []
            chance = min(probability(pair.evidence.max() / THRESHOLD), 0.49)
            shares = dict.fromkeys(PHOTOS.changes, 1 / len(PHOTOS.changes))

        if regions:  # The type that is reported must also be the likeliest.
            chance = max(chance, 1.01 / (1 + max(shares.values())))
        probabilities = {name: chance * shares.get(name, 0.0) for name in PHOTOS.changes}
        result = Result(
            caption=caption,
            changed=bool(regions),
            change_probability=chance,
            change_type=regions[0].type if regions else NO_CHANGE,
            type_probabilities={**probabilities, NO_CHANGE: 1 - chance},
            unfamiliar=False,
            model="photos",
            regions=tuple(regions),
        )
        return _with_maps(result, aligned, pair, after.size) if heat_maps else result

    def _describe(
        self, aligned: Aligned, found: Sequence[Diagnosis]
    ) -> tuple[str, list[Diagnosis], list[str | None]]:
        """The sentence, and each change with its noun. The nouns may have corrected a type."""
        found, clauses = list(found), []
        nouns: list[str | None] = [None] * len(found)
        for index, one in enumerate(found[:_MOST_CLAUSES]):
            change, is_sure = one.change, one.probabilities[one.type] >= _SURE
            # Only the images that hold an object are looked at, since each look takes time.
            shown = one.type in ("drop", "replace", "color"), one.type != "drop"
            old, new = (
                self._name(image, change.box, colors) if is_shown else Thing()
                for image, colors, is_shown in zip(
                    aligned.images, change.colors, shown, strict=True
                )
            )
            if one.type == "replace" and old.noun == new.noun:
                altered = _how_altered(old, new, change)
                is_sure = altered is not None
                found[index] = one = one.as_type(altered) if altered else one
            is_sure &= not (one.type == "texture" and new.noun in WRITING)
            thing = old if one.type == "drop" else new
            kind = one.type if is_sure else None
            clauses.append(sentences.clause(kind, old, thing, change.box, one.origin))
            nouns[index] = thing.noun or (old.noun if kind == "replace" else None)
        return sentences.join(clauses, len(found) - len(clauses)), found, nouns


def _as_a_whole(aligned: Aligned, pair: Comparison, found: Sequence[Diagnosis]) -> str:
    """The sentence for a pair that has too little in common to be compared place by place."""
    low, median = np.quantile(pair.unmatched, (0.2, 0.5))
    if aligned.registered:
        return sentences.MOST_OF_THE_VIEW if low > _OTHER_VIEW else ""
    if median > _OTHER_SCENE:
        return sentences.DIFFERENT_SCENES
    is_scrambled = not found and np.diff(pair.images.mean(-1), axis=0).std() > _OTHER_PIXELS
    return sentences.MOST_OF_THE_VIEW if median > _OTHER_VIEW or is_scrambled else ""


def _how_altered(old: Thing, new: Thing, change: Change) -> str | None:
    """The type, if it is clear, of what the rules took for a replacement of a thing by its like."""
    if not new.noun:
        return None
    if old.color and new.color and old.color != new.color:
        return "color"
    return "texture" if abs(change.pixel_cues.grain) > _NEW_GRAIN else None


def _with_maps(result: Result, aligned: Aligned, pair: Comparison, size: tuple[int, int]) -> Result:
    """`router` is the evidence of change, and `decoder` the part that the sentence speaks of."""
    evidence = np.clip(pair.evidence / THRESHOLD - 0.5, 0, 2) / 2
    told = np.zeros_like(evidence)
    for region in result.regions[:_MOST_CLAUSES]:
        box = tuple(np.divide(region.box, size * 2).tolist())
        left, top, right, bottom = in_pixels(box, told.shape[::-1])
        told[top:bottom, left:right] = 1
    own = np.maximum(evidence, told / 4) * (pair.unmatched + 0.05) / (pair.unmatched.max(0) + 0.05)
    return dataclasses.replace(
        result,
        heat_maps={"router": evidence, "decoder": told},
        image_maps=(aligned.in_before_frame(own[0]), own[1]),
    )
