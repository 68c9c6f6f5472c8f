import contextlib
import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.io.records import MAX_CAPTION_CHARACTERS

EXPECTED = {"7": ["a van, parked", "café shut"], "b.png": ["it moved"]}
ROWS = [(7, "a van, parked"), ("b.png", "it moved"), (7, "café shut")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")

    def read(name, content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode(encoding))
        return read_captions(folder / name)

    return read


def json_lines(rows):
    return "\r\n".join(json.dumps({"id": id, "caption": c}, ensure_ascii=False) for id, c in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lists.json", EXPECTED),
        ("mixed.json", {"7": EXPECTED["7"], "b.png": " it moved "}),
        ("results.json", [{"id": 0, "image_id": id, "caption": c} for id, c in ROWS]),
        (
            "coco.json",
            {
                "images": [{"id": 7}],
                "annotations": [{"id": 0, "image_id": id, "caption": c} for id, c in ROWS],
            },
        ),
        ("spot.json", [{"img_id": str(id), "sentences": [c]} for id, c in ROWS]),
        ("edits.json", [{"img0": "x.jpg", "uid": id, "sents": c} for id, c in EXPECTED.items()]),
        (
            "levir.json",
            {"images": [{"filename": id, "sentences": [{"raw": c}]} for id, c in ROWS]},
        ),
        ("frame.json", [{"ID": 7.0 if id == 7 else id, "Caption": c} for id, c in ROWS]),
        ("lines.jsonl", json_lines(ROWS) + "\n\n"),
        ("lines.json", json_lines(ROWS)),
        ("list.jsonl", [{"id": id, "caption": c} for id, c in ROWS]),
        ("fenced.tsv", "```\nid\tcaption\n7\ta van, parked\nb.png\tit moved\n7\tcafé shut\n```"),
        ("no_suffix", EXPECTED),
        ("a.csv", 'id,caption\n7,"a van, parked"\nb.png,it moved\n7,café shut\n'),
        ("b.csv", "Mine\n\nImage ID;Caption\n7;a van, parked\n;\nb.png;it moved\n7;café shut"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_every_format_gives_the_same_captions(read, name, content, encoding):
    assert read(name, content, encoding) == EXPECTED


def test_a_lone_record_is_not_taken_for_two_ids(read):
    assert read("one.json", {"id": 3, "caption": "gone"}) == {"3": ["gone"]}


def test_files_are_merged_and_empty_captions_kept(tmp_path):
    (tmp_path / "a.json").write_text('{"007": ["", "x"], "none": []}')
    (tmp_path / "b.csv").write_text("id,caption\n007,y\n7,\n")
    merged = read_captions(tmp_path / "a.json", tmp_path / "b.csv")
    assert merged == {"007": ["", "x", "y"], "none": [], "7": [""]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", {}, "holds no captions"),
        ("a.json", "7", "neither a JSON object nor a list"),
        ("a.json", ["gone"], "record 1: 'gone' is not a record"),
        ("a.json", {"7": [1]}, "key '7': 1 is not a caption"),
        ("a.json", [{"id": 1, "words": "x"}], "no field 'caption', only: id, words"),
        ("a.json", [{"caption": "x"}], "record 1 has no field 'id'"),
        ("a.json", [{"id": True, "caption": "x"}], "True is not an id"),
        ("a.json", '{"7": "x", "7": "y"}', "key '7' twice"),
        ("a.json", {"7": "x" * (MAX_CAPTION_CHARACTERS + 1)}, "over the limit"),
        ("a.jsonl", '{"id": 1, "caption": "x"}\n\n{"id": 2,', "line 3 is not valid JSON"),
        ("a.csv", "id,caption\n1,x\n,y\n", "row 3: the id is empty"),
        ("a.csv", "id,words\n1,x\n", "no header row with the columns id, caption"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])).map(str.strip)


@given(st.lists(st.tuples(st.sampled_from(["1", "01", "a b", "ü.png"]), TEXT), min_size=1))
def test_any_captions_survive_every_writer(read, rows):
    expected = {id: [c for other, c in rows if other == id] for id, _ in rows}
    table = io.StringIO()
    csv.writer(table).writerows([("id", "caption"), *rows])
    assert read("any.csv", table.getvalue()) == expected
    assert read("any.jsonl", json_lines(rows)) == expected
    assert read("any.json", expected) == expected


KEYS = st.sampled_from(["id", "image_id", "caption", "sents", "annotations", "images", "raw", ""])
JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(JSON)
def test_any_json_gives_captions_or_a_user_error(read, content):
    with contextlib.suppress(UserError):
        captions = read("any.json", json.dumps(content))
        assert all(id and isinstance(c, str) for id, texts in captions.items() for c in texts)


@pytest.mark.parametrize(
    ("name", "ids", "captions"),
    [
        ("spot-the-diff/data/annotations/test.json", 1270, 2107),
        ("spot-the-diff/coco_format/spot_total_change_captions_reformat.json", 1270, 2107),
        ("spot-the-diff/predictions/ddla_rerun_predfile.json", 1270, 1270),
        ("image-editing-request/test.json", 495, 1485),
        ("clevr-change/caption_sample.json", 195, 1421),
    ],
)
def test_the_datasets_own_files_are_read_whole(real_data, name, ids, captions):
    found = read_captions(real_data / name)
    assert (len(found), sum(map(len, found.values()))) == (ids, captions)
