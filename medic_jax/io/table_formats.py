"""Formats tables for the terminal, Markdown, LaTeX and CSV, with special characters escaped."""

import csv
import io
import re
from collections.abc import Sequence

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_LATEX_SPELLINGS = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Unbraced, these would be read as an option of the line break before them.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Formats a plain-text table, with the first column left-aligned and the rest right-aligned."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )


def escape_markdown(text: str) -> str:
    return _one_line(_MARKDOWN_SPECIAL.sub(r"\\\g<0>", text), indent="&emsp;")


def format_markdown(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()
) -> str:
    """Formats a pipe table, with a paragraph below it for each note."""
    top, *body = [f"| {' | '.join(map(escape_markdown, row))} |" for row in (header, *rows)]
    lines = [top, "|---|" + "--:|" * (len(header) - 1), *body]
    return "\n\n".join(["\n".join(lines), *map(escape_markdown, notes)])


def format_latex(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()
) -> str:
    """Formats a table for the booktabs package, with the notes as its caption."""

    def escaped(text: str) -> str:
        return _one_line(text.translate(_LATEX_SPELLINGS), indent=r"\quad ")

    top, *body = [" & ".join(map(escaped, row)) + r" \\" for row in (header, *rows)]
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escaped(' '.join(notes))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *(r"\toprule", top, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def format_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(map(format_csv_row, (header, *rows)))


def format_csv_row(row: Sequence[object]) -> str:
    """Formats one row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerow(map(_escape_formula, row))
    return output.getvalue().removesuffix("\n")


def _escape_formula(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _one_line(value, indent="")
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _one_line(text: str, indent: str) -> str:
    return indent * text.startswith(" ") + " ".join(text.split())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)
