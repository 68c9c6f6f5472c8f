"""Compares two files page by page, and joins the pages' results into one."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import scipy  # It loads a subpackage at its first use.

from medic_jax.captioning.exact import exact_result, known_type
from medic_jax.captioning.pair import Differences, ImagePair
from medic_jax.captioning.regions import WHOLE_PAGES, Region
from medic_jax.captioning.result import NOTHING, Result
from medic_jax.io.pages import Pages

_MAX_CLAUSES, _MAX_SPANS = 4, 6
_SKETCH = 16  # Pages are matched by this many samples of each side.
# The costs of a match. An edited page costs more the less alike it is, up to half as much again.
_GAP = _EDIT = 1000


class _Sketch(NamedTuple):
    """What is kept of a page to find its partner."""

    digest: bytes
    size: tuple[int, int]
    samples: np.ndarray


def caption_pages(
    pair: ImagePair, caption: Callable[[ImagePair], Result], types: Sequence[str]
) -> Result:
    """Calls `caption` on the pages that differ, and once for pages that differ in the same way."""
    old, new = pair.open()
    unit, results, seen = max(new, old, key=len).unit, [], dict[bytes, Result]()
    try:
        before, after = (_sketches(pair, pages) for pages in (old, new))
        for a, b in _match(before, after):
            if not (a and b):
                kind, size = ("add", after[b - 1].size) if b else ("drop", before[a - 1].size)
                whole = Region((0, 0, *size), 1.0, known_type(kind, types), WHOLE_PAGES[unit])
                result = exact_result("added" if b else "removed", [whole], types)
            elif before[a - 1].digest == after[b - 1].digest:
                continue
            else:
                page = pair.of(old[a], new[b])
                if not (key := _fingerprint(page.differences())):
                    continue
                result = seen[key] = seen.get(key) or caption(page)
            regions = tuple(dataclasses.replace(x, page=b or a) for x in result.regions)
            numbers = a or None, b or None
            results.append(dataclasses.replace(result, regions=regions, pages=numbers))
    finally:
        old.rewind()
        new.rewind()
    return _join(results, unit) if results else exact_result(NOTHING, [], types)


def _sketches(pair: ImagePair, pages: Pages) -> list[_Sketch]:
    sketches = []
    for number in range(1, len(pages) + 1):
        values, profile = pair.values(pages[number])
        band = np.nan_to_num(values[..., min(1, values.shape[2] - 1)])
        band = band if band.dtype == np.uint8 else band.astype(np.float32)
        samples = cv2.resize(band, (_SKETCH, _SKETCH), interpolation=cv2.INTER_AREA).ravel()
        digest = _digest(values, np.frombuffer(profile or b"", np.uint8))
        sketches.append(_Sketch(digest, (values.shape[1], len(values)), samples))
    return sketches


def _match(before: Sequence[_Sketch], after: Sequence[_Sketch]) -> list[tuple[int, int]]:
    """Pairs page numbers in order, with the fewest edits. 0 is the partner of a page with none."""
    distances = np.nan_to_num(
        scipy.spatial.distance.cdist(*([x.samples for x in side] for side in (before, after)))
    )
    differs = np.array([[old.digest != new.digest for new in after] for old in before])
    costs = differs * (_EDIT * (1 + distances / (2 * distances.max() or 1))).astype(int)
    gaps = _GAP * np.arange(len(after) + 1)
    totals = [gaps]
    for row in costs:
        best = totals[-1] + _GAP
        best[1:] = np.minimum(best[1:], totals[-1][:-1] + row)
        totals.append(np.minimum.accumulate(best - gaps) + gaps)
    (a, b), pairs = costs.shape, []
    while a or b:  # Of equal pages, the last is the one that was added or removed.
        if a and totals[a][b] == totals[a - 1][b] + _GAP:
            pairs.append((a, 0))
        else:
            pairs.append((0 if b and totals[a][b] == totals[a][b - 1] + _GAP else a, b))
        a, b = a - bool(pairs[-1][0]), b - bool(pairs[-1][1])
    return pairs[::-1]


def _fingerprint(differences: Differences) -> bytes:
    """It is equal for pages whose differing pixels are the same, and empty if none differs."""
    before, after, mask = differences
    if mask is None:
        return _digest(before, after)
    return _digest(mask, before[mask], after[mask]) if mask.any() else b""


def _digest(*arrays: np.ndarray) -> bytes:
    digest = hashlib.sha256(repr([(x.shape, x.dtype) for x in arrays]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _join(results: Sequence[Result], unit: str) -> Result:
    """The first changed page that both files have gives the type, the maps and `pages`."""
    changed = [x for x in results if x.changed is not False]
    said = (
        sorted(changed, key=lambda x: None in x.pages) or [x for x in results if x.conditions][:1]
    )
    if not said:
        return min(results, key=lambda x: x.confidence or 0)
    groups: dict[str, list[Result]] = {}
    for result in said:
        groups.setdefault(result.caption, []).append(result)
    edited = [x for x in groups.values() if None not in x[0].pages]
    unpaired = [x for x in groups.values() if None in x[0].pages]
    clauses = [_clause(group, unit) for group in (*edited[:_MAX_CLAUSES], *unpaired)]
    if others := [result for group in edited[_MAX_CLAUSES:] for result in group]:
        clauses.append(f"{_numbers(others, unit)} {'have' if others[1:] else 'has'} changed too")
    confidences: list[Any] = [group[0].confidence for group in edited[:_MAX_CLAUSES]]
    return dataclasses.replace(
        said[0],
        caption="; ".join(clauses),
        regions=tuple(region for result in said for region in result.regions),
        conditions=tuple(dict.fromkeys(name for x in results for name in x.conditions)),
        confidence=None if None in confidences else math.prod(confidences, start=1.0),
        unfamiliar=any(x.unfamiliar for x in results) or said[0].unfamiliar,
    )


def _clause(group: Sequence[Result], unit: str) -> str:
    where, caption = _numbers(group, unit), group[0].caption
    if None in group[0].pages:
        return f"{where} {'have' if group[1:] else 'has'} been {caption}"
    return f"{'on' if unit == 'page' else 'in'} {where}, {caption}"


def _numbers(results: Sequence[Result], unit: str) -> str:
    """Names pages, as in "pages 1, 2 and 5 to 9"."""
    numbers = sorted(x.pages[1] or x.pages[0] or 0 for x in results)
    spans: list[str] = []
    for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
        spans += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run)
    if len(spans) > _MAX_SPANS:
        return f"{len(numbers)} of {unit}s {numbers[0]} to {numbers[-1]}"
    listed = " and ".join(filter(None, (", ".join(spans[:-1]), spans[-1])))
    return f"{unit}{'s' * (len(numbers) > 1)} {listed}"
