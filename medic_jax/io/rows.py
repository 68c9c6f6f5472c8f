"""Tells the kinds of file that hold records apart, and reads their rows."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from medic_jax.io import csv_reader, files, workbooks
from medic_jax.io.columns import Columns, Layout, Reading, how_to_name
from medic_jax.io.parquet import read_parquet
from medic_jax.io.record_shapes import Rows, json_rows

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
BARE: Layout = ("caption",)

_MAX_FIELDS = 1_000
_JSON_START = re.compile(r'\s*(?:\{|\[\s*[{\["\]])')
_CAPTION_OUTPUT = re.compile(r"(.*?) -> (.*?\.\w{2,5}|.*?):(?: (.*?))??(?: \(unfamiliar\))?")
_TABLE_ROW = re.compile(r'"?[\w./#-]+"?(?:\t|[,;|]\S)', re.ASCII)

_Lines = Sequence[tuple[str, str]]
_Finder = Callable[..., Columns]


def read_rows(path: Path, layouts: Sequence[Layout], reading: Reading, find: _Finder) -> Rows:
    """Reads a file's rows. `find` gives the columns among some headings."""
    suffix = path.suffix.lower()
    remedy = f", or name its own headings with {how_to_name(layouts[0])}"
    if suffix in (".parquet", ".pq"):
        return [(f"row {number}", row) for number, row in enumerate(read_parquet(path), 1)]
    if workbooks.is_workbook(path):
        sheets = workbooks.read_sheets(path)
        for layout in layouts:
            if table := _find_table(path, sheets, layout, find, least_cells=1):
                return _table_rows(table, find(table.header), reading)
        raise csv_reader.no_header_error(path, sheets, layouts[0], remedy)
    text = files.read_text(path, reading.text_encoding)
    split = re.split(r"\r*\n|\r", text.rstrip())
    lines = [(f"line {number}", line.rstrip()) for number, line in enumerate(split, 1)]
    filled = [(place, line) for place, line in lines if line]
    if rows := _caption_output(filled):
        return rows
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        if reading.version > 1:
            files.check_surrogates(path, text)
        if _is_json_lines(suffix, filled):
            return [(place, files.parse_json(line, f"{path}, {place}")) for place, line in filled]
        content = files.parse_json(text, str(path))
        return json_rows(path, content, lambda keys: _is_record(keys, layouts, find))

    may_be_text = BARE in layouts and suffix not in SUFFIXES
    for layout in layouts:
        if table := _find_table(path, text, layout, find, least_cells=1 + may_be_text):
            return _table_rows(table, find(table.header), reading)
    if may_be_text and not all(_TABLE_ROW.match(line) for _, line in filled):
        blank_lines = len(re.findall(r"\r*\n|\r", text[len(text.rstrip()) :])) - 1
        return [*lines, *[("its end", "")] * blank_lines]
    raise csv_reader.no_header_error(path, text, layouts[0], remedy)


def _caption_output(lines: _Lines) -> Rows:
    """Reads the lines `before -> after: caption` of `medic caption`; none from other text."""
    rows: Rows = []
    for place, line in lines:
        is_plain = len(line) < 10_000 and line.count(" -> ") < 9 and not _JSON_START.match(line)
        if is_plain and (match := _CAPTION_OUTPUT.fullmatch(line)):
            caption = None if (match[3] or "").startswith("error: ") else match[3] or ""
            rows.append((place, {"before": match[1], "after": match[2], "caption": caption}))
        elif not rows or rows[-1][1]["caption"] is not None:  # An error may have several lines.
            return []
    return rows


def _is_json_lines(suffix: str, lines: _Lines) -> bool:
    starts = [line.lstrip()[0] for _, line in lines[:2]]
    return starts == ["{", "{"] or (suffix in (".jsonl", ".ndjson") and starts[:1] != ["["])


def _is_record(keys: Sequence[str], layouts: Sequence[Layout], find: _Finder) -> bool:
    """Checks whether the keys of a JSON object are columns, as opposed to ids."""
    if len(keys) > _MAX_FIELDS:
        return False
    first, second = (find(keys, side=side).get("caption") for side in ("prediction", "reference"))
    has_both_sides = bool(first and second and first != second)
    return has_both_sides or any(set(x) <= set(find(keys)) for x in layouts if x != BARE)


def _find_table(
    path: Path, text: str | workbooks.Sheets, layout: Layout, find: _Finder, least_cells: int
) -> csv_reader.Table | None:
    def is_header(cells: Sequence[str]) -> bool:
        listed = {"before", "after"} if "images" in map(csv_reader.heading_key, cells) else set()
        return len(cells) >= least_cells and set(layout) <= set(find(cells)) | listed

    return csv_reader.find_table(path, text, is_header)


def _table_rows(table: csv_reader.Table, columns: Columns, reading: Reading) -> Rows:
    for part, names in columns.items():
        for key in map(csv_reader.heading_key, names) if part not in ("unread", "file") else ():
            table.check_single([x for x in table.header if csv_reader.heading_key(x) == key], part)
    rows: Rows = [
        (f"row {row.number}", row.cells) for row in table.rows(unescape=reading.version > 2)
    ]
    for name in columns.get("caption", ()) if reading.version > 1 else ():
        table.check_uncut(name, labels=columns.get("type", ()), texts=columns["caption"])
    return rows
