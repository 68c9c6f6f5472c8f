"""Reads CSV, TSV and Excel tables, tolerating the quirks of spreadsheets and hand editing."""

import collections
import csv
import dataclasses
import functools
import io
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from medic_jax.errors import UserError, abridge
from medic_jax.io.formulas import unescape_formula
from medic_jax.io.workbooks import Sheets

logger = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_MAX_HEADER_ROW = 100
_QUOTED = "\0"  # Starts a raw cell that was in quotes. No table holds this character.
_CLAUSE = re.compile(r"(?:and|but|while|which|whereas) \S+ \S")


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of a table."""

    number: int  # The row number as a spreadsheet shows it, from 1.
    cells: dict[str, str]  # The stripped text of each column; empty if absent.


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's raw cells, which keep their spaces and show whether they were quoted."""

    path: Path
    separator: str  # Empty in a workbook.
    header_number: int
    raw_header: list[str]
    raw_rows: list[tuple[int, list[str]]]

    @functools.cached_property
    def header(self) -> list[str]:
        return _stripped(self.raw_header)

    def rows(self, *, unescape: bool = True) -> Iterator[Row]:
        """Yields the cells by heading, without empty rows and repeats of the header.

        With `unescape`, a cell loses the apostrophe that kept it from running as a formula.
        """
        width = max(i for i, heading in enumerate(self.header) if heading) + 1
        for number, raw in self.raw_rows:
            cells = _stripped(raw)
            # A fence closes a table that was copied from Markdown.
            if not any(cells) or cells in (self.header, ["```"]):
                continue
            if extra := next(filter(None, cells[width:]), None):
                quote = f"Put quotes around a cell that holds {self.separator!r}"
                raise UserError(
                    f"{self.path}, row {number}: {extra!r} is under no heading. "
                    f"{quote if self.separator else 'Remove it'}, or name the column."
                )
            if unescape:
                cells = [unescape_formula(cell).strip() for cell in cells]
            padded = itertools.zip_longest(self.header[:width], cells[:width], fillvalue="")
            yield Row(number, {heading: cell for heading, cell in padded if heading})

    def check_single(self, headings: Sequence[str], column: str) -> None:
        if len(headings) > 1:
            raise UserError(
                f"{self.path}, row {self.header_number}: {len(headings)} columns could be "
                f"{column!r} ({abridge(headings)}). Keep one of them."
            )

    def check_uncut(self, heading: str, labels: Collection[str], texts: Collection[str]) -> None:
        """Refuses a sentence that an unquoted separator seems to have cut into the next column.

        That column may be one of `labels`, which hold short names, or of `texts`, which hold
        sentences too and so give only a warning.
        """
        i = self.header.index(heading)
        if self.separator in ("\t", "") or i + 1 == len(self.header):
            return
        rows = [(n, raw) for n, raw in self.raw_rows if "".join(_stripped(raw[i + 1 : i + 2]))]
        beside = collections.defaultdict(set)
        for _, raw in rows:
            beside[_stripped(raw)[i + 1]].add(raw[i])
        following = self.header[i + 1]
        are_all_spaced = len(rows) > 1 and all(re.fullmatch(r" +\S+ *", x[i + 1]) for _, x in rows)
        for number, raw in rows:
            text, rest = raw[i : i + 2]
            words = len(rest.split())
            # A word that stands beside several captions, or a number, belongs to its column.
            is_name = len(beside[rest.strip()]) > 1 or are_all_spaced or rest.strip().isdecimal()
            if _QUOTED in text + rest or not text.strip() or (is_name and words < 3):
                continue
            others = (*raw[1 : i + 1], self.raw_header[i + 1])
            is_spaced = rest.startswith(" ") and not any(x.startswith(" ") for x in others)
            is_long = following in labels and words > 3 and not is_name
            if is_spaced or is_long or _CLAUSE.match(rest.strip()):
                message = (
                    f"{self.path}, row {number}: a {self.separator!r} ends the caption "
                    f"{text!r:.80}, and puts {rest.strip()!r:.80} under {following!r}. Put quotes "
                    "around the whole caption, wherever it ends."
                )
                if following not in texts:
                    raise UserError(message)
                logger.warning("%s", message)
                break


