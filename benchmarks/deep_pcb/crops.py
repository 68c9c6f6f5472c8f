"""Cuts DeepPCB into captioned pairs of crops, each with one defect or none.

python -m benchmarks.deep_pcb.crops PCBDATA FOLDER
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.deep_pcb.boards import Board, Box, read_boards
from medic_jax.io import files
from medic_jax.io.table_formats import format_csv
from medic_jax.text.taxonomy import NO_CHANGE

SIZE = 128
VALIDATION_SHARE = 0.1
COLUMNS = ("id", "before", "after", "caption", "type", "split", "group", "box")
PHRASES = {
    "open": "a track is broken",
    "short": "two tracks are joined",
    "mousebite": "a notch is cut into an edge",
    "spur": "a spur sticks out",
    "copper": "stray copper has appeared",
    "pinhole": "a pinhole has appeared",
    NO_CHANGE: "nothing has changed",
}
PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


def caption(kind: str, box: Box | None) -> str:
    """Names the defect, and the ninth of the crop that holds the centre of its box."""
    if box is None:
        return PHRASES[kind]
    column, row = (3 * (box[axis] + box[axis + 2]) // (2 * SIZE) for axis in (0, 1))
    return f"{PHRASES[kind]} {PLACES[row][column]}"


def windows(
    board: Board, size: tuple[int, int], rng: np.random.Generator
) -> Iterator[tuple[str, Box, Box | None]]:
    """Yields a type, a window and the box within it: for each defect, then once for no change.

    A window is drawn from all that hold the whole defect and touch no other, if there are any.
    """
    y, x = np.ogrid[: size[1] - SIZE + 1, : size[0] - SIZE + 1]
    touched = np.zeros((y.size, x.size), int)
    for left, top, right, bottom in (defect.box for defect in board.defects):
        touched += ((x <= right) & (left <= x + SIZE)) & ((y <= bottom) & (top <= y + SIZE))

    def draw(allowed: np.ndarray) -> Box:
        top, left = rng.choice(np.argwhere(allowed)).tolist()
        return left, top, left + SIZE, top + SIZE

    for defect in board.defects:
        left, top, right, bottom = defect.box
        holds = ((x <= left) & (right <= x + SIZE)) & ((y <= top) & (bottom <= y + SIZE))
        if (alone := holds & (touched == 1)).any():
            dx, dy, _, _ = window = draw(alone)
            yield defect.type, window, (left - dx, top - dy, right - dx, bottom - dy)
    if not touched.all():
        yield NO_CHANGE, draw(touched == 0), None


def write_crops(boards: Sequence[Board], folder: Path, seed: int = 0) -> Path:
    """Writes the crops and then their manifest, whose path it returns."""
    rng = np.random.default_rng(seed)
    trainval = [board.id for board in boards if board.split != "test"]
    held_out = rng.permutation(trainval)[: round(VALIDATION_SHARE * len(trainval))].tolist()
    splits = dict.fromkeys(trainval, "train") | dict.fromkeys(held_out, "validation")
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for board in boards:
        pictures = [Image.open(path).convert("L") for path in (board.template, board.tested)]
        for number, (kind, window, box) in enumerate(windows(board, pictures[0].size, rng)):
            name, split = f"{board.id}_{number}", splits.get(board.id, "test")
            paths = [f"images/{name}_{side}.png" for side in ("before", "after")]
            for picture, path in zip(pictures, paths, strict=True):
                picture.crop(window).save(folder / path)
            corners = ",".join(map(str, box or ()))
            rows.append([name, *paths, caption(kind, box), kind, split, board.id, corners])
    files.write_text(manifest := folder / "pairs.csv", format_csv(COLUMNS, rows) + "\n")
    return manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="PCBDATA")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    print(write_crops(read_boards(args.source), args.folder))


if __name__ == "__main__":
    main()
