"""A user's own pairs: the manifest, the split and the types."""

import csv
import io
import json
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.captioning.regions import Region, Text
from medic_jax.commands.caption_formats import csv_header, format_record
from medic_jax.config.flags import load_config
from medic_jax.config.settings import CustomSettings, DataSettings
from medic_jax.datasets import manifest
from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.custom.splits import connect, hold_out
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.io.formulas import escape_formula, unescape_formula
from medic_jax.io.table_formats import format_csv
from medic_jax.text.taxonomy import CLEVR, SPOT_THE_DIFF
from tests.support.paths import CONFIGS

CUSTOM = str(CONFIGS / "custom.py")
KINDS = [
    ("opened", "the café door, once shut, is open"),
    ("no_change", "nothing new"),
    ("add", "a van"),
]
ROWS = [
    {"before": f"before/p{i}.png", "after": f"after/p{i}.png", "caption": caption, "type": kind}
    for i, (kind, caption) in enumerate(KINDS * 10)
]


@pytest.fixture
def folder(tmp_path):
    """The files hold their own names: nothing here opens an image."""
    for name in (row[side] for row in ROWS for side in ("before", "after")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def table(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def collect(folder, rows=ROWS, types="", **custom):
    (path := folder / "pairs.csv").write_text(table(rows), "utf-8")
    return read_collection(
        DataSettings(source=str(path), types=types, custom=CustomSettings(**custom))
    )


def essence(collection):
    pairs = {id: (p.paths, p.captions, p.types, p.split) for id, p in collection.pairs.items()}
    return pairs, collection.typing


def changed(**edits):
    return [
        {**row, **{key: edit(i, row) for key, edit in edits.items()}} for i, row in enumerate(ROWS)
    ]


SHOUTED = [{f" {key.upper()} ": value for key, value in row.items()} for row in ROWS]
SAVED = {
    "pairs.tsv": table(ROWS, "\t").encode("utf-16"),
    "semicolons.csv": table(ROWS, ";").encode("cp1252"),
    "titled.csv": ("My pairs\n\n" + table(SHOUTED).replace("\r\n", "\r\n,,,\r\n")).encode(
        "utf-8-sig"
    ),
    "windows.csv": table(changed(before=lambda i, _: f".\\Before\\P{i}.PNG")).encode(),
    "spelled.csv": table(ROWS).replace("no_change", "No Change").replace(",add", ",ADD").encode(),
    "decomposed.csv": table(ROWS).replace("é", "e\u0301").encode(),
    "reversed.csv": table(ROWS[::-1]).encode(),
    "pairs.json": json.dumps(SHOUTED, indent=1).encode("utf-8-sig"),
    "wrapped.json": json.dumps(
        {"pairs": changed(caption=lambda _, row: [row["caption"]])}
    ).encode(),
    "pairs.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode(),
    "lines.json": "\n".join(map(json.dumps, ROWS)).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_same_dataset(folder, name):
    (folder / name).write_bytes(SAVED[name])
    saved = read_collection(DataSettings(source=str(folder / name)))
    assert essence(saved) == essence(collect(folder))
    assert saved.pairs["p0"].captions == ("the café door, once shut, is open",)


def test_two_folders_with_matching_names(folder):
    rows = [
        {"File Name": f"P{i}", "caption": r["caption"], "type": r["type"]}
        for i, r in enumerate(ROWS)
    ]
    (folder / "captions.csv").write_text(table(rows), "utf-8")
    pair = read_collection(DataSettings(source=str(folder))).pairs["P2"]
    assert (pair.paths, pair.types) == (
        (folder / "before/p2.png", folder / "after/p2.png"),
        ("add",),
    )
    (folder / "captions.csv").unlink()
    (folder / "captions.json").write_text('{"p1.png": ["a", "b"]}')
    entry, *uncaptioned = read_manifest(folder, needs_captions=True)
    assert [other.captions for other in uncaptioned] == [()] * 29
    assert (entry.paths[1], entry.captions) == (folder / "after/p1.png", ("a", "b"))
    (folder / "captions.json").unlink()
    assert len(read_manifest(folder, needs_captions=False)) == 30


def test_a_column_of_names_is_no_id_and_row_numbers_are_pointed_out(folder):
    assert essence(collect(folder, changed(name=lambda *_: "someone"))) == essence(collect(folder))
    numbered = [{**row, "id": number} for number, row in enumerate(ROWS * 2)]
    assert "30 ids repeat" in collect(folder, numbered).warnings[0]


def test_a_linked_manifest_finds_the_images_beside_the_link(folder, tmp_path_factory):
    (target := tmp_path_factory.mktemp("store") / "blob").write_text(table(ROWS), "utf-8")
    (link := folder / "linked.csv").symlink_to(target)
    assert resolve(load_config(CUSTOM, [f"--config.data.source={link}"])).train.batch_size == 24


@given(
    st.lists(st.text(st.characters(exclude_categories=("C",)), min_size=1), min_size=1, max_size=4)
)
def test_any_caption_survives_every_format(tmp_path_factory, captions):
    rows = [{"before": "a", "after": "b", "caption": f"x{caption}"} for caption in captions]
    path = tmp_path_factory.mktemp("manifest") / "pairs"
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for text in (table(rows), table(rows, "\t"), json.dumps(rows), lines):
        path.write_text(text, "utf-8")
        read = [entry.captions for entry in read_manifest(path, needs_captions=True)]
        assert read == [(" ".join(normalize("NFC", row["caption"]).split()),) for row in rows]


@given(st.text("'=+-@\t\r \",a"))
def test_the_formula_escape_is_undone(tmp_path_factory, text):
    escaped = escape_formula(text)
    assert not escaped.startswith(tuple("=+-@\t\r"))
    assert unescape_formula(escaped) == text

    text = f"{text.lstrip(' ')}a"
    row = {"id": text, "before": text, "after": "b", "caption": text}
    path = tmp_path_factory.mktemp("manifest") / "pairs.csv"
    ours = format_csv(list(row), [list(row.values())])
    for saved in (table([{key: escape_formula(cell) for key, cell in row.items()}]), ours):
        path.write_bytes(saved.encode("utf-8-sig"))
        (entry,) = read_manifest(path, needs_captions=True)
        assert entry.id == entry.names[0] == text.strip()
        assert entry.captions[0].split() == text.split()


def test_other_apostrophes_stay(tmp_path):
    rows = [{"before": "a", "after": "b", "caption": text} for text in ("'tis gone", "'-1 car")]
    path = tmp_path / "pairs"
    for text, last in ((table(rows), "-1 car"), (json.dumps(rows), "'-1 car")):
        path.write_text(text)
        read = [entry.captions for entry in read_manifest(path, needs_captions=True)]
        assert read == [("'tis gone",), (last,)]


def test_a_type_without_a_caption_gets_a_plain_sentence(folder):
    sentences = ["something has changed: opened", "nothing has changed", "something has appeared"]
    expected = essence(collect(folder, changed(caption=lambda i, _: sentences[i % 3])))
    no_column = [{key: row[key] for key in ("before", "after", "type")} for row in ROWS]
    for rows in (changed(caption=lambda *_: ""), no_column):
        collection = collect(folder, rows)
        assert essence(collection) == expected
        assert "30 of 30 pairs" in collection.warnings[0]
        assert "data.columns=caption=" in collection.warnings[0]
    by_name = [{"id": f"p{i}", "type": row["type"]} for i, row in enumerate(ROWS)]
    assert essence(collect(folder, by_name)) == expected


def test_only_pairs_with_a_type_and_no_caption_at_all_get_one(folder):
    bare = [
        {**row, "caption": "", "type": kind}
        for row, kind in zip(ROWS, ("Door-Open", "", "add"), strict=False)
    ]
    collection = collect(folder, [*bare, *ROWS[2:]])
    captions = [collection.pairs[id].captions for id in ("p0", "p1", "p2")]
    assert captions == [("something has changed: door open",), (), ("a van",)]
    assert collection.pairs["p0"].types == ("door_open",)
    assert "1 of 30 pairs" in collection.warnings[0]
    assert "data.columns" not in collection.warnings[0]


@pytest.mark.parametrize(("caption", "old"), [("'=1", ("'=1",)), ("", ())])
def test_an_older_reading_keeps_its_captions_and_its_own_cache(folder, caption, old):
    collect(folder, [{**ROWS[0], "caption": caption}, *ROWS[1:]])
    older, new = (
        DataSettings(name="custom", source=str(folder / "pairs.csv"), reader_version=version)
        for version in (2, 3)
    )
    assert read_collection(older).pairs["p0"].captions == old
    assert get_builder(older).data_dir != get_builder(new).data_dir
    collect(folder)
    assert get_builder(older).data_dir == get_builder(new).data_dir


def test_several_rows_give_several_captions(folder):
    pairs = collect(folder, [*ROWS, {**ROWS[2], "caption": "a van came"}]).pairs
    assert len(pairs) == 30
    assert pairs["p2"].captions == ("a van", "a van came")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(after=lambda i, row: "" if i == 3 else row["after"]), "row 5 lacks its after"),
        (
            changed(id=lambda i, _: min(i, 7)),
            "row 10 gives the id '7' to other images than .*row 9",
        ),
        (changed(split=lambda i, _: "train" if i else ""), "row 2 has no split"),
        (changed(split=lambda *_: "holdout"), "row 2: the split 'holdout'"),
        ([{**ROWS[0], "split": s} for s in ("test", "val")], "row 3 puts a pair in the split"),
        (changed(type=lambda *_: "add; move"), "row 2 has several types"),
        (changed(caption=lambda *_: "x" * 5001), "row 2: a caption is over 5,000"),
        (changed(before=lambda *_: "elsewhere.png"), "row 2 lacks .*elsewhere.png.*relative"),
        ([{"before": "a", "later": "b", "caption": "c"}], "columns before, after, caption"),
        (ROWS[:2], "too few"),
        (changed(before=lambda *_: "before/p0.png"), "30 of 30 pairs.*`group` column"),
    ],
)
def test_what_is_ambiguous_is_named_with_its_row(folder, rows, message):
    with pytest.raises(UserError, match=message):
        collect(folder, rows)


