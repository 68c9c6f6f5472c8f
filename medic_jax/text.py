"""Captions as words, and words as ids."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

PAD, UNKNOWN, START, END = range(4)
SPECIAL_WORDS = ("<pad>", "<unk>", "<start>", "<end>")

# Thai, Lao, Myanmar, Khmer, and Chinese and Japanese with their punctuation.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
)
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_SPACE_BETWEEN_UNSPACED = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_WIDE_STOP = re.compile("[\u3002\uff1f]")
_WORD = re.compile(r"(?:[^\s,;.?]|(?<=\d)[.,](?=\d))+|[,;]")


def space_out(text: str) -> str:
    """Makes a word of each character of the scripts without spaces, and drops their full stops."""
    if text.isascii():
        return text
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", _WIDE_STOP.sub(" ", text))


def split_words(caption: str) -> list[str]:
    """Lower-case words. Outside numbers, `.` and `?` are dropped, and `,` and `;` are words."""
    return _WORD.findall(space_out(unicodedata.normalize("NFC", caption).lower()))


def count_cut(captions: Iterable[str], length: int) -> int:
    """How many captions do not fit in `length` ids, of which the start and the end take two."""
    return sum(len(split_words(caption)) > length - 2 for caption in captions)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The words that a model knows. Their ids follow the four special ones."""

    words: tuple[str, ...]

    @classmethod
    def from_captions(cls, captions: Iterable[str]) -> "Vocabulary":
        return cls(tuple(sorted({word for caption in captions for word in split_words(caption)})))

    def __len__(self) -> int:
        return len(SPECIAL_WORDS) + len(self.words)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, len(SPECIAL_WORDS))}

    def encode(self, caption: str, length: int) -> np.ndarray:
        """Start, words, end and padding in `length` ids. Words that do not fit are cut."""
        ids = [self._ids.get(word, UNKNOWN) for word in split_words(caption)[: length - 2]]
        return np.array([START, *ids, END, *[PAD] * (length - 2 - len(ids))], np.int32)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The caption that `ids` spell, up to the first end or padding id."""
        names = (*SPECIAL_WORDS, *self.words)
        words = []
        for index in ids:
            if index in (PAD, END):
                break
            if index != START:
                words.append(names[index])
        return _SPACE_BETWEEN_UNSPACED.sub("", " ".join(words))
