"""Reads DeepPCB's official split and its labelled defects."""

import dataclasses
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io import files

TYPES = ("open", "short", "mousebite", "spur", "copper", "pinhole")  # The classes 1 to 6.

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


@dataclasses.dataclass(frozen=True)
class Defect:
    type: str
    box: Box


@dataclasses.dataclass(frozen=True)
class Board:
    """A scan of a board, the aligned scan of a faultless template, and how the two differ."""

    id: str
    split: str
    template: Path
    tested: Path
    defects: tuple[Defect, ...]


def read_boards(folder: Path) -> list[Board]:
    """Reads the folder `PCBData`. A board's split is `trainval` or `test`."""
    boards = []
    for split in ("trainval", "test"):
        for line in _lines(folder / f"{split}.txt"):
            picture, labels = (folder / name for name in line.split())
            template, tested = (picture.with_stem(f"{picture.stem}_{x}") for x in ("temp", "test"))
            defects = tuple(_defect(row, labels) for row in _lines(labels))
            boards.append(Board(picture.stem, split, template, tested, defects))
    return boards


def _lines(path: Path) -> list[str]:
    if lines := [line for line in files.read_text(path).splitlines() if line.strip()]:
        return lines
    raise UserError(f"{path} is empty, which no file of DeepPCB is. Download it again.")


def _defect(line: str, path: Path) -> Defect:
    try:
        left, top, right, bottom, number = map(int, line.split())
        return Defect(dict(enumerate(TYPES, 1))[number], (left, top, right, bottom))
    except (ValueError, KeyError) as error:
        message = f"{path}: {line!r} is not a box and a class from 1 to 6. Download it again."
        raise UserError(message) from error
