"""What every labeller does first and last: cut a caption into sentences, and merge their types."""

import re
from collections.abc import Iterable

from medic_jax.text.taxonomy import NO_CHANGE

_SENTENCE_END = re.compile(r"[.;!?]|<sep>")
_WORD = re.compile(r"[^\W_]+")


def split_sentences(caption: str) -> list[str]:
    """The sentences of `caption`, each as lower-case words with single spaces between them."""
    sentences = (" ".join(_WORD.findall(text)) for text in _SENTENCE_END.split(caption.lower()))
    return [sentence for sentence in sentences if sentence]


def merge_types(types: Iterable[str | None]) -> tuple[str, ...]:
    """Each of `types` once and in order. Beside a real change, no change is left out."""
    distinct = tuple(dict.fromkeys(filter(None, types)))
    return tuple(name for name in distinct if name != NO_CHANGE) or distinct
