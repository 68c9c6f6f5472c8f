"""Helpers shared by the labellers: split a caption into sentences, and merge their types."""

import re
from collections.abc import Iterable

from medic_jax.text.cleaning import ascii_punctuation, drop_markers
from medic_jax.text.taxonomy import NO_CHANGE

_SENTENCE_END = re.compile(r"[.;!?]")
_WORD = re.compile(r"[^\W_]+")


def split_sentences(caption: str) -> list[str]:
    """Splits `caption` into sentences, each as lower-case words joined by single spaces."""
    parts = _SENTENCE_END.split(ascii_punctuation(drop_markers(caption)).lower())
    sentences = (" ".join(_WORD.findall(text)) for text in parts)
    return [sentence for sentence in sentences if sentence]


def merge_types(types: Iterable[str | None]) -> tuple[str, ...]:
    """Removes duplicates and None, keeping the order. Drops `no_change` if any change is there."""
    distinct = tuple(dict.fromkeys(filter(None, types)))
    return tuple(name for name in distinct if name != NO_CHANGE) or distinct
