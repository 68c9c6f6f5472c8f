"""`medic caption`: its inputs, its formats and its pictures."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from medic_jax.captioning import drawing
from medic_jax.commands import caption_formats
from medic_jax.commands.caption_formats import format_record
from tests.support import faults
from tests.support.cli import medic
from tests.support.scored_runs import gallery_of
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
    assert (first["confidence"], usual["confidence"]) == ("", None)  # It has no calibration.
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


def test_pre_and_post_names_jfif_files_and_subfolders_are_captioned():
    for side, image in zip(("pre", "post"), PAIR, strict=True):
        Path(side, "east").mkdir(parents=True)
        shutil.copy(image, f"{side}/site0_{side}_disaster.png")
        Image.open(image).save(f"{side}/east/gate.jfif")
    records = map(json.loads, caption("pre", "post").out.splitlines())
    assert [record["after"] for record in records] == [
        "post/east/gate.jfif",
        "post/site0_post_disaster.png",
    ]


@pytest.mark.parametrize("flag", ["--output=all.jsonl", "--heat_maps=maps", "--report=a.html"])
def test_a_second_run_on_the_same_output_is_refused(flag, monkeypatch):
    refusals = []

    def start_another(*arguments, **keywords):
        monkeypatch.setattr(caption_formats, "format_record", format_record)
        refusals.append(caption(*PAIR, flag, status=2).err)
        return format_record(*arguments, **keywords)

    monkeypatch.setattr(caption_formats, "format_record", start_another)
    out = caption("old", "new", flag, status=1).out
    assert "Another process is writing" in refusals[0]
    assert len((out or Path("all.jsonl").read_text()).splitlines()) == 3
    assert not [*Path().rglob(".*"), *Path().glob("*.partial")]


DRAW = "medic_jax.captioning.drawing.draw_result"


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.slow
def test_a_killed_batch_resumes_and_equals_one_that_never_stopped():
    command = ["old", "new", "--output=new/out/all.csv", "--heat_maps=new/out"]
    caption(*command, status=1)
    expected = tree("new")
    shutil.rmtree("new/out")
    kill = [sys.executable, faults.__file__, "SIGKILL", DRAW, "2", "caption", f"--model={EXPORT}"]
    assert subprocess.run([*kill, *command], capture_output=True).returncode == -signal.SIGKILL
    assert "already in use" in caption(*command, "--beam_size=2", status=2).err
    with mock.patch(DRAW, wraps=drawing.draw_result) as draw:
        assert "1 of 3 pairs are done" in caption(*command, status=1).err
    assert draw.call_count == 1
    assert tree("new") == expected


@pytest.mark.parametrize(
    ("change", "drawn"),
    [
        (lambda: None, 1),
        (lambda: shutil.copy("old/b.png", "new/a.png"), 2),
        (lambda: Path("maps/1_a.png").unlink(), 2),
        (lambda: shutil.copy("old/b.png", "new/0.png"), 2),
        (lambda: Path("model/model.safetensors").touch(), 2),
    ],
    ids=["nothing", "an image", "a heat map", "the numbering", "the model"],
)
def test_a_resumed_batch_keeps_only_what_still_holds(change, drawn):
    command = ["caption", "old", "new", f"--model={shutil.copytree(EXPORT, 'model')}"]
    with faults.injected("SIGTERM", DRAW, 2):
        medic(*command, "--heat_maps=maps", status=143)
    change()
    with mock.patch(DRAW, wraps=drawing.draw_result) as draw:
        records = map(json.loads, medic(*command, "--heat_maps=maps", status=1).out.splitlines())
    assert draw.call_count == drawn
    pictures = [Path(record["picture"]) for record in records if "error" not in record]
    assert sorted(Path("maps").iterdir()) == pictures


def test_the_review_page_has_every_pair_of_folders_a_manifest_or_the_command_line():
    out = caption("old", "new", "--report=new/changes.html", status=1).out
    pairs = gallery_of(Path("new/changes.html"))
    for record, pair in zip(map(json.loads, out.splitlines()), pairs.values(), strict=True):
        assert all(pair[name] == record.get(name, "") for name in ("id", "caption", "error"))
    paths = ["old/a.png", "new/a.png"]
    assert pairs["a.png"]["paths"] == paths

    Path("old/pairs.csv").write_text("before,after\na.png,../new/a.png")
    for name, source in {"listed": ["--pairs=old/pairs.csv"], "alone": paths}.items():
        caption(*source, f"--report={name}.html")
        (pair,) = gallery_of(Path(f"{name}.html")).values()
        assert (pair["paths"], pair["images"]) == (paths, pairs["a.png"]["images"])


@pytest.mark.parametrize(("start", "root"), [(".", "."), ("elsewhere", "FOLDER")])
def test_the_review_page_shows_none_of_the_users_folders(tmp_path, monkeypatch, start, root):
    Path(start).mkdir(exist_ok=True)
    Path("pairs.csv").write_text(f"before,after\nold/a.png,\nold/a.png,{tmp_path}/new/gone.png")
    monkeypatch.chdir(start)
    caption(f"--pairs={tmp_path}/pairs.csv", "--report=failed.html", status=1)
    caption(tmp_path / "old", tmp_path / "new", "--report=a.html", status=1)
    for page in ("a.html", "failed.html"):
        text = Path(page).read_text()
        assert not [x for x in (tmp_path.name, tmp_path.parent.name, "fixtures") if x in text]
    pairs = gallery_of(Path("a.html"))
    assert pairs["a.png"]["paths"] == ["old/a.png", "new/a.png"]
    assert pairs["c.png"]["error"] == "old/c.png has no partner, such as new/c.png."
    assert (
        f"medic extend --model={EXPORT.name} --config=custom --config.data.source=FILE "
        f"--config.data.root={root} --workdir=runs/mine"
    ) in Path("a.html").read_text()


def test_the_review_page_starts_from_a_manifest_saved_elsewhere():
    def corrections(*arguments, status=0):
        caption(*arguments, "--report=a.html", status=status)
        pairs = gallery_of(Path("a.html"))
        Path("a.html").unlink()
        return pairs["a.png"]["correction"], pairs["a.png"]["fingerprint"]

    row = 'a.png,old/a.png,new/a.png,a van is here,add,"[{""box"": [1, 2, 3, 4]}]"'
    regions = [{"box": [1, 2, 3, 4], "type": None, "object": None}]
    expected = {"caption": "a van is here", "type": "add", "regions": regions}
    (manifest := Path("downloads/a.csv")).parent.mkdir()
    manifest.write_text(f"id,before,after,caption,type,regions\n{row}")
    assert "--root=DIR" in caption(f"--pairs={manifest}", status=1).err
    correct = "old", "new", f"--corrections={manifest}"
    assert "--root=DIR" in caption(*correct, "--report=a.html", status=2).err
    assert corrections(*correct, "--root=.", status=1)[0] == expected
    unreviewed, fingerprint = corrections(f"--pairs={manifest}", "--root=.")
    assert unreviewed is None  # No review page wrote it.

    manifest.write_text(f"id,before,after,caption,type,regions,fingerprint\n{row},{fingerprint}")
    assert corrections(f"--pairs={manifest}", "--root=.")[0] == expected
    Path("old").rename("older")
    assert corrections("older", *correct[1:], status=1)[0] == expected


@pytest.mark.parametrize("output", [[], ["--output=all.csv"]])
def test_a_batch_stopped_while_writing_its_page_resumes(output):
    with faults.injected("SIGTERM", "medic_jax.report.review.write_review", 1):
        caption("old", "new", *output, "--report=first.html", status=143)
    page = Path("renamed.html" if output else "first.html")
    assert (
        "2 of 3 pairs are done" in caption("old", "new", *output, f"--report={page}", status=1).err
    )
    caption("old", "new", "--report=whole.html", status=1)
    assert gallery_of(page) == gallery_of(Path("whole.html"))
    assert not [*Path().rglob(".*")]


def test_too_many_pairs_for_a_page_are_refused(monkeypatch):
    monkeypatch.setattr("medic_jax.commands.caption.MAX_REPORT_PAIRS", 2)
    assert "at most 2" in caption("old", "new", "--report=a.html", status=2).err


@pytest.mark.parametrize("argument", ["changes.csv", "--workdir=changes.csv"])
def test_report_points_to_the_flag_for_captioned_pairs(argument):
    Path("changes.csv").touch()
    assert "--report=changes.html" in medic("report", argument, status=2).err


def test_one_pair_warns_only_when_it_is_unfamiliar():
    out, err = caption(*PAIR)
    assert out.splitlines()[1].startswith("routers: ")
    assert not err
    assert "unlike those that the model was trained on" in caption("old/b.png", PAIR[1]).err


def test_one_pair_gets_a_map_for_each_word():
    words = caption(*PAIR, "--word_maps=words.svg", "--json").json["caption"].split()
    assert re.findall(r'class="word"[^>]*>(.*?)<', Path("words.svg").read_text()) == words != []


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
        ([*PAIR, "--report=changes.csv"], ".html"),
        ([*PAIR, "--report=taken.html"], "exists. Delete it, or name another with --report"),
        ([*PAIR, "--report=a.html", "--output=a.html"], "the same file"),
        ([*PAIR, "--corrections=a.csv"], "--report=FILE"),
        ([*PAIR, "--root=old"], "Give --pairs or --corrections"),
        (["--pairs=a.csv", "--root=absent"], "is not a folder"),
        ([*PAIR, "--heat_maps=old"], "already in use"),
        ([*PAIR, "--json", "--format=csv"], "disagree"),
        (["old", "new", "--word_maps=words.pdf"], "one pair"),
        ([*PAIR, "--word_maps=words.png"], ".pdf or .svg"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    Path("empty").mkdir()
    Path("taken.html").touch()
    assert message in caption(*arguments, status=2).err