def splits_of(collection):
    return {id: pair.split for id, pair in collection.pairs.items()}


def test_the_split_is_seeded(folder):
    splits = splits_of(collect(folder))
    assert [list(splits.values()).count(name) for name in ("train", "validation", "test")] == [
        24,
        3,
        3,
    ]
    assert splits != splits_of(collect(folder, seed=1))


def test_copies_of_an_image_stay_on_one_side(folder):
    for i in range(30):
        (folder / f"before/p{i}.png").write_text(f"scene {i // 3}")
    collection = collect(folder)
    sides = {(int(id[1:]) // 3, split) for id, split in splits_of(collection).items()}
    assert len(sides) == 10
    assert not collection.warnings


def test_a_group_column_decides_the_sides_and_shared_images_are_reported(folder):
    collection = collect(
        folder, changed(before=lambda *_: "before/p0.png", group=lambda i, _: i // 5)
    )
    assert len({(pair.group, pair.split) for pair in collection.pairs.values()}) == 6
    assert "p0.png" in collection.warnings[0]


def test_a_missing_validation_split_is_taken_from_training(folder):
    splits = splits_of(collect(folder, changed(split=lambda i, _: "Test" if i < 10 else "train")))
    assert [id for id in splits if splits[id] == "test"] == [f"p{i}" for i in range(10)]
    assert list(splits.values()).count("validation") == 2


@given(
    st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 300)), min_size=30, max_size=60, unique=True
    ),
    st.integers(0, 9),
)
def test_no_image_is_ever_on_two_sides(images, seed):
    ties = {str(index): pair for index, pair in enumerate(images)}
    groups = connect(ties)
    assert sorted(id for group in groups for id in group) == sorted(ties)
    if sum(len(group) <= 3 for group in groups) >= 8:
        splits = hold_out(groups, ("test", "validation"), seed)
        sides = {(image, splits[id]) for id, pair in ties.items() for image in pair}
        assert len(sides) == len({image for image, _ in sides})
        assert set(splits.values()) == {"train", "validation", "test"}


