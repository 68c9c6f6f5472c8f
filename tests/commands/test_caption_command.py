"""`medic caption`: its inputs, its formats and its pictures."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from medic_jax.commands.caption_formats import format_record
from tests.support.cli import medic
from tests.support.stored_models import EXPORT, PAIR, noise


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    """Three pairs by name: a usual one, an unfamiliar one, and one that lacks its second image."""
    monkeypatch.chdir(tmp_path)
    for side, image in zip(("old", "new"), PAIR, strict=True):
        Path(side).mkdir()
        shutil.copy(image, f"{side}/a.png")
    Image.fromarray(noise(0)).save("old/b.png")
    Image.fromarray(noise(1)).save("new/B.JPG")
    shutil.copy(PAIR[0], "old/c.png")


def caption(*arguments, status=0):
    return medic("caption", *arguments, f"--model={EXPORT}", status=status)


def test_two_folders_pair_by_name_in_every_format():
    out, err = caption("old", "new", status=1)
    usual, strange, lost = map(json.loads, out.splitlines())
    assert (usual["unfamiliar"], strange["unfamiliar"]) == (False, True)
    assert (strange["before"], strange["after"]) == ("old/b.png", "new/B.JPG")
    assert "new/c.png" in lost["error"]
    assert "1 of 3 pairs are flagged" in err

    lines = caption("old", "new", "--format=text", status=1).out.splitlines()
    assert lines[0] == f"old/a.png -> new/a.png: {usual['caption']}"
    assert lines[1].endswith("(unfamiliar)")

    caption("old", "new", "--output=out/all.csv", "--heat_maps=maps", status=1)
    with Path("out/all.csv").open(encoding="utf-8-sig") as file:
        first, _, last = csv.DictReader(file)
    assert (first["caption"], last["error"]) == (usual["caption"], lost["error"])
    assert float(first["probability_add"]) == usual["type_probabilities"]["add"]
    assert sorted(path.name for path in Path("maps").iterdir()) == ["1_a.png", "2_B.png"]
    with Image.open(first["picture"]) as picture:
        assert picture.height > 3 * 320


def test_a_doubtful_name_stops_no_pair_and_score_reads_the_records():
    shutil.copy(PAIR[0], "old/a.jpg")
    records = list(map(json.loads, caption("old", "new", status=1).out.splitlines()))
    assert [r["id"] for r in records if "error" not in r] == ["a.png", "b.png"]

    Path("pairs.csv").write_text("id,before,after\ngate,old/a.png,new/a.png")
    Path("truth.json").write_text(json.dumps({"gate": [records[1]["caption"]]}))
    caption("--pairs=pairs.csv", "--output=said.jsonl")
    flags = ["--predictions=said.jsonl", "--references=truth.json", "--metrics=ROUGE-L", "--json"]
    assert medic("score", *flags).json["scores"]["ROUGE-L"] == pytest.approx(100)


def test_one_pair_warns_only_when_it_is_unfamiliar():
    out, err = caption(*PAIR)
    assert out.splitlines()[1].startswith("routers: ")
    assert not err
    assert "unlike those that the model was trained on" in caption("old/b.png", PAIR[1]).err


def test_text_stays_text_in_a_spreadsheet():
    record = {"before": "@a.png", "after": "b,c.png", "caption": '=SUM(1, "2")\n'}
    row = next(csv.reader([format_record(record, "csv", (), alone=False)]))
    assert row[:3] == ["'@a.png", "b,c.png", '\'=SUM(1, "2")']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old", "new/a.png"], "old"),
        (["old/a.png"], "Give two images"),
        (["~absent.png", "old/a.png"], "~absent.png"),
        ([*PAIR, "--output=said.json"], ".jsonl"),
        (["empty", "empty"], "no images"),
        ([*PAIR, "--output=old/c.png"], "exists"),
        ([*PAIR, "--heat_maps=old"], "already in use"),
        ([*PAIR, "--json", "--format=csv"], "disagree"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    Path("empty").mkdir()
    assert message in caption(*arguments, status=2).err
