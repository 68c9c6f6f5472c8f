"""Turns changes into a caption, with one clause template for each type."""

import dataclasses
import re
import textwrap
from collections.abc import Sequence

import numpy as np

from medic_jax.captioning.regions import Box, Text
from medic_jax.captioning.result import NOTHING

DIFFERENT_SCENES = "the pictures show two different scenes"

CONDITIONS = {
    "darker": "the picture is darker",
    "brighter": "the picture is brighter",
    "night": "it is now night",
    "day": "it is now day",
    "snow": "snow has fallen",
    "thaw": "the snow has gone",
    "haze": "it is now hazy",
    "clearer": "the haze has cleared",
    "black_and_white": "the picture is now black and white",
    "colorized": "the picture is now in color",
    "blurred": "the picture is blurred",
    "sharper": "the picture is sharper",
    "style": "the picture is in another style",
    "recolored": "the colors of the whole picture are different",
    "rotated": "the picture is rotated",
    "mirrored": "the picture is mirrored",
    "viewpoint": "the viewpoint is different",
    "taller": "the picture is taller",
    "shorter": "the picture is shorter",
    "wider": "the picture is wider",
    "narrower": "the picture is narrower",
}

_UNCOUNTABLE = re.compile(
    "bacon|bread|broccoli|butter|celery|cereal|cheese|chocolate|coffee|corn|fire|fog|garlic|ginger|"
    "glue|graffiti|grass|hair|ham|honey|ice|ice cream|jam|juice|ketchup|lettuce|lightning|litter|"
    "lotion|milk|moss|mud|nail polish|pasta|popcorn|rice|rubble|rust|sand|scaffolding|shampoo|"
    "smoke|snow|soap|soup|spinach|sushi|tape|tea|text|toast|toilet paper|toothpaste|water|wine|"
    "yarn|food|clothing|furniture"
)
_PLURAL = re.compile(r".*([^sua]s|peas|pajamas)(?<!lens)|dice")
_STARTS_WITH_VOWEL = re.compile(r"(?!uni|us[be]|uk|ut|eu)[aeiou]|hour")
_IRREGULAR = dict(
    pair.split(":")
    for pair in [
        "person:people",
        "child:children",
        "mouse:mice",
        "goose:geese",
        "foot:feet",
        "knife:knives",
        "leaf:leaves",
        "shelf:shelves",
        "scarf:scarves",
        "wolf:wolves",
        "cactus:cacti",
        "tomato:tomatoes",
        "potato:potatoes",
        "snowman:snowmen",
        "sheep:sheep",
        "deer:deer",
        "moose:moose",
        "fish:fish",
        "goldfish:goldfish",
    ]
)
_NUMBERS = ["no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_LONGEST_QUOTE = 32  # In characters. A region has the whole text.
_MOST_EXACT = 8  # A larger count is rounded.
_PLACES = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)


@dataclasses.dataclass(frozen=True)
class Thing:
    """An object in one image. An attribute that could not be determined is None."""

    noun: str | None = None
    color: str | None = None
    probability: float = dataclasses.field(default=1.0, compare=False)  # Of its likeliest noun.

    def phrase(self, *, known: bool) -> str:
        if not self.noun:
            return f"something {self.color or ''}".strip()
        words = f"{self.color or ''} {self.noun}".strip()
        return f"the {words}" if known else with_article(words, self.noun)

    @property
    def has(self) -> str:
        return "have" if self.noun and _PLURAL.fullmatch(self.noun) else "has"


def with_article(words: str, noun: str = "") -> str:
    """Adds "a" or "an" to `words`, unless their final `noun` is plural or uncountable."""
    if _PLURAL.fullmatch(noun or words) or _UNCOUNTABLE.fullmatch(noun or words):
        return words
    return f"{'an' if _STARTS_WITH_VOWEL.match(words) else 'a'} {words}"


def place(box: Box) -> str:
    """Names the ninth of the image that holds the box's centre."""
    left, top, right, bottom = box
    return _PLACES[min(int(1.5 * (top + bottom)), 2)][min(int(1.5 * (left + right)), 2)]


def centre(name: str) -> tuple[float, float]:
    """The middle of the ninth that `place` calls so."""
    row, column = np.argwhere(np.equal(_PLACES, name))[0].tolist()
    return (column + 0.5) / 3, (row + 0.5) / 3


def plural(noun: str) -> str:
    """Forms such as "buses" and "bottles of wine". A noun that has no plural stays as it is."""
    if _PLURAL.fullmatch(noun) or _UNCOUNTABLE.fullmatch(noun):
        return noun
    head, of, rest = noun.partition(" of ")
    start, space, last = head.rpartition(" ")
    regular = re.sub("(?<=[^aeiou])y$", "ie", last) + "e" * bool(re.search("(s|x|z|ch|sh)$", last))
    return f"{start}{space}{_IRREGULAR.get(last, f'{regular}s')}{of}{rest}"


