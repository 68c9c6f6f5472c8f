"""Teaches `photos` the six defects of DeepPCB, from a few crops and from whole boards.

python -m benchmarks.corrections.boards PCBDATA FOLDER [--photos=pairs.jsonl]
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.corrections.common import DRAWS, spread, survey
from benchmarks.deep_pcb import crops
from benchmarks.deep_pcb.boards import Board, Defect, read_boards
from benchmarks.photos import measures
from medic_jax.captioning.regions import Region
from medic_jax.photos.corrections.learning import Corrected, caption, learn
from medic_jax.photos.corrections.lessons import Correction, Marked, overlap
from medic_jax.photos.corrections.memory import Memory
from medic_jax.text.taxonomy import NO_CHANGE

CORRECTED, TESTED = 60, 300
SIDE, LEAST_OVERLAP = 640, 0.33  # The second is the official measure's.


def from_crops(manifest: Path, photos: Sequence[measures.Label]) -> None:
    """The crops have a defect each, a type and a caption, and no boxes."""
    with manifest.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["type"] != NO_CHANGE]

    def draw(split: str, count: int, seed: int) -> list[Corrected]:
        own = [row for row in rows if row["split"] == split]
        return [
            Corrected(
                row["id"],
                survey(*(manifest.parent / row[side] for side in ("before", "after"))),
                Correction.read({row["type"]: row["caption"]}, None),
            )
            for row in (own[n] for n in np.random.default_rng(seed).permutation(len(own))[:count])
        ]

    def types_right(memory: Memory | None) -> float:
        right = [caption(x.surveyed, memory).change_type == x.correction.type for x in tested]
        return 100 * float(np.mean(right))

    def all_right(memory: Memory | None) -> float:
        records = [caption(survey(*x.paths), memory).to_json() for x in photos]
        return measures.measure(photos, records)["All right"][0]

    tested = draw("test", TESTED, 0)
    memories = [learn(draw("train", CORRECTED, seed)) for seed in range(DRAWS)]
    print(f"Type of {len(tested)} test crops: {spread([*map(types_right, memories)])}")
    if photos:
        after = spread([*map(all_right, memories)])
        print(f"Photographs all right: {all_right(None):.1f}%, then {after}")


def corrected(board: Board) -> Corrected:
    boxes = tuple(Marked(tuple(np.divide(x.box, SIDE).tolist()), x.type, "") for x in board.defects)
    correction = Correction.read({boxes[0].type: ""}, boxes)
    return Corrected(board.id, survey(board.template, board.tested), correction)


def hits(regions: Sequence[Region], defects: Sequence[Defect]) -> int:
    """Counts the defects that a region of their type overlaps enough. A region counts once."""
    left = list(regions)
    for defect in defects:
        near = (
            x for x in left if x.type == defect.type and overlap(x.box, defect.box) > LEAST_OVERLAP
        )
        if region := next(near, None):
            left.remove(region)
    return len(regions) - len(left)


def from_boards(training: Sequence[Board], tested: Sequence[Board]) -> None:
    memory = learn(list(map(corrected, training)))
    found = [caption(survey(x.template, x.tested), memory).regions for x in tested]
    right = sum(hits(regions, x.defects) for regions, x in zip(found, tested, strict=True))
    reported, true = sum(map(len, found)), sum(len(x.defects) for x in tested)
    print(
        f"{len(tested)} boards: precision {right / reported:.1%}, recall {right / true:.1%}, "
        f"F-score {2 * right / (reported + true):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="PCBDATA")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the crops")
    parser.add_argument("--photos", type=Path, help="labelled pairs, as for check_photos")
    args = parser.parse_args()
    boards = read_boards(args.source)
    photos = measures.read_labels(args.photos) if args.photos else []
    from_crops(crops.write_crops(boards, args.folder), photos)
    from_boards(*([x for x in boards if x.split == split] for split in ("trainval", "test")))


if __name__ == "__main__":
    main()
