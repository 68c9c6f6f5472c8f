"""Captions two photographs or screenshots: finds the changes, names them and writes a sentence."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from medic_jax.captioning.interface import Options, Pictures, Sensitivity
from medic_jax.captioning.result import Result
from medic_jax.decoding.signals import log
from medic_jax.models.locator import Maps
from medic_jax.photos import framing
from medic_jax.photos.closer import difference, look, look_closer
from medic_jax.photos.corrections.candidates import Surveyed, scene, survey
from medic_jax.photos.corrections.memory import Memory
from medic_jax.photos.corrections.revising import revise
from medic_jax.photos.describing import Group, describe
from medic_jax.photos.finding import Change, least_peak
from medic_jax.photos.naming import Namer
from medic_jax.photos.networks import Networks
from medic_jax.photos.odds import expit, logit
from medic_jax.photos.registration import Aligned, align
from medic_jax.photos.results import Findings
from medic_jax.photos.screens.comparison import compare_pages
from medic_jax.photos.screens.describing import Describer
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.recognition import are_pages, is_retouched
from medic_jax.photos.screens.signs import read_sign
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import LOOKS, UNRELATED

# With low sensitivity, a photograph's change needs this probability and this share of the picture,
_SURE, _SIZABLE = 0.99, 0.002
_LOW_TOLERANCE = 2.5  # and a page's must be this many times as strong.
_MISSED = 0.01  # The probability of a change on a page where none is found.
_MANY = 6  # If a page has so many elements, and few are found again, it may have been turned.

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
    """A trained model for photographs.

    Args:
        nouns: The names that it may give objects, in place of the built-in ones.
        memory: What it has learned from a user's corrections.
    """

    def __init__(
        self,
        trained: TrainedLocator,
        nouns: Sequence[str] | None = None,
        memory: Memory | None = None,
    ) -> None:
        self._networks, self._calibration = Networks(trained), trained.calibration
        self._namer, self._memory = Namer(self._networks, nouns), memory

    def __call__(self, pictures: Pictures, options: Options) -> Result:
        # Corrections may be about faint changes, of which a coarse view shows no trace.
        found = self.examine(pictures, options.sensitivity, may_glance=not self._memory)
        calibration = self._calibration
        is_identical, extract = not found.doubt, self._networks.features
        if memory := self._memory:
            found = dataclasses.replace(found, types=memory.types)
            if memory.knows(whole := scene(found, extract)):
                surveyed = survey(found, whole, extract, with_spots=options.sensitivity != "low")
                found, calibration = revise(surveyed, memory), memory.calibration or calibration
        result = found.result(heat_maps=options.heat_maps)
        confidence = calibration(result.signals) if calibration else None
        return dataclasses.replace(result, confidence=1.0 if is_identical else confidence)

    def survey(self, pictures: Pictures) -> Surveyed:
        """Describes a pair's regions, to learn from their corrections. It keeps no pictures."""
        found, extract = self.examine(pictures), self._networks.features
        surveyed = survey(found, scene(found, extract), extract)
        bare = dataclasses.replace(surveyed.findings, images=(), covered=None, maps=())
        return dataclasses.replace(surveyed, findings=bare)

    def examine(
        self, pictures: Pictures, sensitivity: Sensitivity = "normal", *, may_glance: bool = False
    ) -> Findings:
        before, after = np.asarray(pictures.before), np.asarray(pictures.after)
        if np.array_equal(before, after):
            return Findings((before, after), pictures.after.size, (), (), 0.0, {})
        old, new, is_low = Page.of(before), Page.of(after), sensitivity == "low"
        if are_pages(old, new):
            return self._pages(old, new, pictures, is_low)
        found = self._photographs(before, after, pictures, is_low, may_glance)
        # The network is trained to overlook a camera's specks. An exact copy has none.
        is_quiet = not (found.groups or found.unrelated or found.conditions or is_low)
        if is_quiet and is_retouched(old, new):
            exact = self._pages(old, new, pictures, is_low)
            return exact if exact.groups else found
        return found

    def _photographs(
        self,
        before: np.ndarray,
        after: np.ndarray,
        pictures: Pictures,
        is_low: bool,
        may_glance: bool,
    ) -> Findings:
        pair, size = align(before, after, self._networks.features), pictures.after.size
        margins, resized = framing.margins(pair, before.shape, after.shape, pictures.ignored)
        pair = pair.without(pictures.ignored)
        heat = difference(pair)
        seen = look(self._networks, pair, heat, may_glance=may_glance)
        maps, doubt = seen.maps, _below_peak(seen.maps, pair)
        shown = expit(maps.change), expit(maps.sides), pair.in_before_frame
        found = Findings(pair.images, size, (), (), doubt, {}, covered=pair.covered, maps=shown)
        unrelated = float(expit(maps.looks[:, LOOKS.index(UNRELATED)].mean()))
        if unrelated > 0.5 and not pair.registered:
            return dataclasses.replace(found, unrelated=unrelated)
        changes = look_closer(self._networks, pair, heat, seen, may_glance=may_glance)
        changes = [x for x in changes if not is_low or _is_clear(x)]
        return dataclasses.replace(
            found,
            groups=[*margins, *self._describe(pair, changes)],
            conditions=(*_look(maps), *(resized or pair.conditions)),
            signals={
                "log_conditions": log(float(expit(abs(maps.looks)).min())),
                "log_agreement": log(max(pair.agreement, 0.05)),
            },
        )

    def _describe(self, pair: Aligned, changes: Sequence[Change]) -> list[Group]:
        """Writing that changed is read, if it is legible."""
        signs, others = list[Group](), list[Change]()
        for change in changes:
            if change.kind == "writing" and (sign := read_sign(pair.images, change)):
                signs += [x for x in sign if x.clause not in (known.clause for known in signs)]
            else:
                others.append(change)
        groups = [*signs, *describe(self._namer, pair.images, others)]
        return sorted(groups, key=lambda group: -sum(change.weight for change in group.changes))

    def _pages(self, old: Page, new: Page, pictures: Pictures, is_low: bool) -> Findings:
        tolerance = _LOW_TOLERANCE if is_low else 1
        found = compare_pages(old, new, pictures.ignored, tolerance)
        conditions = framing.resized(found.old.grey.shape, found.new.grey.shape)
        elements = len(found.new.elements)
        if elements >= _MANY and len(found.kept.boxes) < 0.7 * elements:
            pair = align(old.pixels, new.pixels, self._networks.features)
            if pair.is_turned:
                warped = Page.of(np.where(pair.covered[..., None], *pair.images))
                turned = compare_pages(warped, Page.of(pair.images[1]), pictures.ignored, tolerance)
                if len(turned.kept.boxes) > 1.2 * len(found.kept.boxes):
                    found, conditions = turned, pair.conditions or ("viewpoint",)
        groups = Describer(self._namer, found, pictures.backdrop).groups()
        # Words that were read are more often right than the name of anything else on a page.
        signals = {"unread_on_page": float(any(not x.text for x in found.findings))}
        images, size = (old.pixels, new.pixels), pictures.after.size
        covered = None if pictures.ignored is None else ~pictures.ignored
        return Findings(images, size, groups, conditions, _MISSED, signals, covered=covered)


def _is_clear(change: Change) -> bool:
    return change.probability > _SURE and change.weight > _SIZABLE


def _below_peak(maps: Maps, pair: Aligned) -> float:
    """The highest probability of a change, with odds scaled so that the least peak is a half."""
    return float(expit(maps.change.max() - logit(least_peak(pair.agreement))))


def _look(maps: Maps) -> tuple[str, ...]:
    """The likeliest look, if any is likely. Night, say, would otherwise also be darker."""
    logits = np.where(np.equal(LOOKS, UNRELATED)[None], -np.inf, maps.looks)
    side, index = divmod(int(logits.argmax()), len(LOOKS))
    name = LOOKS[index]
    return (name if side else OPPOSITES.get(name, name),) if logits.max() > 0 else ()
