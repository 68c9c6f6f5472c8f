import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.io.csv_reader import Row, read_table
from medic_jax.io.files import read_text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "pairs.csv"

    def write_and_read(text, encoding="utf-8", **options):
        path.write_bytes(text.encode(encoding))
        return list(read_table(path, read_text(path), ("id", "caption"), **options))

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'id,caption\n1,"café, gone"\n',
        "id;caption\r\n1;café, gone\r\n",
        "id\tcaption\r1\tcafé, gone",
        "id|caption\n1|café, gone\n",
        ' ID , "Caption:" \n "1" , "café, gone" \n',
        "sep=;\nid;caption\n1;café, gone\n",
        'Pairs, "draft\n;;\n\nid;caption;\n;;\n1;café, gone;\n\n',
        ',Caption,notes,Id\n0,"café, gone",check,1\n',
        "id;caption\n1;café, gone\nid;caption\n",
    ],
)
def test_tables_as_people_save_them(read, text, encoding):
    assert [row.cells for row in read(text, encoding)] == [{"id": "1", "caption": "café, gone"}]


def test_rows_are_numbered_as_in_a_spreadsheet(read):
    rows = read('Title\nid,caption\n1,"two\nlines"\n\n2\n')
    assert rows == [
        Row(3, {"id": "1", "caption": "two\nlines"}),
        Row(5, {"id": "2", "caption": ""}),
    ]


def test_an_alias_counts_only_where_the_column_is_absent(read):
    aliases = {"image_id": "id"}
    assert read("Image ID,caption\n1,a\n", aliases=aliases)[0].cells["id"] == "1"
    assert read("image_id,id,caption\n1,2,a\n", aliases=aliases)[0].cells["id"] == "2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row.*It is empty"),
        ("id,text\n1,a\n", "no header row with the columns id, caption.*'id,text'"),
        ("id,caption,Caption\n1,a,b\n", "row 1: 2 columns could be 'caption'"),
        ("id,caption\n1,a\n2,red, round\n", "row 3: 'round' is under no heading"),
        ('id,caption\n1,a\n2,"open\n3,b\n', "row 3: .*quotation marks"),
        ("PK\3\4\0\0", "not a text table"),
    ],
)
def test_mistakes_name_the_file_and_row(read, text, message):
    with pytest.raises(UserError, match=rf"pairs\.csv.*{message}"):
        read(text)


@given(st.lists(st.text('ab車,;|"\t\r\n\u2028 ')), st.sampled_from(",;|\t"))
def test_what_the_csv_module_writes_is_read_back(read, captions, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "caption"), *enumerate(captions)])
    assert [row.cells["caption"] for row in read(text.getvalue())] == [c.strip() for c in captions]


@given(st.text('a,;"\t\r\n '))
def test_any_body_is_read_or_explained(read, body):
    try:
        rows = read("id,caption\n" + body)
    except UserError:
        return
    assert sum("".join(row.cells.values()).count("a") for row in rows) == body.count("a")
