"""The ids, splits and captions of the published datasets."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from medic_jax.datasets.layout import Download
from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.io.files import read_json

logger = logging.getLogger(__name__)

Key = TypeVar("Key")
KeyReader = Callable[[str], Key | None]
"""Parses a file name or an id into a pair's key, or gives None if it has another form."""

SPLIT_SPELLINGS = {
    "train": ("train",),
    "validation": ("val", "valid", "validation"),
    "test": ("test",),
}
_INDEX = re.compile(r"(?:.*_)?([0-9]{1,9})(?:\.[a-z]{3,4})?", re.IGNORECASE)


def read_index(name: str) -> int | None:
    """Returns 7 for `7`, `000007.png` and `CLEVR_default_000007.png`."""
    return int(match[1]) if (match := _INDEX.fullmatch(name)) else None


def without_empty(captions: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, captions))


def split_name(spelling: str, path: Path) -> str:
    for split, spellings in SPLIT_SPELLINGS.items():
        if spelling.strip().lower() in spellings:
            return split
    raise UserError(f"{path} may name only the splits train, val and test; check {spelling!r}.")


def assign_split(splits: dict[Key, str], pair: Key, split: str, path: Path) -> None:
    if splits.setdefault(pair, split) != split:
        raise UserError(
            f"{path} puts pair {pair} in both {splits[pair]} and {split}. Keep it in one of them."
        )


def read_split_lists(path: Path, key: KeyReader[Key]) -> dict[Key, str]:
    """Reads each pair's split from a JSON file of the form `{split: [id, ...]}`."""
    content = read_json(path)
    if not isinstance(content, dict) or not all(isinstance(v, list) for v in content.values()):
        example = '{"train": [0], "val": [1], "test": [2]}'
        raise UserError(f"{path} should hold one JSON object of lists, such as {example}.")
    splits: dict[Key, str] = {}
    for spelling, ids in content.items():
        split = split_name(spelling, path)
        for id in ids:
            assign_split(splits, _parse_id(id, key, path), split, path)
    return splits


def read_captions_by(path: Path, key: KeyReader[Key]) -> dict[Key, tuple[str, ...]]:
    """Reads each pair's captions in file order, including empty ones."""
    captions: dict[Key, tuple[str, ...]] = {}
    for id, texts in read_captions(path).items():
        pair = _parse_id(id, key, path)
        captions[pair] = (*captions.get(pair, ()), *texts)
    return captions


def find_split_files(download: Download, near: Path | None) -> dict[str, Path]:
    """Finds each split's annotation file, such as `val.json`; none if there is no `train.json`."""
    if (train := download.file("train.json", near=near)) is None:
        return {}
    found = {}
    for split, spellings in SPLIT_SPELLINGS.items():
        path = download.file(*(f"{name}.json" for name in spellings), near=train)
        if path and path.parent == train.parent:
            found[split] = path
        else:
            logger.warning("There is no %s.json beside %s.", spellings[0], train)
    return found


def read_split_files(
    paths: Mapping[str, Path], key: KeyReader[Key]
) -> tuple[dict[Key, str], dict[Key, tuple[str, ...]]]:
    """Reads each pair's split and captions from one annotation file per split."""
    splits: dict[Key, str] = {}
    captions: dict[Key, tuple[str, ...]] = {}
    for split, path in paths.items():
        for pair, texts in read_captions_by(path, key).items():
            assign_split(splits, pair, split, path)
            captions[pair] = texts
    return splits, captions


def read_fields(path: Path, names: Sequence[str]) -> list[list[str]]:
    """Reads the fields `names` of each record as text."""
    records = read_json(path)
    if not isinstance(records, list):
        raise UserError(f"{path} holds no list of records. Check that it is the right file.")
    for number, record in enumerate(records, start=1):
        for name in names:
            if not isinstance(record, dict) or not isinstance(record.get(name), str | int):
                raise UserError(f"{path}, record {number} has no {name!r}. Add it to the record.")
    return [[str(record[name]).strip() for name in names] for record in records]


def _parse_id(id: Any, key: KeyReader[Key], path: Path) -> Key:
    if type(id) in (str, int) and (pair := key(str(id).strip())) is not None:
        return pair
    raise UserError(
        f"{path} names a pair {id!r:.60}, which is not an id of this dataset. "
        "Check that it is the right file."
    )
