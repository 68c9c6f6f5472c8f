"""An Excel workbook is read wherever a table is."""

import datetime

import pytest
import xlsxwriter

from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.labeling.type_map import read_type_map
from medic_jax.text.taxonomy import CLEVR

ROWS = [["id", "caption", "type"], [7, 'a "van", and\na café', "Add"], ["b", "none", "unchanged"]]
CAPTIONS = {"7": ['a "van", and\na café'], "b": ["none"]}


def save(path, edit=lambda sheet: None, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "d.m.yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, 2):
                sheet.write_row(number, 1, row)
        edit(sheet)
    return path


def test_captions_and_types_are_found_on_any_sheet_below_a_title(tmp_path):
    path = save(tmp_path / "a.xlsx", notes=[["Read me"]], empty=[], pairs=[["Mine"], [], *ROWS])
    assert read_captions(path) == CAPTIONS
    assert read_type_map(path, CLEVR) == {"7": ("add",), "b": ("no_change",)}


def test_merged_cells_dates_and_formulas_give_what_is_shown(tmp_path):
    def edit(sheet):
        sheet.merge_range("E4:E5", "yard")
        sheet.write_formula("C5", '="b"&".png"', None, "b.png")

    rows = [["before", "after", "id", "group"], ["a", "b", datetime.date(2024, 2, 1)], ["c"]]
    entries = read_manifest(save(tmp_path / "a.xlsx", edit, pairs=rows), needs_captions=False)
    assert [(x.place[-5:], x.id, x.names, x.group) for x in entries] == [
        ("row 4", "2024-02-01", ("a", "b"), "yard"),
        ("row 5", "", ("c", "b.png"), "yard"),
    ]


def test_two_tables_are_refused_unless_one_is_hidden(tmp_path):
    with pytest.raises(UserError, match="several sheets: new, old"):
        read_captions(save(tmp_path / "a.xlsx", new=ROWS, old=ROWS[:2]))
    path = save(tmp_path / "a.xlsx", lambda sheet: sheet.hide(), new=ROWS, old=ROWS[:2])
    assert read_captions(path) == CAPTIONS


def test_a_folder_gives_its_workbooks_unless_it_has_another_table(tmp_path):
    def captions():
        return [(x.split, *x.captions) for x in read_manifest(tmp_path, needs_captions=True)]

    header = ["before", "after", "caption"]
    save(tmp_path / "train.xlsx", pairs=[header, ["a", "b", "one"]])
    (tmp_path / "~$train.xlsx").write_text("Excel's lock")
    assert captions() == [("train", "one")]
    save(tmp_path / "manifest.xlsx", pairs=[header, ["a", "b", "two"]])
    assert captions() == [("", "two")]
    (tmp_path / "captions.csv").write_text("before,after,caption\na,b,three")
    assert captions() == [("", "three")]


def test_the_contents_decide_and_a_bad_workbook_is_called_one(tmp_path):
    (text := tmp_path / "a.xls").write_text("id\tcaption\n1\ta van")
    assert read_captions(text) == {"1": ["a van"]}
    with pytest.raises(UserError, match=r"no header row .* starts with ',key,said'"):
        read_captions(path := save(tmp_path / "a.xlsx", pairs=[["key", "said"]]))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match="as an Excel workbook"):
        read_captions(path)
