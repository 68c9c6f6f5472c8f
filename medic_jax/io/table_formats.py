"""Formats tables for the terminal, Markdown, LaTeX and CSV, with special characters escaped."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence

from medic_jax.io.formulas import escape_formula

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#!]")
# pdfLaTeX stops at Greek letters and mathematical signs, which names such as `λ=0.1` hold.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_MATH = {
    **{x: unicodedata.name(x).split()[-1].lower().replace("lamda", "lambda") for x in _GREEK},
    **{"±": "pm", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"},
}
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
        "`": r"\textasciigrave{}",
        "\N{MINUS SIGN}": "$-$",
        **{x: f"$\\{name.title() if x.isupper() else name}$" for x, name in _MATH.items()},
        **{chr(code): " " for code in (*range(32), 127)},
    }
)
# With these fallbacks, which last until the table ends, it compiles without any package.
_LATEX_PACKAGES = (
    r"% Best with \usepackage{booktabs,graphicx}, which draw the rules and shrink a wide table.",
    *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
    r"\providecommand{\resizebox}[3]{\scriptsize\setlength{\tabcolsep}{4pt}#3}",
)


class Latex(str):
    """Text that is already LaTeX, and so is not escaped."""


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Formats a plain-text table, with the first column left-aligned and the rest right-aligned."""
    from tabulate import tabulate  # It is slow to import, and captioning prints no table.

    return tabulate(
        [[_cell(value) for value in row] for row in rows],
        header,
        tablefmt="plain",
        colglobalalign="right",
        colalign=["left"],
        disable_numparse=True,
        preserve_whitespace=True,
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


def escape_latex(text: str) -> str:
    if isinstance(text, Latex):
        return text
    escaped = unicodedata.normalize("NFC", text).translate(_LATEX_SPELLINGS)
    return _one_line(re.sub("-(?=-)", "-{}", escaped), indent=r"\quad ")  # `--` would be a dash.


def format_latex(
    header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()
) -> str:
    """Formats a floating table, with the notes as its caption. An empty row draws a rule."""
    top, *body = [
        " & ".join(map(escape_latex, row)) + r" \\" if row else r"\midrule"
        for row in (header, *rows)
    ]
    lines = [
        r"\begin{table*}",
        *_LATEX_PACKAGES,
        r"\centering",
        rf"\caption{{{' '.join(map(escape_latex, notes))}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *(r"\toprule", top, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def format_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(map(format_csv_row, (header, *rows)))


def format_csv_row(row: Sequence[object]) -> str:
    """Formats one row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    cells = (escape_formula(value) if isinstance(value, str) else value for value in row)
    csv.writer(output).writerow(cells)
    return output.getvalue().removesuffix("\r\n")


def _one_line(text: str, indent: str) -> str:
    return indent * text.startswith(" ") + " ".join(text.split())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)
