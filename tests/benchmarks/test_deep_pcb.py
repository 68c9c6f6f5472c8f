import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from benchmarks.deep_pcb import crops, run
from benchmarks.deep_pcb.boards import read_boards
from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError
from medic_jax.io import files

# The last two overlap, so neither can be shown alone. Each is drawn in the grey of its class.
DEFECTS = {1: (60, 70, 90, 90), 6: (130, 80, 150, 120), 3: (280, 10, 300, 30), 4: (290, 5, 310, 25)}


@pytest.fixture
def source(tmp_path):
    for split, names in {"trainval": range(10), "test": range(10, 13)}.items():
        (tmp_path / f"{split}.txt").write_text("\n".join(f"{n}.jpg {n}.txt" for n in names))
        for name in names:
            board = Image.new("L", (320, 280))
            board.save(tmp_path / f"{name}_temp.jpg", "PNG")
            for number, box in DEFECTS.items():
                board.paste(number, box)
            board.save(tmp_path / f"{name}_test.jpg", "PNG")
            lines = (" ".join(map(str, (*box, number))) for number, box in DEFECTS.items())
            (tmp_path / f"{name}.txt").write_text("\n".join(lines))
    return tmp_path


@pytest.fixture
def manifest(source):
    return crops.write_crops(read_boards(source), source / "crops")


def test_a_crop_shows_its_whole_defect_at_its_box_and_no_other(manifest):
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    assert Counter(row["type"] for row in rows) == {"open": 13, "pinhole": 13, "no_change": 13}
    for row in rows:
        expected = Image.new("L", (128, 128))
        assert np.array_equal(Image.open(manifest.parent / row["before"]), expected)
        if row["type"] != "no_change":
            box = tuple(map(int, row["box"].split(",")))
            assert 0 <= min(box) < max(box) <= 128
            expected.paste({"open": 1, "pinhole": 6}[row["type"]], box)
        assert np.array_equal(Image.open(manifest.parent / row["after"]), expected)
    assert len({row["box"] for row in rows}) > 20


def test_boards_keep_the_official_split_and_the_seed_fixes_the_crops(source, manifest):
    splits = {(int(x.group), x.split) for x in read_manifest(manifest, needs_captions=True)}
    assert Counter(split for _, split in splits) == {"train": 9, "validation": 1, "test": 3}
    assert {board for board, split in splits if split == "test"} == {10, 11, 12}
    again = crops.write_crops(read_boards(source), source / "again")
    assert again.read_text() == manifest.read_text()


def test_a_caption_names_the_ninth_that_holds_the_centre():
    assert crops.caption("open", (70, 0, 128, 60)) == "a track is broken at the top right"
    assert crops.caption("spur", (0, 20, 30, 100)) == "a spur sticks out on the left"


@pytest.mark.parametrize(("text", "cause"), [("1 2 3 4 0", "class from 1 to 6"), ("", "empty")])
def test_damaged_labels_are_refused(source, text, cause):
    (source / "3.txt").write_text(text)
    with pytest.raises(UserError, match=rf"3\.txt.*{cause}"):
        read_boards(source)


def test_a_wrong_place_costs_the_sentence_but_not_the_type(manifest):
    pairs = read_manifest(manifest, needs_captions=True)[:3]
    said = [pairs[0].captions[0], "a pinhole has appeared", "a track is broken at the top"]
    captions = {pair.id: text for pair, text in zip(pairs, said, strict=True)}
    assert run.score(captions, pairs) == {"Type accuracy": 66.667, "True sentences": 33.333}


def test_the_difference_is_paired_by_seed():
    scores = {"plain": (10, 20, 30), "medic": (11, 22, 33)}
    table = run.format_results({arm: [{"score": x} for x in xs] for arm, xs in scores.items()})
    assert "| plain | 20.0 (-4.8 to 44.8) |" in table
    assert "| Difference | +2.0 (-0.5 to +4.5) |" in table


def test_the_readme_has_the_table_of_the_stored_results():
    table = run.format_results(files.read_json(run.RESULTS))
    assert table in run.RESULTS.with_name("README.md").read_text()