@dataclasses.dataclass(frozen=True)
class Clause:
    """One change, or several like ones.

    Attributes:
        type: None says only that something changed.
        origin: Where a moved object was.
        is_land: Whether the objects are buildings, which are built and pulled down.
        is_counted: Whether each box holds one object.
        text: The words that changed.
        label: The words by which a reader knows the object.
    """

    type: str | None
    old: Thing
    new: Thing
    boxes: tuple[Box, ...]
    origin: Box | None = None
    is_land: bool = False
    is_counted: bool = True
    text: Text | None = None
    label: str = ""
    is_over_text: bool = False

    @property
    def noun(self) -> str | None:
        return self.new.noun or self.old.noun

    def __str__(self) -> str:
        return self._one() if len(self.boxes) == 1 and self.is_counted else self._several()

    def _one(self) -> str:
        kind, old, new, (box,) = self.type, self.old, self.new, self.boxes
        there = place(box)
        where, label = at(there), self._label
        if kind == "text" and self.text:
            before, after = map(_quoted, self.text)
            if all(self.text):
                return f"the text {where} has changed from {before} to {after}"
            edit = f"gained {after}" if self.text.after else f"lost {before}"
            return f"the text {where} has {edit}"
        is_quoted = self.noun == "text" and bool(self.label)
        if kind == "add":
            verb = "been built" if self.is_land else "appeared"
            verb += " over the text" * self.is_over_text
            return f"{new.phrase(known=is_quoted)}{label} {new.has} {verb} {where}"
        if kind == "drop":
            return f"{old.phrase(known=is_quoted)}{label} {old.has} disappeared from the {there}"
        if kind == "move":
            mover = new.phrase(known=True) + label
            if self.origin and place(self.origin) == there:
                way = _direction(self.origin, box, is_rigid=is_quoted)
                return f"{mover} {where} {new.has} moved {way}".strip()
            start = f"from the {place(self.origin)} " if self.origin else ""
            return f"{mover} {new.has} moved {start}to the {there}"
        if kind == "replace":
            other = new.phrase(known=False) if new != Thing() else "something else"
            return f"{old.phrase(known=True)} {where} {old.has} been replaced by {other}"
        subject = Thing(self.noun)
        changed = f"{subject.phrase(known=True)}{label} {where} {subject.has} changed"
        if kind == "color" and new.color and new.color != old.color:
            return f"{changed} color {f'from {old.color} ' if old.color else ''}to {new.color}"
        return f"{changed} {kind or ''}".strip()

    @property
    def _label(self) -> str:
        if not self.label:
            return ""
        link = {"text": "", "background": " of the text"}.get(self.noun or "", " with the text")
        return f"{link} {_quoted(self.label)}"

    def _several(self) -> str:
        noun = (self.old.noun if self.type == "replace" else self.noun) or "thing"
        verb = {
            "add": "been built" if self.is_land else "appeared",
            "drop": "left" if noun == "person" else "disappeared",
            "move": "moved",
            "replace": "been replaced",
        }.get(self.type or "", f"changed {self.type or ''}".strip())
        number, (there, *others) = count(len(self.boxes)), set(map(place, self.boxes))
        if plural(noun) == noun and noun not in _IRREGULAR:
            return f"{noun} {Thing(noun).has} {verb} in {number} places"
        subject = f"{number} {plural(noun)}" if self.is_counted else plural(noun)
        if others or self.type == "move":
            return f"{subject} have {verb}"
        is_new = self.type == "add"
        return (
            f"{subject} have {verb} {at(there)}" if is_new else f"{subject} {at(there)} have {verb}"
        )


def caption(clauses: Sequence[Clause], omitted: int, conditions: Sequence[str]) -> str:
    """Joins the clauses, counts the `omitted` changes that have none, and adds the conditions."""
    more = "is one smaller change" if omitted == 1 else f"are {count(omitted)} smaller changes"
    changes = _listed([*map(str, clauses), *[f"there {more}"] * bool(omitted)])
    whole = _listed([CONDITIONS[name] for name in conditions])
    if changes:
        return f"{changes}; {whole}" if whole else changes
    return f"{whole}; nothing else has changed" if whole else NOTHING


def _quoted(words: str) -> str:
    first, *rest = textwrap.wrap(words, _LONGEST_QUOTE) or [""]
    return f'"{first.rstrip(".")}..."' if rest else f'"{first}"'


def _listed(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def at(place: str) -> str:
    return f"{'in' if place == 'middle' else 'at'} the {place}"


def count(number: int) -> str:
    if number <= _MOST_EXACT:
        return _NUMBERS[number]
    rounded = 5 * round(number / 5)
    return f"about {_NUMBERS[rounded] if rounded < len(_NUMBERS) else rounded}"


def _direction(origin: Box, box: Box, *, is_rigid: bool) -> str:
    """It is empty for an object that turned or bent where it stood."""
    (old, new) = np.reshape([origin, box], (2, 2, 2))
    across, down = shift = new.mean(0) - old.mean(0)
    if not is_rigid and (abs(shift) < 0.15 * np.ptp(new, axis=0)).all():
        return ""
    if abs(across) > abs(down):
        return "right" if across > 0 else "left"
    return "down" if down > 0 else "up"
