"""Names the object in a box, and its colour."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from medic_jax.captioning.regions import Box
from medic_jax.photos.networks import Networks
from medic_jax.photos.sentences import Thing
from medic_jax.photos.vocabulary import Vocabulary
from medic_jax.pretrained import siglip

_LOGIT_SCALE = 117.3  # SigLIP's own.
_LEAST_PROBABILITY, _LEAST_COLOR_SHARE = 0.2, 0.55
_MOST_DEFICIT = 4  # How far, in logits, a user's best noun may lie below the best built-in one.

# SigLIP prefers the most specific words that might apply. The general noun is more often true.
_KINDS = {
    "person": "man, woman, child, pedestrian, man walking, woman walking, worker, cyclist",
    "car": "taxi, sedan, hatchback, suv, minivan, police car, race car, limousine, toy car, "
    "car seen from above",
    "truck": "pickup truck",
    "bird": "flock of birds, bird in flight",
    "dog": "puppy",
    "cat": "kitten",
}
_GENERAL = {kind: noun for noun, kinds in _KINDS.items() for kind in kinds.split(", ")}
# SigLIP does not know how often a thing is photographed, so these get a head start in logits.
_HEAD_START = 1.5
_COMMON = (
    "person, dog, cat, bird, horse, cow, sheep, car, truck, van, bus, bicycle, motorcycle, boat, "
    "airplane, train, building, house, tree, plant, flower, sign, door, window, chair, sofa, "
    "table, bed, lamp, clock, painting, poster, pillow, vase, cup, mug, glass, bottle, can, plate, "
    "bowl, fork, knife, spoon, apple, banana, orange, cake, pizza, sandwich, shoe, hat, glasses, "
    "bag, backpack, suitcase, umbrella, key, phone, laptop, television, book, pen, box, parcel, "
    "ball, toy, text, number"
)
# A colour before these would be read as that of the skin.
_PEOPLE = ("person", "baby", "crowd", "motorcyclist", "astronaut", "face", "hand", "foot")
WRITING = ("text", "number")  # Its pixels are mixed with those of the page.
_HUES = {
    12: "red",
    42: "orange",
    68: "yellow",
    170: "green",
    255: "blue",
    295: "purple",
    340: "pink",
}


class Namer:
    """Chooses among `nouns`, or by default among the built-in ones."""

    def __init__(self, networks: Networks, nouns: Sequence[str] | None = None) -> None:
        self._networks, self._built_in = networks, Vocabulary.built_in()
        self._own = Vocabulary.of(nouns) if nouns else None
        said = [_GENERAL.get(noun, noun) for noun in self._built_in.nouns]
        self._names, self._name_of = np.unique(said, return_inverse=True)
        self._prior = np.exp(_HEAD_START * np.isin(self._names, _COMMON.split(", ")))

    def __call__(self, image: np.ndarray, box: Box, colors: np.ndarray) -> Thing:
        """For the object in `box`, whose pixels are `colors` [N, 3]."""
        embedding = _LOGIT_SCALE * self._networks.embed(_crop(image, box))
        logits = self._built_in.embeddings @ embedding
        odds = np.bincount(self._name_of, np.exp(logits - logits.max())) * self._prior
        likeliest = str(self._names[odds.argmax()])
        noun = likeliest if odds.max() >= _LEAST_PROBABILITY * odds.sum() else None
        if self._own:
            own = self._own.embeddings @ embedding
            noun = (
                self._own.nouns[own.argmax()] if own.max() > logits.max() - _MOST_DEFICIT else None
            )
            if likeliest in self._own.nouns and not noun:
                noun = likeliest
        color = None if likeliest in _PEOPLE + WRITING else color_name(colors)
        return Thing(noun, None if color in (noun or "").split() else color)


def color_name(colors: np.ndarray) -> str | None:
    """The basic colour that most of the uint8 pixels [N, 3] have, if there is one."""
    hsv = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    hue, saturation, value = hsv[0].T
    names = np.array([*_HUES.values(), "red"])[np.digitize(hue, list(_HUES))]
    is_dull = (saturation < 0.2) | (saturation * value < 0.1)
    rules = {
        "black": (value < 0.2) | (is_dull & (value < 0.25)),
        "white": is_dull & (value > 0.72),
        "gray": is_dull & (value > 0.35) & (value < 0.6),
        "": is_dull | (saturation < 0.3) | (abs(hue - 42) < 4),  # The light may have decided.
        "brown": (names == "orange") & (value < 0.65),
        "pink": (names == "red") & (saturation < 0.5) & (value > 0.7),
    }
    found, counts = np.unique(np.select([*rules.values()], [*rules], names), return_counts=True)
    return (
        str(found[counts.argmax()]) or None
        if counts.max() >= _LEAST_COLOR_SHARE * len(hue)
        else None
    )


def _crop(image: np.ndarray, box: Box) -> np.ndarray:
    """The box with a small margin, stretched to SigLIP's square by no more than twofold."""
    size = np.array(image.shape[1::-1])
    start, end = np.reshape(box, (2, 2)) * [size]
    sides = 1.1 * (end - start)
    sides = np.minimum(np.maximum(sides, max(sides.max() / 2, 32)), size)
    start = np.clip((start + end - sides) / 2, 0, size - sides)
    (left, top), (right, bottom) = start.astype(int), np.ceil(start + sides).astype(int)
    crop = Image.fromarray(image[top:bottom, left:right])
    return np.asarray(crop.resize((siglip.IMAGE_SIZE,) * 2, Image.Resampling.BICUBIC))
