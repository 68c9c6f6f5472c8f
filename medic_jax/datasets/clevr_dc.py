"""CLEVR-DC (Kim et al., ICCV 2021), as its authors ship it or as DIRL and MEDIC rename it."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from medic_jax.datasets.downloaded import DownloadedBuilder, SourcePair
from medic_jax.datasets.records import Record
from medic_jax.display import format_table
from medic_jax.errors import UserError
from medic_jax.files import read_json
from medic_jax.taxonomy import CLEVR

BLOCK = 8_000

HOW_TO_GET_IT = """\
Get CLEVR-DC from its authors, at https://github.com/hsgkim/clevr-dc. The README of
https://github.com/VisualAIKHU/MEDIC links its two image archives. One folder should hold either

    bef/7.png          aft/7.png             captions.json         split.json
    images/000007.png  sc_images/000007.png  change_captions.json  split.json or splits.json

Name that folder with --config.data.source=FOLDER.
The demo needs no dataset: make demo, or --config=configs/demo.py."""

_FOLDERS = (("bef", "aft"), ("images", "sc_images"))
_CAPTION_FILES = ("captions.json", "change_captions.json")
_SPLIT_FILES = ("split.json", "splits.json")
_SPLIT_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)
_WRAPPER_DEPTH = 4
_INDEX = re.compile(r"(?:.*_)?([0-9]{1,9})(?:\.(?:png|jpe?g))?", re.IGNORECASE)


class _Layout(NamedTuple):
    before: Path
    after: Path
    captions: Path
    splits: Path


class ClevrDc(DownloadedBuilder):
    """48,000 pairs of CLEVR scenes, with a drastic change of viewpoint."""

    taxonomy = CLEVR
    labeller = "clevr"
    max_unmatched_share = 0.02

    def list_pairs(self, source: Path) -> list[SourcePair]:
        layout = _find_layout(source)
        before, after = _images_by_index(layout.before), _images_by_index(layout.after)
        captions = _read_captions(layout.captions)
        return [
            SourcePair(f"{i:06d}.png", split, before.get(i), after.get(i), captions.get(i, ()))
            for i, split in sorted(_read_splits(layout.splits).items())
        ]

    def cross_check(self, records: Sequence[Record]) -> str:
        """The authors made 8,000 pairs of each type, so a block of indices should have one."""
        counts = collections.Counter((int(Path(r.id).stem) // BLOCK, r.type) for r in records)
        rows = [
            [f"{block * BLOCK} to {(block + 1) * BLOCK - 1}"]
            + [counts[block, name] for name in (*CLEVR.names, None)]
            for block in sorted({block for block, _ in counts})
        ]
        table = format_table(["indices", *CLEVR.names, "unknown"], rows)
        return f"Types by block of index // {BLOCK}. Each block should hold one type.\n{table}"


def _find_layout(source: Path) -> _Layout:
    found = _image_folders(source, _WRAPPER_DEPTH) if source.is_dir() else []
    if not found:
        cause = "has no before and after folders" if source.is_dir() else "is not a folder"
        raise UserError(f"CLEVR-DC is not there: {source} {cause}.\n\n{HOW_TO_GET_IT}")
    if len(found) > 1:
        copies = " and ".join(str(before.parent) for before, _ in found)
        raise UserError(f"{source} holds several datasets: {copies}. Give one as data.source.")
    before, after = found[0]
    folders = [folder for folder in before.parents if folder.is_relative_to(source)]

    def nearest(names: Sequence[str]) -> Path:
        for entries in map(_entries, folders):
            for name in names:
                if name in entries:
                    return entries[name]
        raise UserError(f"{before.parent} has no {' or '.join(names)}.\n\n{HOW_TO_GET_IT}")

    return _Layout(before, after, nearest(_CAPTION_FILES), nearest(_SPLIT_FILES))


def _entries(folder: Path) -> dict[str, Path]:
    """By lower-case name, and without what archivers and file managers leave behind."""
    paths = sorted(folder.iterdir())
    return {p.name.lower(): p for p in paths if not p.name.startswith((".", "__MACOSX"))}


def _image_folders(folder: Path, depth: int) -> list[tuple[Path, Path]]:
    inner = {
        name: path
        for name, path in _entries(folder).items()
        if path.is_dir() and os.access(path, os.R_OK)
    }
    for before, after in _FOLDERS:
        if before in inner and after in inner:
            return [(inner[before], inner[after])]
    return [pair for path in inner.values() if depth for pair in _image_folders(path, depth - 1)]


def _images_by_index(folder: Path) -> dict[int, Path]:
    images: dict[int, Path] = {}
    for name, path in _entries(folder).items():
        if (match := _INDEX.fullmatch(name)) and path.is_file():
            if (index := int(match[1])) in images:
                raise UserError(f"{images[index]} and {path} are both image {index}. Remove one.")
            images[index] = path
    return images


def _index(key: Any, path: Path) -> int:
    if match := _INDEX.fullmatch(str(key).strip()):
        return int(match[1])
    raise UserError(f"{path} names a pair {key!r}. Expected an index such as 7 or 000007.png.")


def _read_object(path: Path, example: str) -> dict[str, Any]:
    if isinstance(value := read_json(path), dict):
        return value
    raise UserError(f"{path} should hold one JSON object, such as {example}.")


def _read_captions(path: Path) -> dict[int, tuple[str, ...]]:
    captions: dict[int, tuple[str, ...]] = {}
    for key, value in _read_object(path, '{"7": ["the cube moved"]}').items():
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise UserError(f"The captions of {key!r} in {path} must be a list of strings.")
        index = _index(key, path)
        captions[index] = captions.get(index, ()) + tuple(t.strip() for t in texts if t.strip())
    return captions


def _read_splits(path: Path) -> dict[int, str]:
    splits: dict[int, str] = {}
    for name, keys in _read_object(path, '{"train": [0], "val": [1], "test": [2]}').items():
        split = _SPLIT_NAMES.get(name.strip().lower())
        if split is None or not isinstance(keys, list):
            raise UserError(f"{path} may hold only train, val and test lists; check {name!r}.")
        for index in (_index(key, path) for key in keys):
            if splits.setdefault(index, split) != split:
                raise UserError(f"{path} puts pair {index} in both {splits[index]} and {split}.")
    return splits
