"""Labelled pairs of photographs, and how a model's records are judged against them."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax.io.images import load_image

Record = Mapping[str, Any]

MEASURES = ("Changed or not", "Place", "Type", "Object named", "All right")
MARGIN = 0.03


@dataclasses.dataclass(frozen=True)
class Label:
    id: str
    set: str
    group: str
    paths: tuple[Path, Path]
    size: tuple[int, int]
    changed: bool
    type: str | None
    boxes: list[list[float]] | None
    words: list[str] | None


def read_labels(path: Path) -> list[Label]:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    labels = []
    for row in rows:
        paths = path.parent / row["before"], path.parent / row["after"]
        known = {
            key: row[key] for key in ("id", "set", "group", "changed", "type", "boxes", "words")
        }
        size = load_image(paths[1]).size
        labels.append(Label(paths=paths, size=size, **known))
    return labels


def is_placed(box: Sequence[float], truths: Sequence[Sequence[float]]) -> bool:
    """Whether a box is centred in a true one, and not far larger. All are shares of the sides."""
    (start, end), true = np.reshape(box, (2, 2)), np.reshape(truths, (-1, 2, 2))
    centre = (start + end)[None] / 2
    inside = ((true[:, 0] - MARGIN <= centre) & (centre <= true[:, 1] + MARGIN)).all(1).any()
    return bool(inside and np.prod(end - start) <= 4 * np.diff(true, axis=1).prod(2).sum() + MARGIN)


def judge(label: Label, record: Record) -> dict[str, bool]:
    """For a changed pair, each measure that it has the labels for."""
    first = record["regions"][0] if record["changed"] and record["regions"] else {}
    name, verdicts = first.get("object") or "", {}
    if label.boxes:
        box = np.divide(first.get("box", 0), label.size * 2).tolist()
        verdicts["Place"] = bool(first) and is_placed(box, label.boxes)
    if label.type:
        verdicts["Type"] = bool(first) and record.get("change_type") == label.type
    if label.words:
        forms = {word + ending for word in label.words for ending in ("", "s", "es")}
        is_used = len(name.split()) <= 3 and name in record.get("caption", "")
        verdicts["Object named"] = is_used and not forms.isdisjoint(name.split())
    if label.type and label.words:
        verdicts["All right"] = all(verdicts.values())
    return verdicts


def is_right(label: Label, record: Record) -> bool:
    """Whether a caption reports no more changes than the label, and passes each of its measures."""
    if not label.changed:
        return not record["changed"]
    return len(record["regions"]) == 1 and all(judge(label, record).values())


def measure(labels: Sequence[Label], records: Sequence[Record]) -> dict[str, tuple[float, int]]:
    """Each measure in percent, and how many pairs it is taken over."""
    both = list(zip(labels, records, strict=True))
    sides = [[r["changed"] == side for x, r in both if x.changed == side] for side in (True, False)]
    figures = {MEASURES[0]: (50 * sum(sum(x) / max(len(x), 1) for x in sides), len(both))}
    verdicts = [judge(label, record) for label, record in both if label.changed]
    for name in MEASURES[1:]:
        judged = [verdict[name] for verdict in verdicts if name in verdict]
        figures[name] = 100 * sum(judged) / max(len(judged), 1), len(judged)
    return figures
