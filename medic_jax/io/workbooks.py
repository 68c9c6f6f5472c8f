"""Reads the sheets of an Excel workbook as text."""

import contextlib
from pathlib import Path

import python_calamine as calamine

from medic_jax.errors import UserError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls")

_STARTS = b"PK\3\4", b"\xd0\xcf\x11\xe0"

Sheets = dict[str, list[list[str]]]
"""The rows of each sheet, by its name."""


def is_workbook(path: Path) -> bool:
    """Goes by the contents, since many programs export text under the suffix `.xls`."""
    with contextlib.suppress(OSError):  # Reading it as text says what is wrong.
        if path.is_file():  # A pipe can be read only once.
            with path.open("rb") as file:
                return file.read(4) in _STARTS
    return False


def read_sheets(path: Path) -> Sheets:
    """Reads the visible sheets. A formula gives its saved result, and an error such as #N/A ""."""
    shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = [x.name for x in book.sheets_metadata if (x.typ, x.visible) == shown]
            return {x: _rows(book.get_sheet_by_name(x, load_merged_cells=True)) for x in names}
    except calamine.CalamineError as error:
        raise UserError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it as .xlsx without a "
            "password, or as CSV. If it is an archive, unpack it."
        ) from error


def _rows(sheet: calamine.CalamineSheet) -> list[list[str]]:
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:  # Each row that it spans has it.
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
