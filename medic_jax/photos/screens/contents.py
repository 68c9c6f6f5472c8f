"""Reads the elements that differ, and decides which of them have changed."""

from collections.abc import Iterator, Sequence

import numpy as np

from medic_jax.photos.screens import boxes, writing
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.likeness import Likeness
from medic_jax.photos.screens.noise import Noise
from medic_jax.photos.screens.styles import restyled
from medic_jax.photos.screens.writing import Edit, Written

_GUESS, _LIKELY, _SURE = 0.55, 0.75, 0.9  # Probabilities of a reading.
_AROUND_SPOT = np.array([(-12, -6, 12, 6), (-4, -6, 4, 6), (-2, -5, 2, 5)])

_Words = tuple[list[Written], list[Written]]


class Contents:
    """The elements of two pages. Each `Written.match` is an index into `likenesses`."""

    def __init__(self, old: Page, new: Page, likenesses: Sequence[Likeness], noise: Noise) -> None:
        self._old, self._new, self._likenesses, self._noise = old, new, likenesses, noise
        self._words: list[_Words] = [
            self._read(index) if like.peak > noise.same else ([], [])
            for index, like in enumerate(likenesses)
        ]

    def findings(self) -> tuple[list[Finding], list[int]]:
        """The changes, and the indices of the matches that hold the same thing on both pages."""
        found, edited, kept = list[Finding](), set[int](), list[int]()
        for lines in self._paragraphs():
            old, new = ([word for x in lines for word in self._words[x][side]] for side in (0, 1))
            if edits := self._believed(writing.edits(old, new)):
                found += map(self._rewritten, edits)
                edited |= {word.match for edit in edits for side in edit for word in side}
                edited |= {x for x in lines if self._likenesses[x].peak > self._noise.different}
        for index in sorted(set(range(len(self._likenesses))) - edited):
            old, new = self._words[index]
            unchanged = [] if any(Edit(old, new).letters()) else new
            finding = restyled(self._likenesses[index], unchanged, self._noise)
            found += [finding] if finding else []
            if not finding or finding.type in ("color", "texture"):
                kept.append(index)
        return found, kept

    def _read(self, index: int) -> _Words:
        """Reads the same places on both pages, since either may have been cut differently."""
        like = self._likenesses[index]
        match, spot, (had, has) = like.match, like.spot, like.shown

        def read(lines: np.ndarray) -> _Words:
            return (
                writing.read(self._old, boxes.shifted(lines, -match.shift), index) if had else [],
                writing.read(self._new, lines, index) if has else [],
            )

        words = read(writing.rows(np.vstack([boxes.shifted(match.old, match.shift), match.new])))
        if all(words) or not (had and has):
            return words
        # Writing may be joined to a picture beside it or under it, as the count on a badge is.
        windows = []
        if boxes.sides(spot).max() <= 20:
            windows += [*(np.tile(boxes.centres(spot).round().astype(int), 2) + _AROUND_SPOT)]
        if 8 <= boxes.sides(spot)[1] < 0.7 * boxes.sides(match.box)[1]:
            windows.append(np.array([match.box[0], spot[1], match.box[2], spot[3]]))
        return next(filter(all, (read(window[None]) for window in windows)), words)

    def _paragraphs(self) -> Iterator[list[int]]:
        """Read lines that follow each other closely, so that words may have flowed between them."""
        lines = [index for index, words in enumerate(self._words) if any(words)]
        places = np.reshape([self._likenesses[x].match.box for x in lines], (-1, 4))
        reach = np.minimum(boxes.sides(places)[:, 1:], 40) * np.array([[0, 0, 0, 1]])
        for members in boxes.clusters(len(lines), *boxes.near_pairs(places + reach, places)):
            yield [lines[x] for x in sorted(members, key=lambda x: places[x, 1])]

    def _believed(self, edits: Iterator[Edit]) -> list[Edit]:
        """An edit needs a sure reading of pixels that may differ, or pixels that clearly do."""
        noise, sure, unsure = self._noise, [], []
        for edit in edits:
            letters = list(edit.letters())
            peak = max(self._peak_under(*letter) for letter in letters)
            # A reading more often loses a word or mistakes a stop than it swaps a letter.
            is_swap = all(edit) and any(word.text[n].isalnum() for _, word, n in letters)
            needed = _LIKELY if peak > 0.05 + 4 * noise.usual else _SURE
            least = noise.same if is_swap or noise.is_clean else noise.different
            if edit.probability > needed and peak > least:
                sure.append(edit)
            elif edit.probability > _GUESS:
                unsure.append((edit, peak))
        # A true edit shifts the rest of its line, which then differs whatever it says.
        return sure + [x for x, peak in unsure if peak > (1.6 if sure else 1) * noise.different]

    def _peak_under(self, side: int, word: Written, letter: int) -> float:
        like = self._likenesses[word.match]
        box = word.boxes[letter] if side else boxes.shifted(word.boxes[letter], like.match.shift)
        return float(like.shape[like.window(box)].max(initial=0))

    def _rewritten(self, edit: Edit) -> Finding:
        owners = {word.match: self._likenesses[word.match] for side in edit for word in side}
        shift = owners[(edit.new or edit.old)[0].match].match.shift
        was = [boxes.shifted(x.boxes, owners[x.match].match.shift) for x in edit.old]
        box = boxes.union(np.vstack([x.boxes for x in edit.new] or was))
        if all(any(self._words[x][side] for x in owners) for side in (0, 1)):
            return Finding("text", box, shift, "text", edit.text)
        old = boxes.crop(self._old.grey, boxes.shifted(box, -shift)).std()
        new = boxes.crop(self._new.grey, box).std()
        is_blank = old < new / 2 if edit.new else new < old / 2
        if not is_blank and all(all(like.shown) for like in owners.values()):
            return Finding("replace", box, shift)  # The other page's writing is illegible.
        return Finding("add" if edit.new else "drop", box, shift, "text", edit.text)
