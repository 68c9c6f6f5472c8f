"""What earlier releases stored still opens. `fixtures/make_custom_runs.py` made the files."""

import json
import shutil

import pytest

from medic_jax import Captioner
from medic_jax.config.flags import load_config
from medic_jax.datasets.loading import get_builder
from medic_jax.experiment.resolve import resolve
from medic_jax.storage import upgrade
from medic_jax.storage.run_folder import RunFolder
from tests.support.cli import medic
from tests.support.paths import FIXTURES

RUNS = FIXTURES / "custom_runs"
MANIFEST = RUNS / "data/pairs.csv"
each_version = pytest.mark.parametrize("version", [1, 2, 3])


def read(path):
    return json.loads(path.read_text())


@each_version
def test_a_custom_run_keeps_its_reader_and_its_captions(version):
    run = RunFolder(RUNS / str(version))
    assert run.read_settings().data.reader_version == version
    result = Captioner.load(run.path)(RUNS / "data/before6.png", RUNS / "data/after6.png")
    expected = read(run.predictions("test"))[0]
    assert result.caption == expected["caption"]
    assert result.type_probabilities == pytest.approx(expected["type_probabilities"], abs=1e-3)


@pytest.mark.slow
@each_version
def test_a_custom_run_resumes_on_the_same_references(version, tmp_path):
    run = RunFolder(shutil.copytree(RUNS / str(version), tmp_path / "run"))
    references = read(run.references("test"))["annotations"]
    settings = read(RUNS / "settings.json") | {"data.source": MANIFEST, "train.steps": 4}
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    medic("--config=custom", f"--workdir={run.path}", *flags)
    assert run.saved_steps() == 4
    assert read(run.references("test"))["annotations"] == references


def test_a_prepared_dataset_is_not_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path))
    shutil.copytree(FIXTURES / "prepared", tmp_path / "datasets")
    config = load_config("smoke")
    config.data.synthetic.train_pairs = 6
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
