"""Decides for each match of elements whether it changed, and how."""

from collections.abc import Iterator, Sequence

import numpy as np

from medic_jax.photos.screens import boxes, likeness, writing
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.likeness import MARGIN
from medic_jax.photos.screens.matching import Match, is_solid
from medic_jax.photos.screens.writing import Edit, Written

# Above this difference in shape, no reading is needed to know that something changed. It rises
# with the difference that is usual on the page, which counts up to the second value.
_DIFFERENT, _NOISIEST = 0.21, 0.16
_OTHER_ICON = 0.17
_ROUGH = 0.05  # With this much noise, the letters were fitted to the pixels in another way.
_GUESS, _LIKELY_READING, _SURE_READING = 0.55, 0.75, 0.9
_BLANK = 0.25  # A place with this little of an element's contrast does not hold it.
_OTHER_HUE, _MORE_INK = 0.2, 0.16
_OTHER_COLOR = 60  # Out of 255.
_AROUND_SPOT = np.array([(-12, -6, 12, 6), (-4, -6, 4, 6), (-2, -5, 2, 5)])

_Words = tuple[list[Written], list[Written]]


class Contents:
    """Compares the matched elements of two pages.

    Attributes:
        noise: The difference in shape that is usual here. It is 0 if one renderer drew both pages.
    """

    def __init__(self, old: Page, new: Page, matches: Sequence[Match], tolerance: float) -> None:
        self._pages, self._matches, self._tolerance = (old, new), matches, tolerance
        self._likenesses = [likeness.compare(old, new, match) for match in matches]
        self._peaks = np.array([x.shape.max() for x in self._likenesses])
        lines = [
            peak
            for peak, match in zip(self._peaks, matches, strict=True)
            if peak < 1.5 * _DIFFERENT and boxes.is_oblong(match.box)
        ]
        usual, high = np.quantile([0, *lines], (0.7, 0.9), method="lower")
        self.noise = min(float(usual), _NOISIEST)
        self._same = float(np.clip(0.05 + high, None, max(0.11, 1.1 * self.noise)))
        self._different = tolerance * max(min(0.14 + high, _DIFFERENT), 0.1 + 1.4 * self.noise)
        self._ratios = [likeness.ink_ratios(x) for x in self._likenesses]
        # A renderer may draw all writing a little bolder.
        self._weight = np.median([0, 0, *(np.median(amounts) for amounts, _ in self._ratios)])
        spreads = [abs(x - self._weight).max() for x, _ in self._ratios if x.any()]
        spread = np.quantile([0, *spreads], 0.75, method="lower") if self.noise > _ROUGH else 0
        self._more_ink = max(_MORE_INK * (1 + 8 * self.noise), 2 * spread)

    def findings(self) -> tuple[list[Finding], list[int]]:
        """The changes, and the indices of the matches that hold the same thing on both pages."""
        suspects = np.flatnonzero(self._peaks > self._same).tolist()
        words = {index: self._read(index) for index in suspects}
        found, edited = list[Finding](), set[int]()
        for paragraph in self._paragraphs([x for x in suspects if any(words[x])]):
            old, new = ([word for x in paragraph for word in words[x][side]] for side in (0, 1))
            if edits := self._believed(writing.edits(old, new)):
                found += (self._rewritten(x, words) for x in edits)
                edited |= {word.match for edit in edits for side in edit for word in side}
                edited |= {x for x in paragraph if self._peaks[x] > self._different}
        kept = []
        for index in sorted(set(range(len(self._matches))) - edited):
            old, new = words.get(index, ([], []))
            finding = self._restyled(index, [] if any(Edit(old, new).letters()) else new)
            found += [finding] if finding else []
            if not finding or finding.type in ("color", "texture"):
                kept.append(index)
        return found, kept

    def travel(self, index: int) -> np.ndarray:
        """A match's shift, without the part by which a line has only grown longer or shorter."""
        across, down = self._matches[index].shift
        left, right = across + np.array(self._likenesses[index].slide)
        return np.array([np.median([left, 0, right]), down], int)

    def _read(self, index: int) -> _Words:
        """Reads the same places on both pages, since either may have been cut differently."""
        match, shown = self._matches[index], self._shown(index)

        def read(lines: np.ndarray) -> _Words:
            old, new = self._pages
            return (
                writing.read(old, boxes.shifted(lines, -match.shift), index) if shown[0] else [],
                writing.read(new, lines, index) if shown[1] else [],
            )

        lines = writing.rows(np.vstack([boxes.shifted(match.old, match.shift), match.new]))
        spot = self._spot(index)
        if all(words := read(lines)) or not all(shown):
            return words
        # Writing may be joined to a picture beside it or under it, as the count on a badge is.
        row = np.array([match.box[0], spot[1], match.box[2], spot[3]])
        centre = np.tile(boxes.centres(spot).round().astype(int), 2)
        windows = [*(centre + _AROUND_SPOT)] * bool(boxes.sides(spot).max() <= 20)
        windows += [row] * bool(8 <= boxes.sides(spot)[1] < 0.7 * boxes.sides(match.box)[1])
        return next(filter(all, (read(window[None]) for window in windows)), words)

    def _shown(self, index: int) -> tuple[bool, bool]:
        """Whether each page has anything in a match's box."""
        match, crops = self._matches[index], self._likenesses[index].crops
        if match.is_alone:
            return len(match.old) > 0, len(match.new) > 0
        old, new = (x[MARGIN:-MARGIN, MARGIN:-MARGIN].std((0, 1)).max() for x in crops)
        return bool(len(match.old) or old > _BLANK * new), bool(
            len(match.new) or new > _BLANK * old
        )

    def _paragraphs(self, lines: Sequence[int]) -> Iterator[list[int]]:
        """Lines that follow each other closely, so that words may have flowed between them."""
        places = np.reshape([self._matches[x].box for x in lines], (-1, 4))
        reach = np.minimum(boxes.sides(places)[:, 1:], 40) * np.array([[0, 0, 0, 1]])
        for members in boxes.clusters(len(lines), *boxes.near_pairs(places + reach, places)):
            yield [lines[x] for x in sorted(members, key=lambda x: places[x, 1])]

    def _believed(self, edits: Iterator[Edit]) -> list[Edit]:
        """An edit needs a sure reading of pixels that may differ, or pixels that clearly do."""
        sure, unsure = [], []
        for edit in edits:
            letters = list(edit.letters())
            peak = max(self._peak(side, word.match, word.boxes[n]) for side, word, n in letters)
            is_sure = edit.probability > (
                _LIKELY_READING if peak > 0.05 + 4 * self.noise else _SURE_READING
            )
            is_plain = all(edit) and any(word.text[n].isalnum() for _, word, n in letters)
            if is_sure and peak > (self._same if is_plain else self._different):
                sure.append(edit)
            elif edit.probability > _GUESS:
                unsure.append((edit, peak))
        return sure + [x for x, peak in unsure if peak > (1.6 if sure else 1) * self._different]

    def _peak(self, side: int, index: int, box: np.ndarray) -> float:
        """The largest difference in shape within a box of the old or the new page."""
        match, shape = self._matches[index], self._likenesses[index].shape
        origin = boxes.grown(match.box if side else match.old_box, MARGIN)[:2]
        return float(shape[boxes.window(boxes.shifted(box, -origin))].max(initial=0))

    def _rewritten(self, edit: Edit, words: dict[int, _Words]) -> Finding:
        shift = self._matches[(edit.new or edit.old)[0].match].shift
        was = [boxes.shifted(x.boxes, self._matches[x.match].shift) for x in edit.old]
        box = boxes.union(np.vstack([x.boxes for x in edit.new] or was))
        owners = {word.match for side in edit for word in side}
        if all(any(words[x][side] for x in owners) for side in (0, 1)):
            return Finding("text", box, shift, "text", edit.text)
        places = boxes.shifted(box, -shift), box
        faint, strong = (
            boxes.crop(x.grey, y).std() for x, y in zip(self._pages, places, strict=True)
        )
        if edit.old:
            faint, strong = strong, faint
        if faint > 2 * _BLANK * strong and all(all(self._shown(x)) for x in owners):
            return Finding("replace", box, shift)  # The other side is not blank, but illegible.
        return Finding("add" if edit.new else "drop", box, shift, "text", edit.text)

    def _restyled(self, index: int, words: Sequence[Written]) -> Finding | None:
        """The change of an element in which no edit was read. It may have unchanged `words`."""
        match, like, peak = self._matches[index], self._likenesses[index], self._peaks[index]
        if like.is_exact:
            return None
        if peak > _DIFFERENT and not all(shown := self._shown(index)):
            is_real = match.is_alone or likeness.is_visible(like, 2)
            return (
                Finding("add" if shown[1] else "drop", match.box, match.shift) if is_real else None
            )
        if peak < self._different and (colors := likeness.new_paper(like)):
            return Finding("color", match.box, match.shift, "background", colors=colors)
        is_cut = boxes.share_inside(boxes.grown(match.box, 1), self._pages[1].frame) < 1
        if is_cut and self.noise > _ROUGH and peak < 3 * self._different:
            return None  # The edge of the page cuts it at another place.
        box = self._spot(index)
        is_writing = any((boxes.overlap(word.boxes, box).min(1) > 0).any() for word in words)
        is_changed = self._has_other_shape(index, is_writing)
        amounts, hues = self._ratios[index]
        amounts = np.minimum(abs(amounts), abs(amounts - self._weight))
        scores = np.maximum(amounts / self._more_ink, hues / _OTHER_HUE) / self._tolerance
        if scores.max() > 1 and is_solid(match.box):
            columns = np.flatnonzero(scores >= 0.7 * scores.max())[[0, -1]] - MARGIN
            box = match.box.copy()
            box[::2] = box[0] + np.clip(columns, (0, 1), box[2] - box[0] - np.array([1, 0]))
        elif not is_changed:
            return None
        window = boxes.window(boxes.shifted(boxes.grown(box, MARGIN), MARGIN - match.box[:2]))
        old, new = (likeness.ink_color(x[window], likeness.paper(x)) for x in like.crops)
        is_kept = is_writing or not is_changed or like.has_one_outline(window)
        if is_kept and (hues.max() > _OTHER_HUE or abs(new - old).max() > _OTHER_COLOR):
            return Finding("color", box, match.shift, colors=(old, new))
        return Finding("texture" if is_writing or not is_changed else "replace", box, match.shift)

    def _has_other_shape(self, index: int, is_writing: bool) -> bool:
        """Writing that reads the same must differ more, since renderers differ most in writing."""
        match, like, peak = self._matches[index], self._likenesses[index], self._peaks[index]
        is_rough = self.noise > _ROUGH
        if is_writing:
            is_rough |= not like.is_plain
            least = max(self._different, _DIFFERENT) * (1.3 if is_rough else 1)
            return peak > least and likeness.is_visible(like, 1 + is_rough)
        if not (like.is_plain and is_solid(match.box) and len(match.old) and len(match.new)):
            return likeness.is_visible(like, 2)
        if like.is_detail and not is_rough and peak > self._different:
            return True
        if boxes.is_oblong(match.box):
            return peak > self._different and likeness.is_visible(like, 1)
        is_other = peak > min(self._different, self._tolerance * _OTHER_ICON)
        return peak > self._same and likeness.is_visible(like, 1 if is_other else 2)

    def _spot(self, index: int) -> np.ndarray:
        """The box around the part of a match that differs most."""
        shape = self._likenesses[index].shape[MARGIN:-MARGIN, MARGIN:-MARGIN]
        rows, columns = np.nonzero(shape >= 0.6 * shape.max())
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        return boxes.shifted(box, self._matches[index].box[:2])
