import csv
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st

from medic_jax.io import table_formats
from medic_jax.io.formulas import unescape_formula


@example("day  1/a.png")
@given(st.text('=+-@ \t\r\n\\|&%,"a'))
def test_no_text_changes_a_tables_shape_or_becomes_a_formula(text):
    header, rows = ["name", "n"], [[text, "1"]]
    _, (cell, number) = csv.reader(io.StringIO(table_formats.format_csv(header, [[text, -1.5]])))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert unescape_formula(cell) == text
    assert number == "-1.5"

    def unescaped(table):
        return re.sub(r"\\.", "", table)

    markdown = unescaped(table_formats.format_markdown(header, rows))
    assert [line.count("|") for line in markdown.splitlines()] == [3, 3, 3]
    latex = unescaped(table_formats.format_latex(header, rows, [text]))
    plain = table_formats.format_latex(header, [["a", "1"]])
    assert (latex.count("&"), latex.count("%")) == (2, plain.count("%"))