def read_table(
    path: Path, text: str | Sheets, columns: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Iterator[Row]:
    """Yields `columns` of the rows below the first row of `text` to name them all.

    Args:
        columns: Case, spacing and punctuation are ignored in their headings.
        aliases: Other headings for these columns, as in `{"image_id": "id"}`. One counts only
            where the column does not appear under its own name.
    """

    def headings(header: Sequence[str], column: str) -> list[str]:
        others = {heading_key(alias) for alias, name in (aliases or {}).items() if name == column}
        own = [heading for heading in header if heading_key(heading) == heading_key(column)]
        return own or [heading for heading in header if heading_key(heading) in others]

    table = find_table(path, text, lambda cells: all(headings(cells, x) for x in columns))
    if table is None:
        raise no_header_error(path, text, columns)
    found = {column: headings(table.header, column) for column in columns}
    for column, names in found.items():
        table.check_single(names, column)
    for row in table.rows():
        yield Row(row.number, {key: row.cells[names[0]] for key, names in found.items()})


def find_table(
    path: Path, text: str | Sheets, is_header: Callable[[list[str]], bool]
) -> Table | None:
    """Finds the first row that is a header when split by a comma, tab, semicolon or bar."""
    if not isinstance(text, str):
        return _find_sheet(path, text, is_header)
    if "\0" in text:
        raise UserError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    lines = io.StringIO(text, newline="")
    for number, line in enumerate(itertools.islice(lines, _MAX_HEADER_ROW), start=1):
        for separator in sorted(_SEPARATORS, key=lambda separator: separator not in line):
            try:
                raw = next(_reader(line, separator))
            except csv.Error:
                continue
            if is_header(_stripped(raw)):
                rows = _rows(path, lines.read(), separator, number)
                return Table(path, separator, number, raw, list(rows))
    return None


def _find_sheet(path: Path, sheets: Sheets, is_header: Callable[[list[str]], bool]) -> Table | None:
    tables: dict[str, Table] = {}
    for name, rows in sheets.items():
        numbered = list(enumerate(rows, 1))
        headers = (x for x in numbered[:_MAX_HEADER_ROW] if is_header(_stripped(x[1])))
        if header := next(headers, None):
            tables[name] = Table(path, "", *header, numbered[header[0] :])
    if len(tables) > 1:
        raise UserError(
            f"{path} has such a table on several sheets: {abridge(list(tables))}. Join them on "
            "one sheet, or hide all but the one to read."
        )
    return next(iter(tables.values()), None)


def no_header_error(
    path: Path, text: str | Sheets, required: Sequence[str], remedy: str = ""
) -> UserError:
    if not isinstance(text, str):
        text = next((",".join(row) for rows in text.values() for row in rows if any(row)), "")
    first = text.strip()[:200].splitlines()
    seen = f"It starts with {first[0]!r}" if first else "It is empty"
    return UserError(
        f"{path} has no header row with the columns {', '.join(required)}. {seen}. "
        f"Put a row such as {','.join(required)!r} above the data{remedy}."
    )


def _rows(path: Path, body: str, separator: str, number: int) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows below the row `number`, with their own numbers."""
    try:
        for cells in _reader(body, separator):
            number += 1
            yield number, cells
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number + 1}: {error}. Check that its quotation marks are paired, "
            "and doubled inside a quoted cell."
        ) from error


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    # Without `strict`, an unclosed quote would silently swallow the rows below it. With it, spaces
    # after a closing quote are an error, so they are removed first.
    quoted_cell = rf'(?<![^{separator}\r\n]) *+"((?:[^"]++|"")*+"?) *'
    lines = io.StringIO(re.sub(quoted_cell, rf'"{_QUOTED}\1', text), newline="")
    return csv.reader(lines, delimiter=separator, strict=True)


def _stripped(raw: Sequence[str]) -> list[str]:
    return [cell.replace(_QUOTED, "").strip() for cell in raw]


@functools.lru_cache(maxsize=4096)
def heading_key(heading: str) -> str:
    """Normalises a heading by removing case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())
