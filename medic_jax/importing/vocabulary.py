"""Reads the vocabulary files of the public DIRL, MEDIC, SCORER and SMART code."""

from pathlib import Path
from typing import Any, NamedTuple

from medic_jax.errors import UserError, abridge
from medic_jax.io import files
from medic_jax.text.vocabulary import SEPARATOR, Vocabulary

# The spellings of padding, unknown, start and end, in the order of our ids.
_SPECIALS = (("<NULL>", "<PAD>"), ("<UNK>",), ("<START>",), ("<END>",))
_REMEDY = "Give the file that the model was trained with, usually transformer_vocab.json."


class ReleasedVocabulary(NamedTuple):
    vocabulary: Vocabulary
    rows: list[int]  # `rows[i]` is the release's id of our word i.


def read_vocabulary(path: Path) -> ReleasedVocabulary:
    """Reads JSON that maps words to ids or ids to words, or lists the words in order."""
    words = _words_in_order(files.read_json(path), path)
    specials = []
    for spellings in _SPECIALS:
        rows = [row for row, word in enumerate(words) if word.upper() in spellings]
        if not rows:
            raise UserError(f"{path} has no {spellings[0]}. {_REMEDY}")
        specials.append(rows[0])
    ordinary = [row for row in range(len(words)) if row not in specials]
    ours = tuple(SEPARATOR if words[row] == "<SEP>" else words[row] for row in ordinary)
    return ReleasedVocabulary(Vocabulary(ours), specials + ordinary)


def _words_in_order(stored: Any, path: Path) -> list[str]:
    entries: list[tuple[Any, Any]] = []
    if isinstance(stored, list):
        entries = [(word, index) for index, word in enumerate(stored)]
    elif isinstance(stored, dict):
        is_by_id = all(key.isdecimal() for key in stored)
        entries = [(value, key) if is_by_id else (key, value) for key, value in stored.items()]
    if not entries:
        raise UserError(f'{path} is not a vocabulary such as {{"<NULL>": 0, ...}}. {_REMEDY}')

    by_id: dict[str, str] = {}
    for word, index in entries:
        key = str(index).removesuffix(".0")
        if not isinstance(word, str) or not key.isdecimal():
            pair = f"{word!r:.40} with {index!r:.40}"
            raise UserError(f"{path} pairs {pair}, and not a word with its id. {_REMEDY}")
        if key in by_id:
            raise UserError(f"{path} gives id {key} to {by_id[key]!r} and {word!r}. {_REMEDY}")
        by_id[key] = word.encode(errors="replace").decode()  # JSON allows lone surrogates.
    ids = [str(index) for index in range(len(entries))]
    if missing := [key for key in ids if key not in by_id]:
        raise UserError(f"{path} has no word with id {abridge(missing)}. {_REMEDY}")
    return [by_id[key] for key in ids]
