"""Training and scoring read every kind of file alike."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.io.columns import Reading
from medic_jax.io.record_shapes import list_in_cell
from tests.support.cli import medic

CAPTIONS = {"1": ["a shed, new", "it's built"], "2": ["the van left", "no van"]}


def table(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def pairs(make):
    return [make(id, f"A/{id}.png", f"B/{id}.png", texts) for id, texts in CAPTIONS.items()]


def with_images(make):
    return pairs(lambda id, a, b, texts: {"id": id, "before": a, "after": b, **make(texts)})


def each_caption(make):
    return [row for rows in pairs(lambda *x: [make(*x[:3], c) for c in x[3]]) for row in rows]


def task(id, before, after, texts):
    results = [[{"from_name": "caption", "value": {"text": [text]}}] for text in (*texts, "oops")]
    return {
        "id": id,
        "data": {"before": f"/data/local-files/?d={before}", "after": after},
        "annotations": [{"result": x, "was_cancelled": x is results[-1]} for x in results],
        "predictions": [],
    }


def parts(id, before, after, text):
    asked = [{"type": "image", "image": before}, {"type": "image_url", "image_url": {"url": after}}]
    said = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    return {"id": id, "messages": [{"role": "user", "content": asked}, said]}


FILES = {
    "python.csv": table(with_images(lambda texts: {"caption": texts})),
    "numpy.csv": table(with_images(lambda texts: {"references": np.array(texts)})),
    "json.csv": table(with_images(lambda texts: {"captions": json.dumps(texts)})),
    "numbered.csv": table(
        with_images(lambda t: {"Caption 2": t[1], "caption": t[0], "caption3": ""})
    ),
    "numbered.jsonl": lines(with_images(lambda t: {"ref_1": t[0], "ref_2": t[1], "ref_3": None})),
    "two_ids.csv": table(
        each_caption(lambda id, *x: {"id": x[2], "image_id": id, "caption": x[2]})
    ),
    "two_ids.json": each_caption(lambda id, *x: {"id": x[2], "image_id": id, "caption": x[2]}),
    "coco.json": {
        "images": [{"id": int(id), "file_name": f"{id}.png"} for id in CAPTIONS],
        "annotations": each_caption(lambda id, *x: {"id": 0, "image_id": id, "caption": x[2]}),
    },
    "karpathy.json": {
        "images": [
            {"imgid": 3 - int(id), "filename": id, "sentences": [{"raw": x} for x in texts]}
            for id, texts in CAPTIONS.items()
        ]
    },
    "metadata.jsonl": lines(
        pairs(lambda id, a, b, t: {"id": id, "pre_file_name": a, "post_file_name": b, "text": t})
    ),
    "llava.json": each_caption(
        lambda id, a, b, text: {
            "id": id,
            "image": [a, b],
            "conversations": [{"from": "human", "value": "What?"}, {"from": "gpt", "value": text}],
        }
    ),
    "messages.jsonl": lines(each_caption(parts)),
    "studio.json": pairs(task),
    "studio_min.json": with_images(lambda texts: {"caption": {"text": texts}}),
    "studio.csv": table(with_images(lambda texts: {"caption": json.dumps({"text": texts})})),
    "frame.json": {"id": {"0": 1, "1": 2}, "caption": dict(enumerate(CAPTIONS.values()))},
    "pairs.parquet": with_images(lambda texts: {"caption": texts}),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(content), path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    for name in ("A/1.png", "A/2.png", "B/1.png", "B/2.png"):
        write(name)
    return write


def trained_on(path, **reading):
    captions = {}
    for entry in read_manifest(path, needs_captions=True, reading=Reading(**reading)):
        assert entry.paths == tuple(path.parent / side / f"{entry.id}.png" for side in "AB")
        captions.setdefault(entry.id, []).extend(entry.captions)
    return captions


@pytest.mark.parametrize("name", FILES)
def test_training_and_scoring_read_the_same_captions(write, name):
    path = write(name, FILES[name])
    assert trained_on(path) == read_captions(path) == CAPTIONS


def test_one_setting_names_the_columns_and_the_error_shows_it(write):
    rows = pairs(
        lambda id, a, b, texts: {"key": id, "x": a, "y": b, "note": texts, "caption2": "-"}
    )
    columns = "id=key, before=x, after=y, caption=Note"
    for path in (write("own.csv", table(rows)), write("own.json", rows)):
        assert trained_on(path, columns=columns) == CAPTIONS
        assert read_captions(path, reading=Reading(columns)) == CAPTIONS
        with pytest.raises(UserError, match=r"data\.columns=before=HEADING,after=HEADING"):
            trained_on(path)
        with pytest.raises(UserError, match=r"Unknown column 'not'\. Did you mean 'note'"):
            trained_on(path, columns=columns.replace("Note", "not"))
        with pytest.raises(UserError, match="before=HEADING"):
            trained_on(path, columns="id=key,caption=note")
    nested = pairs(lambda id, a, b, texts: {"id": id, "x": {"y": [b, a]}, "caption": texts})
    assert trained_on(write("own.json", nested), columns="before=x.y.1,after=x.y.0") == CAPTIONS


def test_a_run_of_the_first_release_reads_its_manifest_as_it_did(write):
    text = "id,image_id,before,after,caption,caption2,type\n1,9,A/1.png,B/1.png,['é'], b c\n"
    (path := write("old.csv")).write_bytes(text.encode())
    assert trained_on(path, version=1) == {"1": ["['é']"]}
    path.write_bytes(text.replace("é", "门开了").encode("gbk"))
    assert trained_on(path, version=1) == {"1": ["['ÃÅ¿ªÁË']"]}


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=5))
def test_a_printed_list_is_read_back(texts):
    array = np.array(texts, dtype=object)
    scalars = [np.str_(text) for text in texts]
    for cell in (str(texts), json.dumps(texts), str(array), repr(array), str(scalars)):
        assert list_in_cell(cell) == texts


@pytest.mark.parametrize("cell", ["[left] the van is gone", "['the van'] is gone", "[1, 2]"])
def test_brackets_alone_make_no_list(cell):
    assert list_in_cell(cell) == cell


@pytest.mark.parametrize(
    ("rest", "body"),
    [
        ("type", "1,the gate is open, and the car left\n2,it opened,opened"),
        ("type", "1,the car is red, round\n2,it opened,opened"),
        ("type", "1,the gate is open,the car has left\n2,it opened,opened"),
        ("type", "1, the gate is open, and it left"),
        ("notes", "1,the gate is open, the car left,"),
    ],
)
def test_an_unquoted_comma_cuts_no_caption(write, rest, body):
    with pytest.raises(UserError, match=f"row 2: a ',' ends the caption .* under '{rest}'"):
        trained_on(write("cut.csv", f"id,caption,{rest}\n{body}"))


@pytest.mark.parametrize(
    "body",
    [
        "1, it opened, door opened\n2, it left, van gone",
        "1,it opened, opened\n2,it left, drop",
        '1,"it opened", and so on here\n2,it left,drop',
        '1,it opened," and so on here"\n2,it left,drop',
    ],
)
def test_spaces_after_commas_are_otherwise_fine(write, body):
    path = write("spaced.csv", f"id,caption,type\n{body}")
    assert trained_on(path) == {"1": ["it opened"], "2": ["it left"]}


@pytest.mark.parametrize("indent", [None, 0])
def test_a_broken_surrogate_names_its_line(write, indent):
    rows = [{"id": 1, "caption": "\U0001f600 \\ud83d"}, {"id": 2, "caption": "x \ud83d"}]
    path = write("a.json", lines(rows) if indent is None else json.dumps(rows, indent=indent))
    with pytest.raises(UserError, match=f"line {2 if indent is None else 8} has a broken surr"):
        trained_on(path)


def test_images_inside_parquet_are_saved_once(write, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "cache"))
    images = {"before": {"bytes": b"1", "path": "../x.png"}, "after": {"bytes": b"2", "path": None}}
    path = write("hub.parquet", [{**images, "text": "gone"}])
    (entry,) = read_manifest(path, needs_captions=True)
    assert [file.read_bytes() for file in entry.paths] == [b"1", b"2"]
    assert all(file.resolve().is_relative_to(tmp_path / "cache") for file in entry.paths)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="as Parquet"):
        read_captions(path)


@pytest.mark.parametrize("layout", ["one file", "a file for each split"])
def test_folders_for_each_split_give_the_splits(write, tmp_path, layout):
    splits = {"train": "train", "val": "validation", "test": "test"}
    for split in splits:
        for side in "AB":
            write(f"own/{split}/{side}/0.png", split + side)
        if layout != "one file":
            write(f"own/{split}/metadata.csv", f"file_name,text\n0.png,in {split}")
    if layout == "one file":
        records = [{"filename": "0.png", "filepath": x, "sentences": [f"in {x}"]} for x in splits]
        write("own/LevirCCcaptions.json", {"images": records})
    found = read_collection(DataSettings(source=str(tmp_path / "own"))).pairs
    assert {id: (x.split, x.captions, x.paths[1].read_text()) for id, x in found.items()} == {
        f"{name}/0.png": (split, (f"in {name}",), f"{name}B") for name, split in splits.items()
    }


def test_label_takes_the_columns_and_the_encoding(write):
    (path := write("own.csv")).write_bytes("key,note\nщи,the cube moved".encode("koi8-r"))
    flags = ["--taxonomy=clevr", "--json", "--columns=id=key,caption=note", "--encoding=koi8-r"]
    assert medic("label", f"--captions={path}", *flags).json == {"щи": ["move"]}
