"""The one reader of manifests and caption files: tables, JSON, JSON Lines, Parquet and text."""

import dataclasses
import datetime
import functools
import logging
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError, abridge
from medic_jax.io.columns import Columns, Layout, Reading, caption_key, find_columns, how_to_name
from medic_jax.io.record_shapes import JSON_SHAPES, flatten, list_in_cell
from medic_jax.io.rows import BARE, read_rows

logger = logging.getLogger(__name__)

MAX_CAPTION_CHARACTERS = 5_000

_JSON_LIST = re.compile(r'\[\s*".*"\s*\]', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One row. A part is checked only when it is read, so unused columns may hold anything."""

    place: str  # The file and row, for messages.
    row: dict[str, Any]
    columns: Columns
    version: int  # As in `Reading`.

    def value(self, part: str) -> Any:
        """Returns a part unchecked, or None if the row does not give it."""
        for name in self.columns.get(part, ()):
            if name in self.row:
                return None if _is_null(value := self.row[name]) else value
        return None

    def text(self, part: str) -> str:
        """Returns a part other than the captions, or "" if the row does not give it."""
        if (value := self.value(part)) is None:
            return ""
        if type(value) is float and value.is_integer():
            value = int(value)  # A data frame may have turned 7 into 7.0.
        if type(value) not in (str, int) and not isinstance(value, datetime.date):
            what = {"id": "an id", "before": "a path", "after": "a path"}.get(part, f"a {part}")
            raise UserError(f"{self.place}: {value!r:.60} is not {what}. Use text or an integer.")
        return str(value).strip()

    def hint(self, part: str) -> str:
        """Reads like `text` a part that is not needed, and so gives "" if it is invalid."""
        try:
            return self.text(part)
        except UserError:
            return ""

    def captions(self) -> list[str]:
        """Returns the captions without outer whitespace. Empty ones are kept, and nulls are not."""
        cells: dict[object, Any] = {}  # Of `caption` and `captions`, only the first counts.
        for name in self.columns.get("caption", ()):
            if name in self.row:
                cells.setdefault(caption_key(name), self.row[name])
        try:
            items = [item for cell in cells.values() for item in self._items(cell)]
            texts = [_caption(item) for item in items if not _is_null(item)]
        except UserError as error:
            raise UserError(f"{self.place}: {error}") from error
        # Numbered columns have empty cells for pairs with fewer captions.
        return (list(filter(None, texts)) or texts[:1]) if len(cells) > 1 else texts

    def _items(self, cell: Any) -> list[Any]:
        if isinstance(cell, dict):  # Hugging Face and Label Studio put the list inside.
            cell = next((cell[key] for key in ("raw", "text", "caption") if key in cell), cell)
        if isinstance(cell, str) and (self.version > 1 or _JSON_LIST.fullmatch(cell)):
            cell = list_in_cell(cell)
        return cell if isinstance(cell, list) else [cell]


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """A file's records in order, with all its headings and those of each part."""

    path: Path
    headings: list[str]
    columns: Columns
    records: list[Record]


def read_records(
    path: Path,
    layouts: Sequence[Layout],
    reading: Reading,
    side: str = "reference",
    taken: Collection[str] = (),
) -> RecordFile:
    """Reads a file that has one of `layouts`. `find_columns` explains `side` and `taken`.

    With the layout `BARE`, it may also be plain text or a JSON list, with one caption per item.
    """
    find = functools.partial(find_columns, reading=reading, side=side, taken=taken)
    rows = read_rows(path, layouts, reading, find)
    if BARE in layouts and not any(isinstance(row, dict) for _, row in rows):
        rows = [(place, {"caption": row}) for place, row in rows]
    for place, row in rows:
        if not isinstance(row, dict):
            raise UserError(f"{path}, {place}: {row!r:.60} is not a record. {JSON_SHAPES}")
    if reading.version > 1:
        rows = flatten(path, rows, [name for names in reading.named.values() for name in names])
    headings = list(dict.fromkeys(name for _, row in rows for name in row))
    columns = find(headings)
    if rows and not any(set(layout) <= set(columns) for layout in layouts):
        missing = [part for part in layouts[0] if part not in columns]
        raise UserError(
            f"{path}, {rows[0][0]} has no field {missing[0]!r}, only: "
            f"{abridge(headings, 20) or 'none'}. Name the ones to read with {how_to_name(missing)}."
        )
    if "unread" in columns and "caption" in layouts[0]:
        logger.warning(
            "%s: the captions are read from %r, and not from %s. To choose, use %s.",
            *(path, columns["caption"][0], abridge(columns["unread"]), how_to_name([side])),
        )
    records = [Record(f"{path}, {place}", row, columns, reading.version) for place, row in rows]
    return RecordFile(path, headings, columns, records)


def _caption(item: Any) -> str:
    text = item.get("raw", item.get("caption")) if isinstance(item, dict) else item
    if not isinstance(text, str):
        raise UserError(f"{item!r:.60} is not a caption. Use text, or a list of texts.")
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise UserError(
            f"a caption is over {MAX_CAPTION_CHARACTERS:,} characters long, which is over the "
            "limit. Shorten it, or split it into several."
        )
    if _SURROGATE.search(text):
        raise UserError(f"{text!r:.60} has a broken surrogate, half of a character. Remove it.")
    return text.strip()


def _is_null(value: Any) -> bool:
    return value is None or (type(value) is float and math.isnan(value))
