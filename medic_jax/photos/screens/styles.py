"""Decides how an element has changed if no edit of its words could be read."""

from collections.abc import Sequence

import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.likeness import MARGIN, Likeness, ink_color, paper
from medic_jax.photos.screens.noise import DIFFERENT, Noise
from medic_jax.photos.screens.writing import Written

_OTHER_COLOR, _OTHER_MEAN = 60, 5  # Out of 255.
_BOLDER = 0.07  # The least difference in shape that bold letters make.


def restyled(like: Likeness, words: Sequence[Written], noise: Noise) -> Finding | None:
    """The element's change, if any. `words` are those that read the same on both pages."""
    match = like.match
    if like.is_exact:
        return None
    if like.peak > DIFFERENT and not all(like.shown):
        found = Finding("add" if like.shown[1] else "drop", match.box, match.shift)
        return found if match.is_alone or like.is_visible(2) else None
    if like.peak < noise.different and (colors := like.new_paper(noise.tolerance)):
        return Finding("color", match.box, match.shift, "background", colors=colors)
    if match.is_cut and noise.is_rough and like.peak < 3 * noise.different:
        return None  # The edge of the page cuts it at another place.
    is_writing = any((boxes.overlap(word.boxes, like.spot).min(1) > 0).any() for word in words)
    is_reshaped, inked = _looks_different(like, is_writing, noise), _with_other_ink(like, noise)
    if inked is None and not is_reshaped:
        return None
    box = like.spot if inked is None else inked
    window = like.window(boxes.grown(box, MARGIN))
    old, new = (ink_color(x[window], paper(x)) for x in like.crops)
    # Compression smears colours, but keeps their mean.
    means = [x[like.window(box)].mean((0, 1)) for x in like.crops]
    if not is_reshaped and abs(means[1] - means[0]).max() < _OTHER_MEAN:
        return None
    is_recolored = like.ink[1].max() > noise.other_hue or abs(new - old).max() > _OTHER_COLOR
    is_same_thing = is_writing or not is_reshaped
    if is_recolored and (is_same_thing or like.has_one_outline(window)):
        return Finding("color", box, match.shift, colors=(old, new))
    if not is_reshaped and like.peak < _BOLDER and abs(new - old).max() < _OTHER_COLOR / 2:
        return None  # More ink in the same shape and colour is only compression.
    is_font = is_same_thing and (inked is not None or boxes.is_oblong(box))
    return Finding("texture" if is_font else "replace", box, match.shift)


def _looks_different(like: Likeness, is_writing: bool, noise: Noise) -> bool:
    """Writing that reads the same must differ more, since renderers differ most in writing."""
    match = like.match
    is_in_place = noise.is_clean and not match.shift.any() and boxes.is_oblong(match.box)
    if like.is_detail and is_in_place and like.is_plain and not like.keeps_ink:
        return like.peak > noise.different / 2
    width, height = boxes.sides(match.box)
    if height > 30 and width < 3 * height and like.peak < DIFFERENT and like.is_visible(2):
        return True  # It is no line, whose letters drift, so a part of it has another colour.
    if is_writing:
        is_rough = noise.is_rough or not like.is_plain
        least = max(noise.different, DIFFERENT) * (1.3 if noise.is_rough else 1)
        return like.peak > least and like.is_visible(2 if is_rough else 1)
    if not (like.is_plain and boxes.is_solid(match.box) and len(match.old) and len(match.new)):
        return like.is_visible(2)  # It may be a detail of a picture.
    is_badge = like.is_detail and not (is_in_place and like.keeps_ink) and min(width, height) >= 12
    if is_badge and not noise.is_rough and like.peak > noise.other_icon:
        return True
    if boxes.is_oblong(match.box):
        return like.peak > noise.different and like.is_visible(1)
    return like.peak > noise.same and like.is_visible(1 if like.peak > noise.other_icon else 2)


def _with_other_ink(like: Likeness, noise: Noise) -> np.ndarray | None:
    """The box of the part that is bolder, lighter or of another hue."""
    amounts, hues = like.ink
    amounts = np.minimum(abs(amounts), abs(amounts - noise.weight))
    scores = np.maximum(amounts / noise.more_ink, hues / noise.other_hue)
    if scores.max() <= 1 or boxes.sides(like.match.box).min() < 7:
        return None
    left, top, right, bottom = like.match.box
    first, last = left - MARGIN + np.flatnonzero(scores >= 0.7 * scores.max())[[0, -1]]
    return np.array([np.clip(first, left, right - 1), top, np.clip(last, left + 1, right), bottom])