def test_the_taxonomy_comes_from_the_types(folder):
    taxonomy, labeller, _ = collect(folder).typing
    assert (taxonomy.names, taxonomy.asymmetric, labeller) == (
        ("add", "opened", "no_change"),
        ("add",),
        "",
    )
    assert collect(folder, asymmetric="Opened, add").typing.taxonomy.asymmetric == ("add", "opened")
    assert collect(folder, asymmetric="").typing.taxonomy.asymmetric == ()
    with pytest.raises(UserError, match="Did you mean 'opened'"):
        collect(folder, asymmetric="open")


@pytest.mark.parametrize("name", ["missing", "gone", "new", "inserted", "object_removed"])
def test_any_word_for_adding_or_removing_is_asymmetric(folder, name):
    rows = changed(type=lambda i, _: name if i % 2 else "moved")
    assert collect(folder, rows).typing.taxonomy.asymmetric == (name,)


def test_types_are_inferred_only_by_rules_that_fit(folder):
    untyped = changed(type=lambda *_: "")
    assert "plain backbone" in collect(folder, untyped).typing.note
    assert collect(folder, untyped, rules="spot_the_diff").typing.taxonomy == SPOT_THE_DIFF
    with pytest.raises(UserError, match="your pairs have opened"):
        collect(folder, rules="spot_the_diff")
    (types := folder / "types.json").write_text('{"p0": ["Shut"], "p1": ["unchanged"]}')
    taxonomy, labeller, _ = collect(folder, untyped, types=str(types)).typing
    assert (taxonomy.names, labeller) == (("shut", "no_change"), "")
    clevr = changed(type=lambda *_: "", caption=lambda *_: "the cube moved")
    assert collect(folder, clevr).typing[:2] == (CLEVR, "clevr")


