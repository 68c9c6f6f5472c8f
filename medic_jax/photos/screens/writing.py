"""Reads the lines that differ, and finds the words that changed."""

import difflib
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.captioning.regions import Text
from medic_jax.photos.reading import Letter, read_line
from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import TALLEST_LINE, Page

_LEGIBLE, _LEGIBLE_ALONE = 0.8, 0.93  # Median probabilities. An icon may be read as one character.
_SMALLEST = 6
# Characters that the recogniser cannot tell apart by their shape.
_ALIKE = str.maketrans("Il|O‘’`“”–—_·•", "1110'''\"\"---..")  # noqa: RUF001


class Written(NamedTuple):
    """A word on a page, and the index of the match that it belongs to.

    Attributes:
        boxes, probabilities: One for each character.
    """

    text: str
    boxes: np.ndarray
    probabilities: tuple[float, ...]
    match: int


class Edit(NamedTuple):
    """Words that became others. Either list may be empty."""

    old: Sequence[Written]
    new: Sequence[Written]

    @property
    def text(self) -> Text:
        return Text(sentence(self.old), sentence(self.new))

    @property
    def probability(self) -> float:
        """That of the less sure characters among those that differ."""
        probabilities = [word.probabilities[n] for _, word, n in self.letters()]
        return float(np.quantile(probabilities, 0.2, method="lower"))

    def letters(self) -> Iterator[tuple[int, Written, int]]:
        """Each character that differs: 0 for an old or 1 for a new one, its word, and its index."""
        sides = [[(word, n) for word in side for n in range(len(word.text))] for side in self]
        texts = ([_plain(word.text[n]) for word, n in side] for side in sides)
        for _, a, b, c, d in _differences(*texts):
            yield from ((0, *x) for x in sides[0][a:b])
            yield from ((1, *x) for x in sides[1][c:d])


def sentence(words: Sequence[Written]) -> str:
    return " ".join(word.text for word in words)


def read(page: Page, lines: np.ndarray, match: int = 0) -> list[Written]:
    """The words of those elements that are legible, in the order in which one reads them."""
    words = []
    for line in lines:
        height = line[3] - line[1]
        box = line + np.round(np.array([-0.3, -0.15, 0.3, 0.15]) * height).astype(int)
        found = read_line(page.sharp(box))
        letters = [letter for word in found for letter in word]
        is_alone = len(letters) == 1
        if not any(x.text.isalnum() and (x.text.isascii() or not is_alone) for x in letters):
            continue
        if np.median([x.probability for x in letters]) >= (
            _LEGIBLE_ALONE if is_alone else _LEGIBLE
        ):
            for texts, probabilities, places in (
                zip(*x, strict=True) for x in _without_icons(found)
            ):
                centres = np.interp(places, (0, 1), box[::2])[:, None]
                cells = np.tile(line, (len(centres), 1))
                cells[:, ::2] = centres + 0.4 * height * np.array([[-1, 1]])
                words.append(Written("".join(texts), cells, probabilities, match))
    return words


def _without_icons(words: list[list[Letter]]) -> Iterator[list[Letter]]:
    """In Latin writing, a symbol or an ideograph is most likely an icon."""
    is_latin = bool(np.mean([x.text.isascii() for word in words for x in word]) > 0.6)

    def is_icon(letter: Letter) -> bool:
        is_odd = unicodedata.category(letter.text[0]) in ("So", "Sm", "Nl", "No", "Lo")
        return (
            is_latin
            and not letter.text.isascii()
            and (is_odd or letter.probability < 0.7 or letter.text in "·•")
        )

    for word in words:
        yield from (list(x) for odd, x in itertools.groupby(word, is_icon) if not odd)


def rows(elements: np.ndarray) -> np.ndarray:
    """Joins the elements that may be one line of writing, and sorts the lines from the top."""
    heights = boxes.sides(elements)[:, 1]
    across, down = boxes.overlap(elements[:, None], elements[None]).T
    higher = np.maximum.outer(heights, heights)
    linked = np.nonzero((down > 0.5 * higher) & (across > -2 * higher))
    lines = np.array([boxes.union(elements[x]) for x in boxes.clusters(len(elements), *linked)])
    heights = boxes.sides(lines)[:, 1]
    lines = lines[(heights >= _SMALLEST) & (heights <= TALLEST_LINE)]
    # Of two nested lines, the inner is an accent or a comma if it is short, and else the truer one.
    outer, inner = np.nonzero(boxes.share_inside(lines[None], lines[:, None]) > 0.6)
    widths = boxes.sides(lines)[:, 0]
    is_short = widths[inner] < 0.3 * widths[outer]
    is_nested = boxes.area(lines[inner]) < boxes.area(lines[outer])
    lines = np.delete(lines, np.where(is_short, inner, outer)[is_nested], 0)
    return lines[boxes.reading_order(lines)]


def edits(old: Sequence[Written], new: Sequence[Written]) -> Iterator[Edit]:
    """The runs of words that differ in more than their spacing."""
    for _, a, b, c, d in _differences(*([_plain(x.text) for x in side] for side in (old, new))):
        was, now = old[a:b], new[c:d]
        if not any(Edit(was, now).letters()):
            continue
        if len(was) != len(now):
            yield Edit(was, now)
            continue
        # A column of figures has one edit in each line.
        for _, pairs in itertools.groupby(zip(was, now, strict=True), lambda x: x[1].match):
            if any((edit := Edit(*zip(*pairs, strict=True))).letters()):
                yield edit


def _differences(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [step for step in steps if step[0] != "equal"]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_ALIKE)
