"""The type of change that a CLEVR-Change or CLEVR-DC caption describes.

A sentence either says that nothing changed, or has a subject that names an object
followed by an ending that says what became of it. Only the ending tells the type, since a subject
may hold colours, materials and "the same ... as". The rules also judge a model's captions, so the
subject is checked too: one that is cut short, negated or holds a second ending gets no type.
"""

from medic_jax.labeling.no_change import states_no_change
from medic_jax.labeling.sentences import merge_types, split_sentences
from medic_jax.text.taxonomy import NO_CHANGE

_SIZES = ("small", "tiny", "large", "big")
_COLORS = ("gray", "grey", "red", "blue", "green", "brown", "purple", "cyan", "yellow")
_MATERIALS = ("rubber", "matte", "metal", "metallic", "shiny")
_NOUNS = frozenset({"cube", "block", "sphere", "ball", "cylinder", "thing", "object"})
_BECAME = ("changed to", "change to", "turned", "became")

_ENDINGS = {
    "color": [f"{verb} {color}" for verb in _BECAME for color in _COLORS],
    "texture": [f"{verb} {material}" for verb in _BECAME for material in _MATERIALS],
    "add": ["has been added", "has been newly placed", "has appeared"],
    "drop": ["is missing", "is gone", "has disappeared", "is no longer there"],
    "move": ["moved", "has moved", "changed its location", "is in a different location"],
}
_TYPE_OF_ENDING = {
    tuple(ending.split()): name for name, endings in _ENDINGS.items() for ending in endings
}
_ENDING_LENGTHS = sorted({len(ending) for ending in _TYPE_OF_ENDING}, reverse=True)
_VIEWS = (("in", "the", "after", "image"), ("in", "the", "before", "image"))

# Subjects are checked by what they must not hold, as CLEVR-DC's vocabulary is not published.
_NEVER_IN_SUBJECT = frozenset(
    {"change", "changed", "turned", "became", "been", "added", "newly", "placed", "appeared"}
    | {"missing", "gone", "disappeared", "longer", "there", "moved", "its", "location"}
    | {"occurred", "modified", "remains", "seem", "identical", "difference"}
    | {"no", "not", "nothing", "never", "neither", "hasn", "isn", "didn"}
)
_LINKS = frozenset({"that", "is", "has", "was", "as", "of", "to", "in", "on", "behind", "and"})
_NEVER_LAST_IN_SUBJECT = _LINKS.union(
    ("the", "a", "other", "same", "different", "front", "side"), _SIZES, _COLORS, _MATERIALS
)


def label(caption: str) -> tuple[str, ...]:
    """Returns the types of the sentences that match a rule, in order of first mention."""
    return merge_types(_sentence_type(tuple(text.split())) for text in split_sentences(caption))


def _sentence_type(words: tuple[str, ...]) -> str | None:
    if words[-4:] in _VIEWS:
        words = words[:-4]
    if states_no_change(" ".join(words)):
        return NO_CHANGE
    for length in _ENDING_LENGTHS:
        if name := _TYPE_OF_ENDING.get(words[-length:]):
            return name if _names_an_object(words[:-length]) else None
    return None


def _names_an_object(subject: tuple[str, ...]) -> bool:
    """Checks that `subject` starts with a noun phrase, is complete, and states no change itself."""
    if not subject or subject[-1] in _NEVER_LAST_IN_SUBJECT:
        return False
    head = next((word for word in subject if word in _NOUNS or word in _LINKS), None)
    return head in _NOUNS and _NEVER_IN_SUBJECT.isdisjoint(subject)
