"""Says what happened to each part of a page's background that the other page lacks."""

import dataclasses
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.elements import Page, gradient
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.matching import Shifts
from medic_jax.text.taxonomy import REVERSED


def arrivals(own: Page, other: Page, mask: np.ndarray, kept: Shifts) -> Iterator[Finding]:
    """The changes from the `other` page to this one. What has gone shows from the other's side."""
    if not mask.any():
        return
    whole = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7)))
    found, labels = boxes.components(whole)
    for number, box in enumerate(found, 1):
        part = (labels[boxes.window(box)] == number) & mask[boxes.window(box)]
        if not part.any():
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


def overlays(old: Page, new: Page, edits: Sequence[Finding]) -> Iterator[Finding]:
    """Stamps and strokes that run across the lines of `edits`, on pages where nothing shifted."""
    found, labels = boxes.components(cv2.absdiff(old.pixels, new.pixels).max(-1) > 24)
    lines = np.array([x.box for x in edits])
    for number in np.flatnonzero(boxes.sides(found)[:, 1] > 3 * boxes.sides(lines)[:, 1].min()):
        box = found[number]
        part = labels[boxes.window(box)] == number + 1
        if part.mean() < 0.3 and (boxes.overlap(lines, box).min(1) > 0).any():
            crops = [boxes.crop(page.grey, box) for page in (old, new)]
            had, has = (abs(x[part] - np.median(x)).mean() for x in crops)
            yield Finding("add" if has > had else "drop", box, np.zeros(2, int), is_over_text=True)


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