def test_the_config_is_sized_to_the_data_unless_overridden(folder):
    def settings(rows, *overrides):
        collect(folder, rows)
        return resolve(
            load_config(CUSTOM, [f"--config.data.source={folder}/pairs.csv", *overrides])
        )

    sized = settings(ROWS)
    assert (sized.train.batch_size, sized.train.steps, sized.model.width) == (24, 400, 96)
    assert (sized.data.max_length, sized.model.use_medic) == (11, True)
    assert not settings(changed(type=lambda *_: "")).model.use_medic
    assert settings(ROWS, "--config.train.steps=7").train.steps == 7
    with pytest.raises(UserError, match=r"data\.source=pairs\.csv"):
        resolve(load_config(CUSTOM))


def test_several_changes_bring_their_further_types_and_full_stops(folder):
    rows = [{**row, "caption": "a van. a dent. a door"} for row in ROWS]
    (folder / "pairs.csv").write_text(table(rows), encoding="utf-8")
    (folder / "types.json").write_text('{"p0": ["add", "dent"]}')
    flags = {"source": folder / "pairs.csv", "types": folder / "types.json", "multi_change": True}
    data = resolve(load_config(CUSTOM, [f"--config.data.{k}={v}" for k, v in flags.items()])).data
    assert data.max_length == 10
    assert "dent" in read_collection(data).typing.taxonomy.names


def regions_of(folder, *cells, **custom):
    rows = [ROWS[2] | {"regions": cell} for cell in cells] + ROWS[3:]
    return collect(folder, rows, **custom).pairs["p2"].regions


def test_regions_reach_the_pair_with_their_types_spelled_as_the_pairs_are(folder):
    one = '[{"box": [1, 2.5, 30, 40.5], "type": "Added", "object": "van"}]'
    two = "[{'box': [5, 6, 7, 8], 'type': None}]"  # As pandas prints it.
    assert regions_of(folder, one, "", two, one, rename="added:add") == (
        ((1, 2, 30, 41), "add", "van"),
        ((5, 6, 7, 8), None, None),
    )
    assert (regions_of(folder, ""), regions_of(folder, "[]")) == (None, ())


