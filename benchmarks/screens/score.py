"""Scores medic beside pixelmatch and odiff on a folder that `benchmarks.screens.build` wrote.

    medic caption --pairs=FOLDER/pairs.jsonl --json > answers.jsonl
    python -m benchmarks.screens.score FOLDER answers.jsonl --seconds=TIME_OF_THE_FIRST_COMMAND

Without answers it scores the peers alone, and with --no_peers it scores medic alone.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.screens import peers

Record = dict[str, Any]
# A region may be this many times as large as the true box with a margin, in CSS pixels, around it.
LARGEST, MARGIN = 4, 24


def regions_on_edit(pair: Record, answer: Record) -> list[Record]:
    """Returns the regions that overlap the true box and are not much larger than it."""
    x0, y0, x1, y1 = pair["box"]
    margins = 2 * MARGIN * pair["ratios"][1]
    limit = LARGEST * (x1 - x0 + margins) * (y1 - y0 + margins)

    def fits(left: float, top: float, right: float, bottom: float) -> bool:
        overlaps = left < x1 and x0 < right and top < y1 and y0 < bottom
        return overlaps and (right - left) * (bottom - top) <= limit

    return [x for x in answer.get("regions", []) if fits(*x["box"])]


def share(hits: np.ndarray, among: np.ndarray) -> str:
    return f"{hits[among].sum()} of {among.sum()} ({hits[among].mean():.1%})" if among.any() else ""


def print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(x)) for x in column) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * x for x in widths], *rows[1:]):
        print("|", " | ".join(str(x).ljust(y) for x, y in zip(row, widths, strict=True)), "|")
    print()


def read_lines(path: Path) -> list[Record]:
    return [json.loads(x) for x in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("answers", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, help="how long medic took for all the pairs")
    parser.add_argument("--no_peers", action="store_true")
    args = parser.parse_args()
    pairs = read_lines(args.folder / "pairs.jsonl")
    truth, has_text = (np.array([bool(x[key]) for x in pairs]) for key in ("changed", "words"))
    tools = [] if args.no_peers else peers.verdicts(args.folder, pairs)
    measures = {}  # For what only medic does: the pairs that it got right, and those that count.
    if args.answers:
        by_id = {x["id"]: x for x in read_lines(args.answers)}
        answers = [(x, by_id[x["id"]]) for x in pairs]
        # A pair that medic could not read counts as an error.
        changed = np.array([y.get("changed", not x["changed"]) for x, y in answers])
        tools.insert(
            0, peers.Verdicts("medic", changed, args.seconds and args.seconds / len(pairs))
        )
        found = [(x["words"], regions_on_edit(x, y) if x["box"] else []) for x, y in answers]
        read = [any(x.get("text") == text for x in regions) for text, regions in found]
        measures["Edits boxed"] = np.array([bool(regions) for _, regions in found]), truth
        measures["Text exactly right"] = np.array(read), has_text

    rows: list[Sequence[object]] = [
        ["Tool", "Edits missed", "False alarms", "Errors", *measures, "Seconds a pair", "Setting"]
    ]
    for x in tools:
        errors = share(~x.changed, truth), share(x.changed, ~truth), (x.changed != truth).sum()
        extras = [share(*y) if x.name == "medic" else "" for y in measures.values()]
        rows.append([x.name, *errors, *extras, f"{x.seconds:.2f}" if x.seconds else "", x.setting])
    print_table(rows)

    for title, key, among in (
        ("Edits missed, by edit", "edit", truth),
        ("Edits missed, by rendering", "rendering", truth),
        ("False alarms, by rendering", "rendering", ~truth),
    ):
        kinds = np.array([str(x[key]) for x in pairs])
        rows = [[title, "Pairs", *(x.name for x in tools), *measures]]
        for kind in np.unique(kinds[among]):
            group = among & (kinds == kind)
            wrong = [(x.changed != truth)[group].sum() for x in tools]
            extras = [share(hits, group & counted) for hits, counted in measures.values()]
            rows.append([kind, group.sum(), *wrong, *extras])
        print_table([x if among is truth else x[: 2 + len(tools)] for x in rows])


if __name__ == "__main__":
    main()
