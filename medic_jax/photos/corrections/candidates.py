"""The regions of a pair that corrections can speak about, each described by a few vectors."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from medic_jax.captioning.regions import Box, bounds, in_pixels
from medic_jax.photos.corrections import outline
from medic_jax.photos.finding import Change
from medic_jax.photos.inputs import excess, match_exposure
from medic_jax.photos.odds import logit
from medic_jax.photos.results import Findings
from medic_jax.photos.screens.boxes import centres
from medic_jax.photos.sentences import Clause
from medic_jax.text.taxonomy import PHOTO_TYPES
from medic_jax.vision import alignment

Extract = Callable[[np.ndarray], np.ndarray]  # From uint8 pictures to features [B, h, w, C].
Keys = dict[str, np.ndarray]  # Named vectors. For several regions, each has a row for each.

_CROP = 84  # In pixels, as the extractor sees it.
_MOST_SPOTS, _SPOT_SIDE = 5, 1024
# A spot differs by this much, out of 255, and by this many times more than the picture's noise.
_LEAST_DIFFERENCE, _TIMES_NOISE = 10, 2.5
_OF_PEAK = 0.5  # It reaches as far as the difference keeps this share of its peak.
_SUSPECTED = 0.2  # This probability from the network counts as the least difference.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A region that the network reported, or a spot that differs and that it passed over.

    Attributes:
        clause: What the network says of the region's group, or None for a spot.
        box: Around the pixels that differ.
    """

    change: Change
    clause: Clause | None
    box: Box
    keys: Keys


@dataclasses.dataclass(frozen=True)
class Surveyed:
    """A pair's findings, its candidates, and a unit vector for its whole pictures."""

    findings: Findings
    candidates: tuple[Candidate, ...]
    scene: np.ndarray


def scene(findings: Findings, extract: Extract) -> np.ndarray:
    pictures = np.stack([alignment.resize(x, (_CROP, _CROP)) for x in findings.images])
    return _unit(extract(pictures).mean((0, 1, 2), dtype=np.float32))


def survey(
    findings: Findings, whole: np.ndarray, extract: Extract, *, with_spots: bool = True
) -> Surveyed:
    """`whole` is the pair's `scene`."""
    old, new = findings.images
    old = alignment.resize(old, new.shape)
    covered = np.ones(new.shape[:2], bool) if findings.covered is None else findings.covered
    old = np.where(covered[..., None], old, new)

    def describe(change: Change, clause: Clause | None = None) -> Candidate:
        return _describe(change, clause, (old, new), findings, extract, whole)

    known = [describe(x, group.clause) for group in findings.groups for x in group.changes]
    spots = _spots(old, new, covered, findings, known) if with_spots else ()
    return Surveyed(findings, (*known, *map(describe, spots)), whole)


def _spots(
    old: np.ndarray,
    new: np.ndarray,
    covered: np.ndarray,
    findings: Findings,
    known: Sequence[Candidate],
) -> Iterator[Change]:
    """The unreported patches that the network suspects, or that differ beyond a pixel's shift."""
    old, new, mask = (alignment.shrink(x, _SPOT_SIDE) for x in (old, new, covered.astype(np.uint8)))
    old = match_exposure(old, new, mask > 0)
    both = np.maximum(*(cv2.add(*excess(a, b, 1)).max(-1) for a, b in ((old, new), (new, old))))
    heat = cv2.blur(both, (5, 5)) * cv2.erode(mask, np.ones((5, 5), np.uint8))
    least = max(_LEAST_DIFFERENCE, _TIMES_NOISE * np.quantile(heat, 0.9))
    size = heat.shape[1], heat.shape[0]
    suspected = cv2.resize(findings.maps[0], size) / _SUSPECTED if findings.maps else heat * 0.0
    for own in known:
        # The network may take two neighbouring changes for one, so the rest of its box stays open.
        for box in own.change.boxes if own.change.type == "move" else [own.box]:
            _erase(heat, box, 0.1)
        for box in own.change.boxes:
            _erase(suspected, box, 0.5)
    heat = np.maximum(heat, least * suspected)
    gap = np.ones((max(size) // 100 * 2 + 5,) * 2, np.uint8)
    for _ in range(_MOST_SPOTS):
        if (peak := heat.max()) <= least:
            return
        strong = (heat > max(least, _OF_PEAK * peak)).astype(np.uint8)
        _, labels = cv2.connectedComponents(cv2.morphologyEx(strong, cv2.MORPH_CLOSE, gap))
        box = bounds(labels == labels.flat[heat.argmax()])
        _erase(heat, box, 0.1)
        yield dataclasses.replace(Change.certain("add", box), probability=0.0)


def _erase(heat: np.ndarray, box: Box, share: float) -> None:
    """Clears a box, with a margin of this `share` of its longer side."""
    left, top, right, bottom = in_pixels(box, (heat.shape[1], len(heat)))
    pad = 3 + round(share * max(right - left, bottom - top))
    heat[max(top - pad, 0) : bottom + pad, max(left - pad, 0) : right + pad] = 0


def _describe(
    change: Change,
    clause: Clause | None,
    images: tuple[np.ndarray, np.ndarray],
    findings: Findings,
    extract: Extract,
    whole: np.ndarray,
) -> Candidate:
    box, measures = outline.measure(*images, change.box)
    crops = [_crop(image, own) for image, own in zip(images, change.boxes, strict=True)]
    grids = extract(np.stack(crops)).astype(np.float32)
    middle = np.outer(*(np.hanning(side) for side in grids.shape[1:3]))
    looks = _unit(np.tensordot(grids, middle, ((1, 2), (0, 1))))
    evidence = change.probability
    if clause is None and findings.maps:
        left, top, right, bottom = in_pixels(box, findings.maps[0].shape[::-1])
        evidence = findings.maps[0][top:bottom, left:right].max()
    alike = looks[0] @ looks[1], np.sum(_unit(grids[0]) * _unit(grids[1]), -1)[1:-1, 1:-1].mean()
    keys = {
        "old": looks[0],
        "new": looks[1],
        "scene": whole,
        "alike": alike,
        "place": centres(np.array(box)),
        "evidence": [clause is not None, logit(np.clip(evidence, 1e-3, 1 - 1e-4)) / 4],
        "types": [change.types.get(name, 0) * (clause is not None) for name in PHOTO_TYPES[:-1]],
        **measures,
    }
    return Candidate(
        change, clause, box, {name: np.array(x, np.float32) for name, x in keys.items()}
    )


def _crop(image: np.ndarray, box: Box) -> np.ndarray:
    """The box, widened until a square stretches it by a factor of two at most."""
    left, top, right, bottom = in_pixels(box, (image.shape[1], image.shape[0]))
    sides = 1.1 * np.array([right - left, bottom - top])
    size = np.maximum(sides, max(sides.max() / 2, 32)).round().astype(int).tolist()
    crop = cv2.getRectSubPix(image, size, ((left + right) / 2, (top + bottom) / 2))
    return alignment.resize(crop, (_CROP, _CROP))


def _unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9)
