"""Opens the files of predictions and of references, and checks that they can be compared."""

import contextlib
import dataclasses
import filecmp
import logging
from collections.abc import Sequence
from pathlib import Path

from medic_jax.errors import UserError, abridge
from medic_jax.io.caption_files import KEYED, has_ids
from medic_jax.io.columns import Reading, find_columns
from medic_jax.io.records import RecordFile, read_records
from medic_jax.io.rows import BARE

logger = logging.getLogger(__name__)

_LAYOUTS = (*KEYED, BARE)


def open_predictions(path: Path, reading: Reading) -> RecordFile:
    return read_records(path, _LAYOUTS, reading, "prediction")


def open_references(path: Path, predictions: Sequence[RecordFile], reading: Reading) -> RecordFile:
    """Reads references. If this file also holds the predictions, another field is read."""
    twins = [file for file in predictions if _is_copy(file.path, path)]
    if not twins:
        return read_records(path, _LAYOUTS, reading)
    taken = twins[0].columns.get("caption", [])
    with contextlib.suppress(UserError):
        file = read_records(path, _LAYOUTS, reading, taken=taken)
        if not set(taken) & set(file.columns.get("caption", ())):
            return file
    # With no other field, nothing else can have been meant. CLIPScore needs no real references.
    read = [names for part, names in twins[0].columns.items() if part != "unread"]
    unread = set(twins[0].headings).difference(*read)
    if taken and unread and any(twin.path.samefile(path) for twin in twins):
        raise UserError(
            f"{path} is given on both sides, so its field {taken[0]!r} would be compared with "
            "itself. Give another file, or name two fields with "
            "--columns=prediction=HEADING,reference=HEADING."
        )
    logger.warning(
        "%s and %s hold the same captions, so comparing them means nothing.", twins[0].path, path
    )
    return read_records(path, _LAYOUTS, reading)


def check_aligned(opened: Sequence[RecordFile], reading: Reading) -> list[RecordFile]:
    """Checks that files without ids line up, and returns them without blank lines at the end."""
    bare = [file for file in opened if file.records and not has_ids(file)]
    if not bare:
        return list(opened)
    for file in bare:
        others = [name for name in file.headings if not _holds_captions(name, reading)]
        if others and not any(x is not file and _is_copy(x.path, file.path) for x in bare):
            raise UserError(
                f"{file.path} has no field 'id', only: {abridge(file.headings, 20)}. Name it with "
                "--columns=id=HEADING. To match the rows by their order, keep only the captions."
            )
    if keyed := [file for file in opened if has_ids(file)]:
        raise UserError(
            f"{bare[0].path} has no ids, but {keyed[0].path} has, so they cannot be matched. Give "
            "ids to both, or write both with one caption per line in the same order."
        )
    longest = max(bare, key=_filled_length)
    count = _filled_length(longest)
    if short := next((file for file in bare if len(file.records) < count), None):
        raise UserError(
            f"{short.path} has {len(short.records):,} captions and {longest.path} has {count:,}. "
            "Files without ids are matched line by line, so give each one a line for every pair."
        )
    return [dataclasses.replace(file, records=file.records[:count]) for file in opened]


def _is_copy(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)


def _holds_captions(heading: str, reading: Reading) -> bool:
    return any(
        "caption" in find_columns([heading], reading, x) for x in ("prediction", "reference")
    )


def _filled_length(file: RecordFile) -> int:
    filled = (n for n, record in enumerate(file.records, 1) if any(record.row.values()))
    return max(filled, default=0)
