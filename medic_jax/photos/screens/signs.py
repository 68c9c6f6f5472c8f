"""Reads writing that changed in a photograph, by comparing its surroundings as two small pages."""

from collections.abc import Sequence

import numpy as np

from medic_jax.captioning.regions import in_pixels
from medic_jax.photos.describing import Group
from medic_jax.photos.finding import Change
from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.comparison import compare_pages
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.sentences import Clause, Thing

_AROUND = np.array([-10, -1, 10, 1])  # In multiples of the change's height.


def read_sign(images: Sequence[np.ndarray], change: Change) -> list[Group]:
    """The edits of words at a change's place in two aligned pictures, if any can be read."""
    size = images[1].shape[1], images[1].shape[0]
    box = np.array(in_pixels(change.box, size))
    window = boxes.intersection(box + _AROUND * boxes.sides(box)[1], np.array([0, 0, *size]))
    old, new = (Page.of(boxes.crop(x, window)) for x in images)
    found = compare_pages(old, new)
    scale, groups = boxes.sides(window)[0] / found.new.frame[2], []
    for edit in found.findings:
        place = boxes.intersection(boxes.shifted(edit.box * scale, window[:2]), window)
        if edit.type == "text" and boxes.share_inside(box, place) > 0:
            fractions = tuple((place / np.tile(size, 2)).tolist())
            clause = Clause("text", Thing("text"), Thing("text"), (fractions,), text=edit.text)
            groups.append(Group((Change.certain("text", fractions, edit.text),), clause))
    return groups
