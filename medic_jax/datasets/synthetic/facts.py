"""Checks every fact of a caption against the scene that it describes.

A right caption states every change, in any order, and no other. Its object must fit the changed one
alone, so with two cubes "the cube moved" is wrong. A landmark's relation may hold by any margin,
but left and right must hold both on the floor and on screen.
"""

import re
from collections.abc import Iterable

from medic_jax.datasets.synthetic.captions import SYNONYMS, relations
from medic_jax.datasets.synthetic.changes import Change, Changes
from medic_jax.datasets.synthetic.scene import COLORS, HALF_WIDTHS, MATERIALS, SHAPES, Object
from medic_jax.labeling.no_change import states_change
from medic_jax.labeling.sentences import split_sentences
from medic_jax.text.taxonomy import NO_CHANGE

ATTRIBUTES = {
    "size": tuple(HALF_WIDTHS),
    "color": tuple(COLORS),
    "material": MATERIALS,
    "shape": SHAPES,
}
MEANINGS = {
    **{word: word for word in (*COLORS, *SHAPES, "behind")},
    **{word: meaning for meaning, words in SYNONYMS.items() for word in words},
    "grey": "gray",
    "has moved": "move",
}


def _any_wording(*meanings: str) -> str:
    return "|".join(word for word, meaning in MEANINGS.items() if meaning in meanings)


_ADJECTIVE = _any_wording(*HALF_WIDTHS, *COLORS, *MATERIALS)
_OBJECT = f"(?:(?:{_ADJECTIVE}) )*(?:{_any_wording(*SHAPES, 'anything')})"
_STATEMENT = re.compile(
    f"(?:the|an?) (?P<subject>{_OBJECT}) "
    f"(?:(?:that is )?(?P<relation>{_any_wording('left', 'right', 'front', 'behind')}) "
    f"(?:the|an?) (?P<landmark>{_OBJECT}) )?"
    f"(?:(?:{_any_wording('became')}) (?P<outcome>{_any_wording(*COLORS, *MATERIALS)})"
    f"|(?P<event>{_any_wording('add', 'drop', 'move')})) "
)


def is_right(caption: str, changes: Changes) -> bool:
    """Whether `caption` states each of `changes`, in any order, and states nothing false.

    Like every reference, a statement must single out the changed object. Text outside the grammar
    of CLEVR-Change cannot be checked, and counts as wrong.
    """
    if changes[0].type == NO_CHANGE:
        return states_change(caption) is False
    stated = {
        next((change.type for change in changes if _describes(said, change)), None)
        for said in read_statements(caption)
    }
    return stated == {change.type for change in changes}


def read_statements(caption: str) -> list[re.Match[str]]:
    """Parses each statement of a change. There are none if any other text is left over."""
    # A model trained without `data.multi_change` writes no full stop between two statements.
    text = "".join(f"{sentence} " for sentence in split_sentences(caption))
    return [] if _STATEMENT.sub("", text) else list(_STATEMENT.finditer(text))


def attributes_in(phrase: str) -> set[str]:
    """Returns what a statement's `subject` or `landmark` says of an object."""
    return {MEANINGS[word] for word in phrase.split()} - {"anything"}


def _describes(said: re.Match[str], change: Change) -> bool:
    """Checks one statement, in the before image or, for an added object, in the after image."""
    if MEANINGS[said["outcome"] or said["event"]] != (change.outcome or change.type):
        return False
    shot, subject = (change.before, change.old) if change.old else (change.after, change.new)
    candidates = _fitting(said["subject"], shot.scene)
    if said["relation"]:
        relation, landmarks = MEANINGS[said["relation"]], _fitting(said["landmark"], shot.scene)
        candidates = [
            item
            for item in candidates
            if any(relation in relations(item, other, shot.view.camera, 0) for other in landmarks)
        ]
    return candidates == [subject]


def _fitting(phrase: str, scene: Iterable[Object]) -> list[Object]:
    stated = attributes_in(phrase)
    return [item for item in scene if stated <= {item.size, item.color, item.material, item.shape}]
