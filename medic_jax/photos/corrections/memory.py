"""A memory of corrected regions, and the two routers that read it.

As in MEDIC, one router asks whether a region changed, and another how. Each type's regions are
its expert, which supplies the noun, the wording and the box's margin. The routers predict only how
the truth departs from what the network said, so whatever is unlike the memory keeps its answer.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.photos.corrections.candidates import Candidate, Keys
from medic_jax.photos.corrections.lessons import Lesson
from medic_jax.photos.corrections.regression import Regression, distances, take
from medic_jax.photos.corrections.wording import is_built_in
from medic_jax.photos.sentences import Thing
from medic_jax.storage.calibration import Calibration
from medic_jax.text.taxonomy import NO_CHANGE, PHOTO_TYPES

BUILT_IN = PHOTO_TYPES[:-1]

# Cosines of frozen features. Pictures need the first to be like corrected ones at all. A region
# needs the others to take a remembered region's type, and to be dismissed like one.
_FAMILIAR, _SAME_TYPE, _DISMISSED = 0.6, 0.4, 0.6
# An object needs a cosine in this range to take a remembered noun: more, the surer its own is.
_SAME_NOUN = (0.55, 0.7)
_TEMPERATURE = 0.03
_KEEP_OBJECT = ("color", "texture", "move")  # Both pictures show the same one.
_NEAR = 0.15  # Of the picture's sides.
# With fewer true changes than this, the router cannot know what sets a false alarm apart, so a
# region is dismissed only in the place of one.
_ENOUGH_CHANGES = 10


class Verdict(NamedTuple):
    """What the memory makes of a candidate.

    Attributes:
        types: The probability of each, or None if it does not count as a change.
        is_known: Whether it resembles a remembered region of its likeliest type.
    """

    probability: float
    types: dict[str, float] | None = None
    is_known: bool = False
    nouns: tuple[str, str] = ("", "")
    template: str = ""
    margin: float | None = None


@dataclasses.dataclass(frozen=True)
class Memory:
    """Each of `keys`, `lessons` and `pairs` has a row for each corrected region.

    Attributes:
        pairs: The digest of the pair that the region is in.
        trust: How often the network's own type was right, which is its weight in the answer.
        phrases: The user's usual words for each place, and for `no_change`.
        calibration: Gives the confidence of the captions that this memory has a say in.
    """

    keys: Keys
    lessons: Sequence[Lesson]
    pairs: Sequence[str]
    phrases: Mapping[str, str]
    trust: float
    change_router: Regression
    type_router: Regression | None
    calibration: Calibration | None = None

    @classmethod
    def fit(
        cls,
        keys: Keys,
        lessons: Sequence[Lesson],
        pairs: Sequence[str],
        phrases: Mapping[str, str],
    ) -> "Memory":
        keys = {name: x.astype(np.float16) for name, x in keys.items()}
        labels = np.array([x.type for x in lessons])
        changed, types = labels != NO_CHANGE, _types(lessons)
        change_router = Regression.fit(keys, changed[:, None] - _reported(keys))
        truth, own = labels[changed, None] == np.array(types)[None], take(keys, changed)
        said = _said(own, types)
        trust = float((np.sum(truth * said) + 0.5) / (said.sum() + 0.5))
        type_router = Regression.fit(own, truth - trust * said) if changed.any() else None
        return cls(keys, lessons, pairs, phrases, trust, change_router, type_router)

    @functools.cached_property
    def types(self) -> tuple[str, ...]:
        """The built-in types of change, and then the user's."""
        return _types(self.lessons)

    def knows(self, scene: np.ndarray) -> bool:
        """Whether a pair with this `scene` key is like any that was corrected."""
        return bool((self.keys["scene"] @ scene).max() >= _FAMILIAR)

    def read(self, candidates: Sequence[Candidate]) -> list[Verdict]:
        if not candidates:
            return []
        keys = {name: np.stack([x.keys[name] for x in candidates]) for name in self.keys}
        changed = self._labels != NO_CHANGE
        counts = (_reported(keys) + self.change_router(keys, self.keys))[:, 0]
        said = _said(keys, self.types)
        scores = self.trust * said
        if self.type_router:
            scores += self.type_router(keys, take(self.keys, changed))
        # [candidate, its picture, remembered region, its picture]
        looks = np.stack([keys["old"], keys["new"]], 1)
        cosines = np.tensordot(looks, self._looks, (2, 2))
        near = distances(keys["place"], self.keys["place"]) < _NEAR**2
        rows = zip(candidates, counts, said, scores, cosines, near, strict=True)
        return [self._verdict(*row) for row in rows]

    def _verdict(
        self,
        candidate: Candidate,
        counts: float,
        said: np.ndarray,
        scores: np.ndarray,
        cosines: np.ndarray,
        near: np.ndarray,
    ) -> Verdict:
        def resembles(rows: np.ndarray) -> float:
            """Each of its two crops must be like one in these rows."""
            return float(cosines[:, rows].max((1, 2), initial=-1).min())

        dismissed = self._labels == NO_CHANGE
        if candidate.change.text or np.sum(~dismissed) < _ENOUGH_CHANGES:
            dismissed &= near
        if candidate.change.text:  # Any digits look alike, so they must be on the same line.
            _, top, _, bottom = candidate.change.box
            dismissed &= abs(self.keys["place"][:, 1] - (top + bottom) / 2) < bottom - top
        if counts < 0.5 and (not candidate.clause or resembles(dismissed) >= _DISMISSED):
            return Verdict(float(np.clip(counts, 0.01, 0.49)))
        is_open = [resembles(self._labels == name) >= _SAME_TYPE for name in self.types]
        if not any(is_open):
            scores = said
        scores = np.where(is_open, scores, np.minimum(scores, said)).clip(0)
        if not scores.any():
            return Verdict(float(np.clip(counts, 0.01, 0.49)))
        kind = self.types[scores.argmax()]
        own = np.flatnonzero(self._labels == kind)
        margins = [x for n in own.tolist() if (x := self.lessons[n].margin) is not None]
        template = self._template(kind, own[np.argsort(-cosines[:, own].sum((0, 2)))])
        is_known = is_open[scores.argmax()]
        return Verdict(
            probability=float(np.clip(counts, 0.5, 0.99)),
            types=dict(zip(self.types, (scores / scores.sum()).tolist(), strict=True)),
            is_known=is_known,
            nouns=(
                self._noun(candidate, kind, 0, cosines),
                self._noun(candidate, kind, 1, cosines),
            ),
            # A sentence with no field for its subject may name the remembered object.
            template=template if is_known or "it}" in template else "",
            margin=float(np.median(margins)) if len(margins) > len(own) / 2 else None,
        )

    def _noun(self, candidate: Candidate, kind: str, side: int, cosines: np.ndarray) -> str:
        """Remembered objects vote by their cosine. It is empty if none is alike."""
        if kind in self._fixed_nouns:
            return self._fixed_nouns[kind]
        own = (candidate.clause.old, candidate.clause.new)[side] if candidate.clause else Thing()
        least = np.interp(own.probability if own.noun else 0, (0, 1), _SAME_NOUN)
        shown, named = cosines if kind in _KEEP_OBJECT else cosines[[side]], self._nouns != ""
        if shown[:, named].max(initial=-1) < least:
            return ""
        names, index = np.unique(self._nouns[named], return_inverse=True)
        votes = [np.bincount(index, np.exp(x / _TEMPERATURE)) for x in shown[:, named]]
        return str(names[np.prod(votes, 0).argmax()])

    def _template(self, kind: str, nearest: np.ndarray) -> str:
        """A new type that has no usual wording gets that of the nearest region."""
        if (usual := self.usual_template(kind)) or kind in BUILT_IN:
            return usual
        plain = f"something has changed ${{at}}: {kind.replace('_', ' ').replace('$', '$$')}"
        return next((x for n in nearest if (x := self.lessons[n].template)), plain)

    def usual_template(self, kind: str) -> str:
        """The wording of most of a type's captions, unless that is the network's own."""
        counts = collections.Counter(
            x.template for x in self.lessons if x.type == kind and x.template
        )
        usual, count = next(iter(counts.most_common(1)), ("", 0))
        return usual if count >= max(2, counts.total() / 2) and not is_built_in(usual) else ""

    @functools.cached_property
    def nouns(self) -> set[str]:
        return {noun for x in self.lessons for noun in x.nouns if noun}

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return np.array([x.type for x in self.lessons])

    @functools.cached_property
    def _nouns(self) -> np.ndarray:
        return np.array(
            [("", "") if x.type in self._fixed_nouns else x.nouns for x in self.lessons]
        )

    @functools.cached_property
    def _fixed_nouns(self) -> dict[str, str]:
        """A new type that always had one noun, as in "a track is broken", keeps it to itself."""
        new = self.types[len(BUILT_IN) :]
        nouns = {name: {x.nouns[1] for x in self.lessons if x.type == name} - {""} for name in new}
        return {name: own.pop() for name, own in nouns.items() if len(own) == 1}

    @functools.cached_property
    def _looks(self) -> np.ndarray:
        return np.stack([self.keys["old"], self.keys["new"]], 1).astype(np.float32)


def _types(lessons: Sequence[Lesson]) -> tuple[str, ...]:
    return (*BUILT_IN, *sorted({x.type for x in lessons} - set(PHOTO_TYPES)))


def _reported(keys: Keys) -> np.ndarray:
    return keys["evidence"][:, :1].astype(float)


def _said(keys: Keys, types: Sequence[str]) -> np.ndarray:
    """The network's own probability of each of `types`."""
    return np.pad(keys["types"].astype(float), ((0, 0), (0, len(types) - len(BUILT_IN))))
