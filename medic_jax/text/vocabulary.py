"""Splits captions into words, and maps words to token ids."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from medic_jax.text.cleaning import ascii_stops, drop_markers

PAD, UNKNOWN, START, END = range(4)
SPECIAL_WORDS = ("<pad>", "<unk>", "<start>", "<end>")
SEPARATOR = "."  # The word between two sentences, in a vocabulary that has it.

# Thai, Lao, Myanmar, Khmer, and Chinese and Japanese with their punctuation.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
)
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_SPACE_BETWEEN_UNSPACED = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_WIDE_STOP = re.compile("[\u3002\uff1f]")
_SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[?\u3002\uff1f]")
_WORD = re.compile(r"(?:[^\s,;.?]|(?<=\d)[.,](?=\d))+|[,;]")


def space_out(text: str) -> str:
    """Puts spaces around each character of unspaced scripts, and drops their full stops."""
    if text.isascii():
        return text
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", _WIDE_STOP.sub(" ", text))


def split_words(caption: str) -> list[str]:
    """Splits into lower-case words. Outside numbers, `.` and `?` are dropped; `,` and `;` kept."""
    return _WORD.findall(space_out(unicodedata.normalize("NFC", caption).lower()))


def split_sentences(caption: str) -> list[str]:
    """Splits like `split_words`, with `SEPARATOR` between one sentence and the next."""
    sentences = filter(None, map(split_words, _SENTENCE_END.split(caption)))
    return [word for sentence in sentences for word in (SEPARATOR, *sentence)][1:]


def count_cut(captions: Iterable[str], length: int, *, sentences: bool = False) -> int:
    """Counts the captions that are truncated at `length` tokens, start and end included."""
    split = split_sentences if sentences else split_words
    return sum(len(split(caption)) > length - 2 for caption in captions)


def _clean(caption: str) -> str:
    """Scripts without spaces keep their own punctuation, so that the model writes it."""
    parts = re.split(f"([{_UNSPACED}]+)", drop_markers(caption))
    return "".join(x if odd % 2 else ascii_stops(x) for odd, x in enumerate(parts))


class Specials(NamedTuple):
    """The special token ids that decoding needs."""

    start: int = START
    pad: int = PAD
    stops: tuple[int, ...] = (END, PAD)  # These end a caption.
    banned: tuple[int, ...] = (UNKNOWN,)  # These are never generated.


class Tokenizer(Protocol):
    """Maps captions to ids and back. It is part of a model's identity, so it must be hashable."""

    @property
    def specials(self) -> Specials: ...

    def __len__(self) -> int: ...

    def length(self, caption: str) -> int:
        """Returns the number of tokens in `caption`, start and end included."""

    def encode(self, caption: str, length: int) -> np.ndarray:
        """Returns exactly `length` int32 ids, truncated or padded."""

    def decode(self, ids: Sequence[int] | np.ndarray) -> str: ...

    def to_json(self) -> dict[str, Any]: ...


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """A word-level tokenizer. The words' ids follow those of the four special tokens."""

    words: tuple[str, ...]
    tags: tuple[str, ...] = ()  # Each word's part of speech, for a backbone that uses them.
    cleans: bool = False  # Whether it drops markers, and reads any script's full stop as `.`.

    @classmethod
    def from_captions(cls, captions: Iterable[str], *, sentences: bool = False) -> "Vocabulary":
        """Collects the words. With `sentences`, the full stop between sentences is a word too."""
        split = split_sentences if sentences else split_words
        raw = list(captions)
        cleaned = list(map(_clean, raw))
        words = tuple(sorted({word for caption in cleaned for word in split(caption)}))
        return cls(words, cleans=cleaned != raw)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Vocabulary":
        return cls(
            tuple(stored["words"]), tuple(stored.get("tags", ())), stored.get("cleans", False)
        )

    def to_json(self) -> dict[str, Any]:
        return {"words": self.words} | {k: x for k in ("tags", "cleans") if (x := getattr(self, k))}

    @property
    def specials(self) -> Specials:
        return Specials()

    def __len__(self) -> int:
        return len(SPECIAL_WORDS) + len(self.words)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, len(SPECIAL_WORDS))}

    def _split(self, caption: str) -> list[str]:
        caption = _clean(caption) if self.cleans else caption
        return split_sentences(caption) if SEPARATOR in self._ids else split_words(caption)

    def length(self, caption: str) -> int:
        return len(self._split(caption)) + 2

    def encode(self, caption: str, length: int) -> np.ndarray:
        """Returns `length` ids: start, words, end and padding. Extra words are truncated."""
        ids = [self._ids.get(word, UNKNOWN) for word in self._split(caption)[: length - 2]]
        return np.array([START, *ids, END, *[PAD] * (length - 2 - len(ids))], np.int32)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """Returns the caption for `ids`, up to the first end or padding token."""
        names = (*SPECIAL_WORDS, *self.words)
        words = []
        for index in ids:
            if index in (PAD, END):
                break
            if index != START:
                words.append(names[index])
        text = " ".join(words).replace(f" {SEPARATOR}", SEPARATOR)
        return _SPACE_BETWEEN_UNSPACED.sub("", text)
