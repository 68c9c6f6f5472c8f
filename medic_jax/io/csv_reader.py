"""Reads CSV and TSV files, tolerating the quirks of spreadsheets and hand editing."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from medic_jax.errors import UserError, abridge
from medic_jax.io.files import read_text

_SEPARATORS = ",\t;|"
_MAX_HEADER_ROW = 100


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of a table."""

    number: int  # The row number as a spreadsheet shows it, from 1.
    cells: dict[str, str]  # The stripped text of each requested column; empty if absent.


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Iterator[Row]:
    """Yields the rows below the header, which is the first row to name every required column.

    The separator is whichever of comma, tab, semicolon and bar gives such a row. Empty rows,
    repeats of the header and other columns are skipped.

    Args:
        path: A text file in any encoding that `read_text` knows.
        required: Columns that the header must have. Case, spacing and punctuation are ignored.
        optional: Columns to read if they are there.
        aliases: Other headings for these columns, as in `{"image_id": "id"}`. One counts only
            where the column does not appear under its own name.
    """
    text = read_text(path)
    if "\0" in text:
        raise UserError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    wanted = (*required, *optional)
    separator, header_number, header = _find_header(path, text, required, aliases or {})
    positions = {}
    for column in wanted:
        found = _positions(header, column, aliases or {})
        if len(found) > 1:
            raise UserError(
                f"{path}, row {header_number}: {len(found)} columns could be {column!r} "
                f"({abridge([header[i] for i in found])}). Keep one of them."
            )
        if found:
            positions[column] = found[0]

    width = max(i for i, heading in enumerate(header) if heading) + 1
    for number, cells in _rows(path, text, separator, skip=header_number):
        if not any(cells) or cells == header:
            continue
        if any(cells[width:]):
            raise UserError(
                f"{path}, row {number}: {next(filter(None, cells[width:]))!r} is under no heading. "
                f"Put quotes around a cell that holds {separator!r}, or name the column."
            )
        present = {column: cells[i] for column, i in positions.items() if i < len(cells)}
        yield Row(number, dict.fromkeys(wanted, "") | present)


def _find_header(
    path: Path, text: str, required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's row number and its cells."""
    lines = itertools.islice(io.StringIO(text, newline=""), _MAX_HEADER_ROW)
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            try:
                cells = [cell.strip() for cell in next(_reader(line, separator))]
            except csv.Error:
                continue
            if all(_positions(cells, column, aliases) for column in required):
                return separator, number, cells
    first = text.strip()[:80].splitlines()
    seen = f"It starts with {first[0]!r}" if first else "It is empty"
    raise UserError(
        f"{path} has no header row with the columns {', '.join(required)}. {seen}. "
        f"Put a row such as {','.join(required)!r} above the data."
    )


def _positions(header: Sequence[str], column: str, aliases: Mapping[str, str]) -> list[int]:
    """Returns the indices of `column` in `header`: by its own name, or else by an alias."""
    keys = [heading_key(heading) for heading in header]
    own = [i for i, key in enumerate(keys) if key == heading_key(column)]
    others = {heading_key(alias) for alias, name in aliases.items() if name == column}
    return own or [i for i, key in enumerate(keys) if key in others]


def _rows(path: Path, text: str, separator: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    """Yields the numbered rows after the first `skip` lines."""
    body = "".join(itertools.islice(io.StringIO(text, newline=""), skip, None))
    number = skip
    try:
        for number, cells in enumerate(_reader(body, separator), start=skip + 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number + 1}: {error}. Check that its quotation marks are paired, "
            "and doubled inside a quoted cell."
        ) from error


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    # Without `strict`, an unclosed quote would silently swallow the rows below it. With it, spaces
    # after a closing quote are an error, so they are removed first.
    quoted_cell = rf'(?<![^{separator}\r\n]) *+("(?:[^"]++|"")*+") *'
    lines = io.StringIO(re.sub(quoted_cell, r"\1", text), newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def heading_key(heading: str) -> str:
    """Normalises a heading by removing case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())
