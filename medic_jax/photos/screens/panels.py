"""Says what happened to each part of a page's background that the other page lacks."""

import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import Page, gradient
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.shifts import Shifts
from medic_jax.text.taxonomy import REVERSED


def arrivals(own: Page, other: Page, mask: np.ndarray, kept: Shifts) -> Iterator[Finding]:
    """The changes from the `other` page to this one. What has gone shows from the other's side."""
    if not mask.any():
        return
    whole = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7)))
    found, labels = boxes.components(whole)
    for number, box in enumerate(found, 1):
        part = (labels[boxes.window(box)] == number) & mask[boxes.window(box)]
        if not part.any() or boxes.sides(box).min() < 2:
            continue
        shift = kept.above(box)
        source = boxes.shifted(box, -shift)
        old, new = boxes.crop(other.pixels, source)[part], boxes.crop(own.pixels, box)[part]
        colors = np.median(old, 0), np.median(new, 0)
        is_flat = _is_flat(old) and _is_flat(new)
        had, has = _outline(other, source, part), _outline(own, box, part)
        if boxes.share_inside(source, other.frame) < 0.5:
            yield Finding("add", box, shift)
        elif is_flat and (boxes.share_inside(kept.boxes, boxes.grown(box, 6)) > 0.7).any():
            yield Finding("color", box, shift, "background", colors=colors)
        elif has > 2 * had:
            yield Finding("add", box, shift)
        elif had <= 2 * has:
            yield Finding("color" if is_flat else "replace", box, shift, colors=colors)


def overlays(old: Page, new: Page) -> Iterator[Finding]:
    """Stamps and strokes that run across lines of writing, on pages where nothing shifted."""
    lines = np.array([x for x in (*old.elements, *new.elements) if boxes.is_oblong(x)])
    if not len(lines):
        return
    differences = np.maximum.reduce(cv2.split(cv2.absdiff(old.pixels, new.pixels)))
    found, labels = boxes.components(differences > 24)
    tall = 3 * np.median(boxes.sides(lines)[:, 1])
    for number in np.flatnonzero(boxes.sides(found)[:, 1] > tall):
        box = found[number]
        part = labels[boxes.window(box)] == number + 1
        # It crosses a line if it passes both its top and its bottom.
        spanned = lines[(lines[:, 1] > box[1]) & (lines[:, 3] < box[3])]
        crossed = boxes.painted(boxes.shifted(spanned, -box[:2]), part.shape) & part
        if part.mean() < 0.3 and crossed.any():
            crops = [boxes.crop(page.grey, box) for page in (old, new)]
            had, has = (abs(x[part] - np.median(x)).mean() for x in crops)
            if max(had, has) > 2 * min(had, has):
                kind = "add" if has > had else "drop"
                yield Finding(kind, box, np.zeros(2, int), is_over_text=True)


def backwards(finding: Finding) -> Finding:
    """What a finding from the after page to the before page is in the true order."""
    return dataclasses.replace(
        finding,
        type=REVERSED.get(finding.type, finding.type),
        box=finding.old_box,
        shift=-finding.shift,
        colors=finding.colors and (finding.colors[1], finding.colors[0]),
    )


def _is_flat(colors: np.ndarray) -> bool:
    return bool(np.quantile(abs(colors - np.median(colors, 0)[None]).max(1), 0.8) < 12)


def _outline(page: Page, box: np.ndarray, part: np.ndarray) -> float:
    """The share of a part's rim along which the page has an edge."""
    edges = gradient(boxes.crop(page.pixels, boxes.grown(box, 6)), 11, 11)[6:-6, 6:-6]
    rim = part & (cv2.erode(part.view(np.uint8), np.ones((3, 3)), borderValue=0) == 0)
    return float((edges[rim].max(-1) > 4).mean())
