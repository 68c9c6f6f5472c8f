"""A comparison as text: for the terminal, Markdown, LaTeX or a spreadsheet."""

import dataclasses
import textwrap
from collections.abc import Callable

from medic_jax.evaluation.comparison import Cell, Comparison
from medic_jax.evaluation.significance import Difference
from medic_jax.io import table_formats

_TEST_FIELDS = [field.name for field in dataclasses.fields(Difference)]


def format_comparison(comparison: Comparison, style: str) -> str:
    """The table and its notes, in the style `terminal`, `markdown`, `latex` or `csv`."""
    if style == "csv":
        return _long_form(comparison)
    header, rows = table(comparison)
    if style == "markdown":
        return table_formats.format_markdown(header, rows, notes(comparison))
    if style == "latex":
        return table_formats.format_latex(header, rows, notes(comparison))
    lines = [textwrap.fill(note, width=100) for note in notes(comparison)]
    return "\n".join([table_formats.format_table(header, rows), "", *lines])


def table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and the cells as plain text. A system's tests are indented below it."""
    rows, columns = [], comparison.columns
    for row in comparison.rows:
        name, runs = (
            (f"{row.name} (published)", "-") if row.published else (row.name, len(row.runs))
        )
        rows.append([name, str(runs), *(_score(row.scores.get(column)) for column in columns)])
        leads = [row.scores[c].versus_baseline if c in row.scores else None for c in columns]
        for label, write in _TESTS.items():
            if any(cells := [write(lead) if lead else "" for lead in leads]):
                rows.append([f"  {label}", "", *(cell or "-" for cell in cells)])
    return ["system", "runs", *columns], rows


def notes(comparison: Comparison) -> list[str]:
    """What the table does not say for itself."""
    ours = [row for row in comparison.rows if not row.published]
    legend = [f"{comparison.count:,} test pairs."]
    if any(len(row.runs) > 1 for row in ours):
        legend.append("Scores are the mean ± standard deviation over runs.")
    if len(ours) > 1:
        legend.append(
            f"Differences are from {ours[0].name}, with paired bootstrap intervals over the pairs "
            "and two-sided t-tests."
        )
        if any(len(row.runs) == 1 for row in ours):
            legend.append("With one run of a system, nothing measures the luck of its seed.")
    if len(ours) < len(comparison.rows):
        legend.append("Published rows are the MEDIC paper's figures, not measured here.")
    return [" ".join(legend), *comparison.caveats]


def _long_form(comparison: Comparison) -> str:
    """A line for each system and metric, with numbers unrounded."""
    header = ["system", "source", "runs", "metric", "mean", "std", *_TEST_FIELDS, "note"]
    rows = []
    for row in comparison.rows:
        origin = ["published", None] if row.published else ["measured", len(row.runs)]
        for column, cell in row.scores.items():
            tests = [getattr(cell.versus_baseline, name, None) for name in _TEST_FIELDS]
            note = " ".join(comparison.caveats)
            rows.append([row.name, *origin, column, cell.mean, cell.std, *tests, note])
    return table_formats.format_csv(header, rows)


def _score(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    return f"{cell.mean:.1f}" if cell.std is None else f"{cell.mean:.1f} ± {cell.std:.1f}"


def _p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


_TESTS: dict[str, Callable[[Difference], str]] = {
    "difference": lambda d: f"{d.difference:+z.1f}",
    "95% interval": lambda d: "" if d.low is None else f"[{d.low:+z.1f}, {d.high:+z.1f}]",
    "p over pairs": lambda d: _p_value(d.p_pairs),
    "p over seeds": lambda d: _p_value(d.p_seeds),
}
