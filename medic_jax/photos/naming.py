"""Names the object in a box, and its colour."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from medic_jax.captioning.regions import Box, in_pixels
from medic_jax.photos.networks import Networks
from medic_jax.photos.sentences import Thing
from medic_jax.photos.vocabulary import Vocabulary, built_in_headings
from medic_jax.pretrained import siglip

_LOGIT_SCALE = 117.3  # SigLIP's learned value.
# A noun needs this probability. Unless it also leads every unrelated noun by the first factor, the
# object is looked at again in its surroundings, after which the second will do.
_MIN_PROBABILITY, _CLEAR_LEAD, _MIN_LEAD = 0.2, 3, 1.5
_CANDIDATES = 3
_LEGIBLE = 20  # In pixels. Any name for a smaller object would be a guess.
_MIN_COLOR_SHARE = 0.7
_MAX_LOGIT_GAP = 4  # How far the user's best noun may score below the best built-in one.

# SigLIP prefers specific nouns, but the general noun is right more often, so that is reported.
_SPECIFIC_NOUNS = {
    "person": "man, woman, child, pedestrian, man walking, woman walking, worker, cyclist",
    "car": "taxi, sedan, hatchback, suv, minivan, police car, race car, limousine, toy car, "
    "car seen from above",
    "truck": "pickup truck",
    "bird": "flock of birds, bird in flight",
    "dog": "puppy",
    "cat": "kitten",
}
_GENERAL = {kind: noun for noun, kinds in _SPECIFIC_NOUNS.items() for kind in kinds.split(", ")}
# If no one noun is likely, but those under one heading together are, this vaguer word is used.
VAGUE_NOUNS = {
    "People": "person",
    "Animals": "animal",
    "Vehicles": "vehicle",
    "Food and drink": "food",
}
_MIN_VAGUE_PROBABILITY = 0.6
# SigLIP has no prior for how often an object is photographed, so common nouns get a logit bonus.
_COMMON_BONUS = 1.5
_COMMON = (
    "person, dog, cat, bird, horse, cow, sheep, car, truck, van, bus, bicycle, motorcycle, boat, "
    "airplane, train, building, house, tree, plant, flower, sign, door, window, chair, sofa, "
    "table, bed, lamp, clock, painting, poster, pillow, vase, cup, mug, glass, bottle, can, plate, "
    "bowl, fork, knife, spoon, apple, banana, orange, cake, pizza, sandwich, shoe, hat, glasses, "
    "bag, backpack, suitcase, umbrella, key, phone, laptop, television, book, pen, box, parcel, "
    "ball, toy, text, number"
)
# These nouns get no colour, which would be read as a skin colour.
_PEOPLE = ("person", "baby", "crowd", "motorcyclist", "astronaut", "face", "hand", "foot")
WRITING = ("text", "number")  # Nor do these, whose pixels are mixed with the background's.
_HUE_NAMES = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "red")
_HUE_BOUNDS = (12, 42, 68, 170, 255, 295, 340)  # In degrees, between each name and the next.


class Subject(NamedTuple):
    """The object in `box` of an `image` that the `other` picture lacks. `mask` spans the box."""

    image: np.ndarray
    other: np.ndarray
    box: Box
    mask: np.ndarray

    @property
    def pixels(self) -> float:
        """The length of its longer side."""
        return (np.ptp(np.reshape(self.box, (2, 2)), axis=0) * self.image.shape[1::-1]).max()


class Namer:
    """Names objects zero-shot with SigLIP, from `nouns` or by default the built-in nouns."""

    def __init__(self, networks: Networks, nouns: Sequence[str] | None = None) -> None:
        self._networks, self._built_in = networks, Vocabulary.built_in()
        self._custom = Vocabulary.of(nouns) if nouns else None
        general = [_GENERAL.get(noun, noun) for noun in self._built_in.nouns]
        self._names, self._name_index = np.unique(general, return_inverse=True)
        self._prior = np.exp(_COMMON_BONUS * np.isin(self._names, _COMMON.split(", ")))
        self._heads = np.array([name.split()[-1] for name in self._names])
        headings = built_in_headings()
        self._vague = np.array([VAGUE_NOUNS.get(headings[name], "") for name in self._names])
        self.has_own_nouns = bool(nouns)

    def __call__(self, subjects: Sequence[Subject]) -> list[Thing]:
        """Names all the objects in two passes of SigLIP, the second for the doubtful ones."""
        colors = [color_name(_inside(*subject)) for subject in subjects]
        legible = {n: x for n, x in enumerate(subjects) if x.pixels >= _LEGIBLE}
        close = self._embed(legible, 1.1, stretch=2)
        doubtful = [n for n, x in close.items() if not self._is_clear(self._odds(x), _CLEAR_LEAD)]
        wider = self._embed({n: subjects[n] for n in doubtful}, 1.7, stretch=1)
        return [
            self._name(close[n], wider.get(n), color) if n in close else Thing(None, color)
            for n, color in enumerate(colors)
        ]

    def _embed(
        self, subjects: dict[int, Subject], scale: float, *, stretch: float
    ) -> dict[int, np.ndarray]:
        crops = [_crop(x.image, x.box, scale, stretch=stretch) for x in subjects.values()]
        embeddings = self._networks.embed(crops)
        return {n: _LOGIT_SCALE * x for n, x in zip(subjects, embeddings, strict=True)}

    def _name(self, embedding: np.ndarray, wider: np.ndarray | None, color: str | None) -> Thing:
        odds = self._odds(embedding)
        if wider is not None:
            # The surroundings may settle a doubt, but not put a noun of their own first.
            is_candidate = odds >= np.sort(odds)[-_CANDIDATES]
            odds = self._odds(embedding := (embedding + wider) / 2)
            odds *= is_candidate[odds.argmax()]
        likeliest, probability = str(self._names[odds.argmax()]), float(odds.max())
        noun = likeliest if self._is_clear(odds, _MIN_LEAD) else None
        shares = {x: odds[self._vague == x].sum() for x in VAGUE_NOUNS.values()}
        if not noun and max(shares.values()) >= _MIN_VAGUE_PROBABILITY:
            noun = likeliest = max(shares, key=shares.__getitem__)
            probability = float(shares[noun])
        if self._custom:
            logits, custom = (x.logits(embedding) for x in (self._built_in, self._custom))
            fits = custom.max() > logits.max() - _MAX_LOGIT_GAP
            noun = self._custom.nouns[custom.argmax()] if fits else None
            if likeliest in self._custom.nouns and not noun:
                noun = likeliest
            elif noun and noun != likeliest:  # It competes with the user's others and that one.
                rivals = np.append(custom, logits.max())
                probability = float(1 / np.exp(rivals - custom.max()).sum())
        is_said = likeliest not in _PEOPLE + WRITING and color not in (noun or "").split()
        return Thing(noun, color if is_said else None, probability)

    def _odds(self, embedding: np.ndarray) -> np.ndarray:
        """The probability of each general noun."""
        logits = self._built_in.logits(embedding)
        odds = np.bincount(self._name_index, np.exp(logits - logits.max())) * self._prior
        return odds / odds.sum()

    def _is_clear(self, odds: np.ndarray, lead: float) -> bool:
        rival = odds[self._heads != self._heads[odds.argmax()]].max()
        return bool(odds.max() >= max(_MIN_PROBABILITY, lead * rival))


def color_name(colors: np.ndarray) -> str | None:
    """The basic colour that most of the uint8 pixels [N, 3] have, if there is one."""
    hsv = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    hue, saturation, value = hsv[0].T
    names = np.array(_HUE_NAMES)[np.digitize(hue, _HUE_BOUNDS)]
    is_dull = (saturation < 0.2) | (saturation * value < 0.1)
    rules = {
        "black": (value < 0.2) | (is_dull & (value < 0.25)),
        "white": is_dull & (value > 0.72),
        "gray": is_dull & (value > 0.35) & (value < 0.6),
        "": is_dull | (saturation < 0.3) | (abs(hue - 42) < 4),  # These depend on lighting.
        "brown": (names == "orange") & (value < 0.65),
        "pink": (names == "red") & (saturation < 0.5) & (value > 0.7),
    }
    found, counts = np.unique(np.select([*rules.values()], [*rules], names), return_counts=True)
    name = str(found[counts.argmax()])
    return name if name and counts.max() >= _MIN_COLOR_SHARE * len(hue) else None


def _inside(image: np.ndarray, other: np.ndarray, box: Box, mask: np.ndarray) -> np.ndarray:
    """A sample [N, 3] of the object's pixels: those within the mask that clearly differ."""
    left, top, right, bottom = in_pixels(box, (image.shape[1], image.shape[0]))
    window = np.s_[top:bottom, left:right]
    pixels, others, inside = (
        cv2.resize(x, (48, 48), interpolation=cv2.INTER_NEAREST)
        for x in (image[window], other[window], mask.astype(np.uint8))
    )
    difference = cv2.absdiff(pixels, others).max(-1) * inside
    return pixels[difference >= 0.4 * np.quantile(difference, 0.95)]


def _crop(image: np.ndarray, box: Box, scale: float, *, stretch: float) -> np.ndarray:
    """Crops the enlarged box, and widens it until SigLIP's square needs at most this `stretch`."""
    size = np.array(image.shape[1::-1])
    start, end = np.reshape(box, (2, 2)) * [size]
    sides = scale * (end - start)
    sides = np.minimum(np.maximum(sides, max(sides.max() / stretch, 32)), size)
    start = np.clip((start + end - sides) / 2, 0, size - sides)
    (left, top), (right, bottom) = start.astype(int), np.ceil(start + sides).astype(int)
    crop = Image.fromarray(image[top:bottom, left:right])
    return np.asarray(crop.resize((siglip.IMAGE_SIZE,) * 2, Image.Resampling.BICUBIC))
