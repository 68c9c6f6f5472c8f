"""Taxonomies: the change types of each dataset, and the usual words for them."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from medic_jax.errors import unknown_choice

NO_CHANGE = "no_change"
NO_CHANGE_KEYS = ("nochange", "nochanges", "unchanged", "none")  # Without case or spacing.

Types = tuple[str, ...]
"""The distinct type names of one pair; empty if they are unknown."""


@dataclasses.dataclass(frozen=True)
class Taxonomy:
    """The change types of a dataset. MEDIC has one expert for each of `names`, in that order.

    Attributes:
        changes: The types of real change.
        asymmetric: The types that become another when the images are swapped, like add and drop.
        has_no_change: Whether a pair may show no change at all.
        multi_change: Whether a pair may show changes of several types at once.
    """

    changes: tuple[str, ...]
    asymmetric: tuple[str, ...] = ()
    has_no_change: bool = True
    multi_change: bool = False

    def __post_init__(self) -> None:
        if not self.changes or len(set(self.changes)) < len(self.changes):
            raise ValueError(f"A taxonomy needs distinct change types, not {self.changes}.")
        if NO_CHANGE in self.changes:
            raise ValueError(f"{NO_CHANGE!r} is not a change type; set has_no_change instead.")
        if unknown := set(self.asymmetric) - set(self.changes):
            raise ValueError(f"Asymmetric types {sorted(unknown)} are not in {self.changes}.")

    @property
    def names(self) -> tuple[str, ...]:
        """Every type: the changes, then no change if there is such a type."""
        return (*self.changes, NO_CHANGE) if self.has_no_change else self.changes

    @property
    def symmetric(self) -> tuple[bool, ...]:
        """For each of `names`, whether the type stays the same when the images are swapped."""
        return tuple(name not in self.asymmetric for name in self.names)

    def names_with(self, pairs: Iterable[Types]) -> Types:
        """Returns `names` followed by any other types in `pairs`, such as a left-out one."""
        others = {name for types in pairs for name in types}.difference(self.names)
        return (*self.names, *sorted(others))

    def without(self, name: str) -> "Taxonomy":
        return dataclasses.replace(
            self,
            changes=tuple(kept for kept in self.changes if kept != name),
            asymmetric=tuple(kept for kept in self.asymmetric if kept != name),
            has_no_change=self.has_no_change and name != NO_CHANGE,
        )

    def canonical(self, spelling: str) -> str:
        """Returns the type name for `spelling`, ignoring case and spacing, as in `No Change`."""
        by_key = {_key(name): name for name in self.names}
        for key in (_key(spelling), type_key(spelling)):
            if name := by_key.get(key) or by_key.get(_SYNONYMS.get(key, key)):
                return name
        raise unknown_choice("change type", spelling, self.names)


# The CLEVR datasets' own files use other names than the papers do.
_SYNONYMS = {"colour": "color", "material": "texture", "distractor": "nochange"}
_SYNONYMS |= dict.fromkeys(NO_CHANGE_KEYS, "nochange")


_OUTER_MARKS = " .,;:!?'\"`*\u2018\u2019\u201c\u201d\u201e«»。、「」"


def plain_name(name: str) -> str:
    """Undoes what keyboards do to a name: full-width and invisible letters, dashes, outer marks."""
    kinds = ((x, unicodedata.category(x)) for x in unicodedata.normalize("NFKC", name))
    plain = "".join("-" if kind == "Pd" else x for x, kind in kinds if kind != "Cf")
    return plain.strip(_OUTER_MARKS) or plain


def type_key(name: str) -> str:
    """Returns a value that is equal for the spellings of one type, such as `Add` and `add.`."""
    return _key(plain_name(name))


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


# The usual words for each type. A pattern matches the forms of one word.
_WORDS = {
    "add": r"add(ed|ition)? appear(s|ed)? insert(ed|ion)? new",
    "drop": r"drop(ped)? remov(e|ed|al) delet(e|ed|ion) disappear(s|ed|ance)? missing gone",
    "move": r"mov(e|ed|ement) relocat(e|ed|ion) displace(d|ment)? position location",
    "color": r"(re)?colou?r(ed)?",
    "texture": r"texture material",
    "replace": r"replace(d|ment)? substitut(e|ed|ion)",
    "illumination": r"illumination lighting",
    "resize": r"(re)?sized?",
    "change": r"change[ds]?",
    NO_CHANGE: r"no(difference)? same identical distractor",
}
_FILLERS = {"object", "change", "changed", "changes"}  # As in `object_removed` or `color_change`.


class Meaning(NamedTuple):
    type: str  # Such as `drop`, for both `removed` and `missing`.
    word: str  # It is the same for the forms of one word, such as `remove` and `removed`.


def meaning_of(name: str) -> Meaning:
    """Looks up a user's name for a type. A name that is not a usual word means only itself."""
    key = "".join(part for part in name.split("_") if part not in _FILLERS) or name
    for kind, words in _WORDS.items():
        for word in words.split():
            if re.fullmatch(word, key):
                return Meaning(kind, word)
    return Meaning(key, key)


UNTYPED = Taxonomy(("change",), has_no_change=False)
CLEVR = Taxonomy(changes=("color", "texture", "add", "drop", "move"), asymmetric=("add", "drop"))
SPOT_THE_DIFF = Taxonomy(changes=("add", "drop", "move"), asymmetric=("add", "drop"))
IMAGE_EDITING_REQUEST = Taxonomy(
    changes=("add", "drop", "replace", "background", "illumination", "style", "resize"),
    asymmetric=("add", "drop"),
    has_no_change=False,
)
LEVIR_CC = Taxonomy(changes=("change",))
PHOTOS = Taxonomy(changes=(*CLEVR.changes, "replace"), asymmetric=CLEVR.asymmetric)
# The types of that model's results. Writing that was replaced has the type `text`.
PHOTO_TYPES = (*PHOTOS.changes, "text", NO_CHANGE)
# What a type becomes with the images swapped.
REVERSED = {"add": "drop", "drop": "add"}
SWAPPED_TYPES = [PHOTOS.changes.index(REVERSED.get(name, name)) for name in PHOTOS.changes]

# What `photos` learns beside the types: the kind of thing that changed, and what one whole picture
# may be or have that the other is or has not.
KINDS = ("object", "building", "district", "field", "writing", "mark", "hole")
UNRELATED = "unrelated"
LOOKS = (
    *("darker", "night", "snow", "haze", "black_and_white", "blurred", "style", "recolored"),
    UNRELATED,
)