@pytest.mark.parametrize(
    "cell", ["north", '["north"]', '[{"name": "north"}]', '[{"box": [1, 2, 3, 4], "page": 2}]']
)
def test_other_regions_are_unknown(folder, cell):
    assert regions_of(folder, cell) is None


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_the_output_of_caption_is_a_manifest_with_regions(folder, form):
    region = Region((1, 2, 3, 4), 0.5, "text", text=Text("a, b", 'c "d"')).to_json()
    lines = [format_record(x | {"regions": [region]}, form, (), alone=False) for x in ROWS[:2]]
    (path := folder / f"said.{form}").write_text(
        "\n".join([csv_header(())] * (form == "csv") + lines)
    )
    assert read_manifest(path, needs_captions=True)[0].regions == (((1, 2, 3, 4), "text", None),)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('[{"box": [1, 2, 3, 4]', "not valid JSON"),
        ('[{"box": [1, 2, 3]}]', "four numbers"),
        ('[{"box": [1, 2, NaN, 4]}]', "four numbers"),
        ('[{"box": [1, 2, 3, 4]}, "van"]', "four numbers"),
        ('[{"box": [50, 50, 10, 10]}]', "not a size"),
        ('[{"box": [0.1, 0.1, 0.5, 1]}]', "fractions"),
        ('[{"box": [1, 2, 3, 4], "type": 7}]', "must be text"),
    ],
)
def test_a_bad_box_is_refused_with_its_row(folder, cell, message):
    with pytest.raises(UserError, match=f"pairs.csv, (line|row) 2: .*{message}"):
        regions_of(folder, cell)


def test_a_manifest_saved_elsewhere_needs_a_root_and_is_then_the_same_dataset(folder):
    def prepared(path, rows, **settings):
        path.write_text(table(rows), "utf-8")
        return get_builder(DataSettings(name="custom", source=str(path), **settings)).data_dir

    (elsewhere := folder / "downloads" / "pairs.csv").parent.mkdir()
    with pytest.raises(UserError, match=r"--config\.data\.root=DIR"):
        prepared(elsewhere, ROWS)
    boxed = [row | {"regions": '[{"box": [1, 2, 3, 4]}]'} for row in ROWS]
    assert prepared(elsewhere, boxed, root=str(folder)) == prepared(folder / "pairs.csv", ROWS)


@pytest.mark.parametrize(
    "typed", ["add.", "\uff41\uff44\uff44", "add\u200b", "\u201cAdd\u201d", "add,", "add。"]
)
def test_a_type_as_people_type_it_is_the_same_type(folder, typed):
    expected = essence(collect(folder))
    rows = [
        *ROWS[:1],
        {**ROWS[1], "type": "No\u2013change!"},
        {**ROWS[2], "type": typed},
        *ROWS[3:],
    ]
    assert essence(collect(folder, rows)) == expected
    assert CLEVR.canonical(typed) == "add"


def test_types_that_differ_by_a_symbol_and_those_of_a_stored_run_stay_apart(folder):
    rows = changed(type=lambda i, _: ["c", "c.", "c++", "c#", "?"][i % 5])
    assert collect(folder, rows).typing.taxonomy.names == ("?", "c", "c#", "c++")
    custom = CustomSettings(rename="c.:d.", asymmetric="d.")
    stored = DataSettings(source=str(folder / "pairs.csv"), reader_version=3, custom=custom)
    taxonomy = read_collection(stored).typing.taxonomy
    assert (taxonomy.names, taxonomy.asymmetric) == (("?", "c", "c#", "c++", "d."), ("d.",))


@pytest.mark.parametrize("long_from", [1, 1_000])
def test_long_and_short_manifests_find_the_same_files(folder, monkeypatch, long_from):
    monkeypatch.setattr(manifest, "_LONG_MANIFEST", long_from)
    found = {
        "before/p1.png": "before/p1.png",
        "before/P2.PNG": "before/p2.png",
        "BEFORE/p3.png": "before/p3.png",
        "before\\p4.png": "before/p4.png",
        "before/p1.png/absent.png": "before/p1.png/absent.png",
    }
    path = folder / "pairs.csv"
    path.write_text(format_csv(["before", "after"], [[name, "after/p0.png"] for name in found]))
    entries = read_manifest(path, needs_captions=False)
    assert [entry.paths[0] for entry in entries] == [folder / name for name in found.values()]
