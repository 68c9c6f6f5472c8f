"""Whole runs of the smoke config, through the command line."""

import json
import random
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from medic_jax.api import Captioner
from medic_jax.training import learner
from tests.support import tracker
from tests.support.cli import SMOKE, medic, refusal
from tests.support.stand_ins import STAND_IN_CAPTIONS, small_clevr_dc

pytestmark = pytest.mark.slow


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "smoke"
    flags = [f"--workdir={workdir}", "--callback=tests.support.tracker:log", "--json"]
    tracker.LINES.clear()
    assert medic(SMOKE, *flags).json == read(workdir / "results.json")
    return workdir


@pytest.fixture
def copy(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "copy")


def test_a_runs_folder(smoke):
    config, results = read(smoke / "config.json"), read(smoke / "results.json")
    assert (config["format_version"], config["config"]["model"]["width"]) == (1, 16)
    assert config["versions"]["jax"] == jax.__version__

    lines = [json.loads(line) for line in (smoke / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(5, 41, 5))
    assert lines == tracker.LINES
    terms = ("caption", "decorrelation", "ccr", "change", "type", "consistency", "disentangle")
    assert {f"loss_{term}" for term in terms} < lines[0].keys()
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert b"loss_caption" in next(smoke.glob("events.out.tfevents*")).read_bytes()

    scores = {line["step"]: line["validation_CIDEr"] for line in lines[1::2]}
    assert scores[results["step"]] == max(scores.values())
    kept = {int(path.name) for path in (smoke / "checkpoints").iterdir()}
    assert kept == {30, 40, results["step"]}

    test = results["test"]
    assert test["count"] == len(read(smoke / "predictions" / "test.json")) == 6
    assert list(test["per_type"]) == list(STAND_IN_CAPTIONS)
    assert test["scores"]["ROUGE-L"] > 1
    assert {name for name, value in test["scores"].items() if value is None} == set(test["skipped"])
    for judged in ("change", "type", "router_change", "router_type"):
        assert 0 <= test[f"{judged}_accuracy"] <= 100

    predictions, calibration = (
        read(smoke / "predictions/test.json"),
        read(smoke / "calibration.json"),
    )
    right = [prediction["sentence_right"] for prediction in predictions]
    assert test["sentence_accuracy"] == pytest.approx(100 * np.mean(right))
    assert all(0 < prediction["confidence"] < 1 for prediction in predictions)
    assert (calibration["step"], calibration["criterion"]) == (results["step"], "scene_facts")


def test_a_finished_run_is_printed_without_training_again(copy, smoke, monkeypatch):
    monkeypatch.delattr(learner, "train_step")
    (copy / "results.json").unlink()
    (copy / "calibration.json").unlink()
    out = medic(SMOKE, f"--workdir={copy}").out
    assert out.split()[1:4] == ["of", "6", "right"]
    assert read(copy / "calibration.json") == read(smoke / "calibration.json")
    assert read(copy / "predictions" / "test.json")[0]["caption"] in out
    assert str(copy / "results.json") in out
    assert read(copy / "results.json") == read(smoke / "results.json")


def test_other_settings_cannot_resume_a_run(copy, smoke):
    message = refusal(SMOKE, f"--workdir={copy}", "--config.seed=1")
    assert "seed was 0, and is now 1" in message
    assert "--workdir" in message
    message = refusal(SMOKE, f"--workdir={copy}", "--config.train.steps=20")
    assert "already trained for 40" in message
    assert read(copy / "config.json") == read(smoke / "config.json")


@pytest.mark.parametrize("name", ["config.json", "results.json"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert str(tmp_path) in refusal(SMOKE, f"--workdir={tmp_path}")
    assert (tmp_path / name).read_text() == "{}"


def test_a_run_from_a_later_format_is_refused(copy):
    (copy / "config.json").write_text(
        json.dumps({**read(copy / "config.json"), "format_version": 2})
    )
    assert "Upgrade medic-jax" in refusal("eval", f"--workdir={copy}")


def test_the_report_is_written_by_the_run_and_again_on_request(copy, smoke):
    page = (smoke / "report.html").read_text()
    assert read(smoke / "predictions" / "test.json")[0]["caption"] in page
    (copy / "report.html").unlink()
    printed = medic("report", f"--workdir={copy}", "--json").json
    assert printed == {"report": str(copy / "report.html")}
    assert len((copy / "report.html").read_text()) == pytest.approx(len(page), rel=0.01)


def test_compare_sets_two_runs_side_by_side(copy, smoke, tmp_path):
    page = tmp_path / "both.html"
    flags = [
        "--metrics=CIDEr,SPICE",
        f"--html={page}",
        f"--figures={tmp_path}",
        "--figure_format=svg",
    ]
    out = medic("compare", f"one={smoke}", f"other={copy}", *flags).out
    assert all(text in out for text in ("other", "sentence accuracy"))
    assert read(smoke / "predictions" / "test.json")[0]["caption"] in page.read_text()
    assert read(smoke / "results.json")["test"]["skipped"]["SPICE"].startswith("Only `medic score")
    assert "Not computed: SPICE. Only" not in page.read_text()  # The reason is the terminal's.
    assert len(list(tmp_path.glob("words_*_other.svg"))) == 6
    assert "two runs" in refusal("compare", smoke, f"--html={page}")
    assert "Add --figures" in refusal("report", f"--workdir={smoke}", "--pair=1")


def test_score_agrees_with_the_run(smoke):
    files = [f"--{name}={smoke / name / 'test.json'}" for name in ("predictions", "references")]
    scored = medic("score", *files, "--metrics=CIDEr,ROUGE-L", "--json").json
    for name in ("CIDEr", "ROUGE-L"):
        assert scored["scores"][name] == read(smoke / "results.json")["test"]["scores"][name]


def test_running_out_of_device_memory_names_the_remedy(copy, monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(learner, "train_step", exhausted)
    assert "batch_size" in refusal(SMOKE, f"--workdir={copy}", "--config.train.steps=50")
    assert list((copy / "predictions").iterdir()) == []  # They were of the weights of step 40.
    assert not (copy / "calibration.json").exists()


def test_a_run_goes_on_after_its_data_has_moved(released, tmp_path):
    run, source = (shutil.copytree(path, tmp_path / path.name) for path in released[:2])
    output = medic(*released[2], f"--workdir={run}", f"--config.data.source={source}", "--json")
    assert output.json == read(released[0] / "results.json")


def test_moved_data_must_hold_the_same_test_pairs(released, tmp_path):
    source = shutil.copytree(released[1], tmp_path / "data")
    first = str(read(source / "split.json")["test"][0])
    captions = read(source / "captions.json") | {first: "the large cube moved a little"}
    (source / "captions.json").write_text(json.dumps(captions))
    message = refusal(*released[2], f"--config.data.source={source}")
    assert "data.source now names other pairs" in message


def test_eval_adds_to_the_results_and_calibrates_on_validation(copy, smoke):
    (copy / "calibration.json").unlink()
    for flags in (["--split=validation"], ["--beam_size=2"], []):
        results = medic("eval", f"--workdir={copy}", "--json", *flags).json
    assert results["test"] == read(smoke / "results.json")["test"]
    assert results["validation"]["count"] == results["test_beam2"]["count"] == 6
    assert len(list((copy / "predictions").iterdir())) == 3


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A run of the recipe whose original reads labels while testing, and its data."""
    folder = tmp_path_factory.mktemp("released")
    source = small_clevr_dc(folder / "data")
    arguments = [
        SMOKE,
        f"--workdir={folder / 'run'}",
        f"--config.data.source={source}",
        "--config.data.name=clevr_dc",
        "--config.model.recipe=released",
        "--config.train.steps=300",
        "--config.train.checkpoint_every=300",
    ]
    assert medic(*arguments, "--json").json
    return folder / "run", source, arguments


def test_scrambling_the_test_labels_changes_no_caption(released, tmp_path):
    run, source = (shutil.copytree(path, tmp_path / path.name) for path in released[:2])
    predictions, results = read(run / "predictions/test.json"), read(run / "results.json")
    assert len({prediction["caption"] for prediction in predictions}) > 1

    references = read(run / "references/test.json")
    captions, ids = read(source / "captions.json"), read(source / "split.json")["test"]
    texts = [captions[str(index)] for index in ids]
    rng, scores = random.Random(0), []
    for _ in range(3):
        rng.shuffle(texts)
        (source / "captions.json").write_text(
            json.dumps(captions | dict(zip(map(str, ids), texts, strict=True)))
        )
        scored = medic("eval", f"--workdir={run}", f"--source={source}", "--json").json
        scores.append(scored["test"]["per_type"])
        assert read(run / "references/test.json") != references
        assert read(run / "predictions/test.json") == predictions
    # A shuffle among pairs with one predicted caption leaves the scores as they were.
    assert any(per_type != results["test"]["per_type"] for per_type in scores)


def test_scores_of_edited_references_are_neither_shown_nor_kept(released, tmp_path):
    run, source = (shutil.copytree(path, tmp_path / path.name) for path in released[:2])
    flags = [f"--workdir={run}", f"--source={source}"]
    medic("eval", *flags, "--split=validation")
    old = medic("eval", *flags, "--router_noise=1", "--json").json
    medic("report", *flags)
    assert read(run / "results.json") == old

    edited = dict.fromkeys(map(str, read(source / "split.json")["test"]), "the cube moved")
    (source / "captions.json").write_text(json.dumps(read(source / "captions.json") | edited))
    assert "dropped: test, test_noise1" in medic("report", *flags).err
    new = read(run / "results.json")
    assert new["test"]["scores"]["ROUGE-L"] < old["test"]["scores"]["ROUGE-L"]
    assert f"{new['test']['scores']['ROUGE-L']:.1f}" in (run / "report.html").read_text()
    assert (new["validation"], "test_noise1" in new) == (old["validation"], False)
    assert not (run / "predictions/test_noise1.json").exists()

    # Back on the first references, scoring another split does not keep the test scores either.
    assert "test" not in medic("eval", f"--workdir={run}", "--split=validation", "--json").json


def test_scores_of_replaced_test_images_are_dropped(released, tmp_path):
    run, image = shutil.copytree(released[0], tmp_path / "run"), released[1] / "bef/7999.png"
    medic("eval", f"--workdir={run}", "--router_noise=1")
    original = image.read_bytes()
    try:
        shutil.copy(released[1] / "aft/7999.png", image)
        assert "test_noise1" not in medic(*released[2], f"--workdir={run}", "--json").json
    finally:
        image.write_bytes(original)


def test_moved_data_suggests_the_flag(released, tmp_path):
    run, source, _ = released
    try:
        source.rename(tmp_path / "moved")
        assert "--source" in refusal("eval", f"--workdir={run}")
        source.mkdir()
        assert "--source" in refusal("report", f"--workdir={run}")
    finally:
        (tmp_path / "moved").replace(source)


def test_caption_gives_what_the_run_predicted(released, tmp_path):
    run, source, _ = released
    expected = read(run / "predictions/test.json")[0]
    before, after = (source / side / "7999.png" for side in ("bef", "aft"))
    record = medic("caption", before, after, f"--model={run}", "--json").json
    fields = ["before", "after", *list(expected)[1:], "unfamiliar", "model", "regions"]
    assert list(record) == [*fields, "conditions", "pages"]
    assert record["caption"] == expected["caption"]
    assert record["change_type"] == expected["change_type"]
    assert 0 < record["confidence"] <= expected["confidence"] + 1e-3
    assert record["type_probabilities"] == pytest.approx(expected["type_probabilities"], abs=1e-3)
    assert sum(record["type_probabilities"].values()) == pytest.approx(1, abs=1e-5)
    moved = shutil.copytree(run, tmp_path / "moved")
    config = read(moved / "config.json")
    config["config"]["features"]["weights"] = str(tmp_path / "gone.safetensors")
    (moved / "config.json").write_text(json.dumps(config))
    assert "--weights" in refusal("caption", before, after, f"--model={moved}")
    again = medic("caption", before, after, f"--model={moved}", "--weights=random", "--json")
    assert again.json == record | {"model": str(moved)}
    with Image.open(before) as first, Image.open(after) as second:
        assert Captioner.load(run)(first, np.asarray(second)).caption == expected["caption"]


def test_a_run_does_not_resume_on_other_training_data(released):
    _, source, arguments = released
    original = (source / "captions.json").read_text()
    try:
        (source / "captions.json").write_text(
            json.dumps({**json.loads(original), "0": "the cube moved"})
        )
        assert "training data" in refusal(*arguments)
    finally:
        (source / "captions.json").write_text(original)


def test_caption_names_what_it_cannot_open(released, tmp_path):
    run, image = released[0], released[1] / "bef" / "0.png"
    assert "is not a run" in refusal("caption", image, image, f"--model={tmp_path}")
    assert "absent.png" in refusal("caption", image, "absent.png", f"--model={run}")


def test_the_plain_backbone_runs_without_a_validation_split(tmp_path):
    source = small_clevr_dc(tmp_path / "data")
    (source / "split.json").write_text(json.dumps({**read(source / "split.json"), "val": []}))
    results = medic(
        SMOKE,
        f"--workdir={tmp_path / 'run'}",
        f"--config.data.source={source}",
        "--config.data.name=clevr_dc",
        "--config.model.use_medic=False",
        "--config.model.dropout=0",
        "--json",
    ).json
    assert results["step"] == 40
    assert results["test"]["router_type_accuracy"] is None
    assert read(tmp_path / "run/predictions/test.json")[0]["type_probabilities"] is None
    assert len(list((tmp_path / "run/checkpoints").iterdir())) == 2
