import json
import subprocess
import sys
from pathlib import Path

import pytest

from medic_jax.labeling.type_map import read_type_map
from medic_jax.text.taxonomy import SPOT_THE_DIFF
from tests.support.cli import medic, refusal

CAPTIONS = {
    "007.png": ["the jeep moved", "a kid is gone", "the jeep is missing"],
    "b": ["nothing differs", "a jeep appeared"],
    "c": ["ok"],
}
COMMAND = ["label", "--captions=captions.json", "--taxonomy=spot_the_diff"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_captions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("captions.json").write_text(json.dumps(CAPTIONS))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"007.png": ["drop"], "b": ["no_change"], "c": []}),
        (["--multi"], {"007.png": ["move", "drop"], "b": ["add"], "c": []}),
    ],
)
def test_labels_are_printed_and_saved_as_a_type_map(flags, expected):
    out, err = medic(*COMMAND, *flags, "--json", "--output=out/types.json")
    assert json.loads(out) == expected
    assert "1 of 3 pairs have no type" in err
    saved = read_type_map(Path("out/types.json"), SPOT_THE_DIFF)
    assert saved == {"7": tuple(expected["007.png"]), "b": tuple(expected["b"])}


@pytest.mark.parametrize("edit", [('["drop"]', '["move"]'), ('["drop"]', "[]"), ("]", "")])
def test_a_corrected_file_is_never_overwritten(edit):
    medic(*COMMAND, "--output=types.json")
    corrected = Path("types.json").read_text().replace(*edit)
    Path("types.json").write_text(corrected)
    for flags in ([], ["--multi"]):
        assert "may hold corrections" in refusal(*COMMAND, *flags, "--output=types.json")
    assert Path("types.json").read_text() == corrected


def test_an_unedited_file_is_updated_and_an_equal_one_is_left_alone():
    Path("types.json").touch()
    for flags in ([], [], ["--multi"]):
        labels = medic(*COMMAND, *flags, "--json", "--output=types.json").json
        assert json.loads(Path("types.json").read_text()) == labels
    Path("copy.json").write_text(json.dumps(labels, indent=4))
    medic(*COMMAND, "--multi", "--output=copy.json")
    assert Path("copy.json").read_text() == json.dumps(labels, indent=4)


def test_people_get_each_pair_and_the_counts():
    rows = [line.split() for line in medic(*COMMAND).out.splitlines()]
    assert rows[:3] == [["007.png", "drop"], ["b", "no_change"], ["c", "-"]]
    assert rows[-4:] == [["drop", "1"], ["move", "0"], ["no_change", "1"], ["unknown", "1"]]


def test_accuracy_is_per_true_type_and_counts_no_type_as_wrong():
    Path("truth.csv").write_text("id,type\n7,drop\nb,add\nc,drop\nunused,move\n")
    assert medic(*COMMAND, "--truth=truth.csv", "--json").json == {
        "count": 3,
        "accuracy": pytest.approx(100 / 3),
        "per_type": {
            "add": {"count": 1, "accuracy": 0},
            "drop": {"count": 2, "accuracy": 50},
            "move": {"count": 0, "accuracy": None},
            "no_change": {"count": 0, "accuracy": None},
        },
    }


def test_multiple_labels_must_match_as_a_set():
    Path("truth.json").write_text('{"7": ["drop"], "b": ["add"]}')
    out, err = medic(*COMMAND, "--truth=truth.json", "--multi")
    assert out.splitlines()[-1].split() == ["all", "2", "50.0"]
    assert "2 of 3 pairs" in err


def test_clevr_changes_captions_are_matched_with_its_type_file():
    Path("captions.json").write_text('{"CLEVR_default_008001.png": ["the ball became shiny"]}')
    Path("truth.json").write_text('{"material": ["008001.png"]}')
    report = medic(*COMMAND, "--taxonomy=clevr", "--truth=truth.json", "--json").json
    assert report["per_type"]["texture"]["accuracy"] == 100


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--taxonomy=spot_diff", "Did you mean 'spot_the_diff'"),
        ("--captions=absent.csv", "Cannot read absent.csv"),
        ("--truth=others.json", "names none of the captions' ids"),
        ("--output=./captions.json", "would overwrite the input"),
        ("--output=.", "is the folder"),
    ],
)
def test_a_mistake_is_explained(flag, message):
    Path("others.json").write_text('{"z": "add"}')
    assert message in refusal(*COMMAND, flag)
    assert json.loads(Path("captions.json").read_text()) == CAPTIONS


def test_the_rules_need_neither_jax_nor_the_client():
    code = (
        "import sys; from medic_jax.main import main;"
        f"assert main({COMMAND}) == 0; assert not {{'jax', 'openai'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
