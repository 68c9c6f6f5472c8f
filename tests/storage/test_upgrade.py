"""What earlier releases stored still opens. `fixtures/make_custom_runs.py` made the files."""

import json
import shutil

import pytest

from medic_jax import Captioner
from medic_jax.config.checks import replace_settings
from medic_jax.config.flags import load_config
from medic_jax.datasets.loading import get_builder
from medic_jax.experiment.resolve import resolve
from medic_jax.storage import upgrade
from medic_jax.storage.run_folder import RunFolder
from tests.support.cli import medic
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "custom_runs"
MANIFEST = RUNS / "data/pairs.csv"


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(("name", "version"), [("1", 1), ("2", 2), ("3", 3), ("export", 3)])
def test_a_custom_model_keeps_its_reader_and_its_captions(name, version):
    run, captioner = RunFolder(RUNS / str(version)), Captioner.load(RUNS / name)
    assert captioner.settings.data.reader_version == version
    result = captioner(RUNS / "data/before6.png", RUNS / "data/after6.png")
    expected = read(run.predictions("test"))[0]
    assert result.caption == expected["caption"]
    assert result.type_probabilities == pytest.approx(expected["type_probabilities"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_custom_run_resumes_with_its_references_and_taxonomy(version, tmp_path):
    run = RunFolder(shutil.copytree(RUNS / str(version), tmp_path / "run"))
    references = read(run.references("test"))["annotations"]
    # A release that knew fewer words for adding and removing stored such a type as symmetric.
    model = read(run.path / "model.json")
    model["taxonomy"]["asymmetric"] = []
    (run.path / "model.json").write_text(json.dumps(model))
    settings = read(RUNS / "settings.json") | {"data.source": MANIFEST, "train.steps": 4}
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    medic("--config=custom", f"--workdir={run.path}", *flags)
    assert run.saved_steps() == 4
    assert read(run.references("test"))["annotations"] == references
    assert read(run.path / "model.json")["taxonomy"] == model["taxonomy"]


@pytest.mark.slow
def test_a_run_is_told_where_its_images_have_moved(tmp_path):
    run = RunFolder(shutil.copytree(RUNS / "3", tmp_path / "run"))
    config, scores = read(run.config), read(run.results)["test"]["scores"]
    config["config"]["data"] |= {"source": str(shutil.copy(MANIFEST, tmp_path)), "root": "/moved"}
    run.config.write_text(json.dumps(config))
    assert "with --root." in medic("eval", f"--workdir={run.path}", status=2).err
    for command in ("eval", "report"):
        medic(command, f"--workdir={run.path}", f"--root={MANIFEST.parent}")
    assert read(run.results)["test"]["scores"] == scores


@pytest.mark.parametrize("pairs", [6, 12], ids=["b2c0a70", "e39bc59"])
def test_a_prepared_dataset_is_not_built_again(pairs, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path))
    shutil.copytree(FIXTURES / "prepared", tmp_path / "datasets")
    config = load_config("smoke")
    config.data.synthetic.train_pairs = pairs
    builder = get_builder(resolve(config).data)
    assert builder.is_prepared()
    split = builder.prepare()["test"]
    assert len(split.records) == 6
    assert split.images[split.records[0].before].startswith(b"\x89PNG")


def test_upgrading_leaves_the_stored_settings_as_they_were():
    stored = read(RUNS / "1/config.json")["config"]
    assert upgrade.settings(stored, 1).data.reader_version == 1
    assert "reader_version" not in stored["data"]  # An export's checksum is of what it stored.


def test_only_references_without_info_are_taken_to_be_of_the_current_images():
    current = {"info": {"images": "new"}, "annotations": []}
    assert upgrade.references({"info": {}, "annotations": []}, current) == current
    assert upgrade.references({"info": {"images": "old"}, "annotations": []}, current) != current


@pytest.mark.parametrize("change", [{"eval.meteor": True}, {"eval.baseline": True}])
def test_a_run_resumes_with_other_extra_scores(change):
    run = RunFolder(RUNS / "3")
    run.check_settings(replace_settings(run.read_settings(), change))
