"""What an existing run keeps when its command is given again."""

import dataclasses
import json

import pytest
from PIL import Image

from medic_jax.config.flags import load_config
from medic_jax.config.presets import PRESETS
from medic_jax.experiment.resolve import resolve
from medic_jax.storage.run_folder import RunFolder


def test_a_run_of_the_first_release_keeps_its_manifest_reader(tmp_path):
    for index in range(20):
        Image.new("RGB", (8, 8), index).save(tmp_path / f"{index}.png")
    rows = [f"{index}.png,{index + 10}.png,a shed,a hut" for index in range(10)]
    (tmp_path / "pairs.csv").write_text("\n".join(["before,after,caption,caption2", *rows]))
    config = load_config("custom", [f"--config.data.source={tmp_path / 'pairs.csv'}"])
    run, new = RunFolder(tmp_path / "run"), resolve(config)
    stored = dataclasses.asdict(new)
    assert stored["data"].pop("reader_version") == 4
    (run.checkpoints / "1").mkdir(parents=True)
    run.config.write_text(json.dumps({"format_version": 1, "config": stored}))

    resumed = resolve(config, run.path)
    assert resumed.data.reader_version == run.read_settings().data.reader_version == 1
    run.check_settings(resumed)


@pytest.mark.parametrize("name", ["smoke", "photos"])
def test_a_run_on_another_dataset_resumes_after_the_manifest_reader_has_changed(tmp_path, name):
    run, config = RunFolder(tmp_path), load_config(name)
    stored = dataclasses.asdict(resolve(config))
    stored["data"]["reader_version"] = 2
    (run.checkpoints / "1").mkdir(parents=True)
    run.config.write_text(json.dumps({"format_version": 1, "config": stored}))
    assert resolve(config, tmp_path).data.reader_version == 2


def test_only_new_runs_on_clevr_change_swap_their_distractors(tmp_path):
    def swaps(name, *flags, workdir=None):
        return resolve(load_config(name, flags), workdir).data.swap_distractors

    assert swaps("clevr_change", workdir=tmp_path)
    assert not swaps("clevr_dc")
    assert not swaps("clevr_change", "--config.data.swap_distractors=False")

    run, config = RunFolder(tmp_path), load_config("clevr_change")
    (run.checkpoints / "1").mkdir(parents=True)
    stored = dataclasses.asdict(resolve(config))
    for expected in (True, False):
        run.config.write_text(json.dumps({"format_version": 1, "config": stored}))
        assert swaps("clevr_change", workdir=tmp_path) is expected
        run.check_settings(resolve(config, tmp_path))
        stored["data"].pop("swap_distractors", None)  # As before the setting existed.
    assert swaps("clevr_change", "--config.data.swap_distractors=True", workdir=tmp_path)


@pytest.mark.parametrize(
    ("configs", "resize"),
    [
        ("clevr_change clevr_dc image_editing_request spot_the_diff spot_the_diff_multi", "opencv"),
        ("bundled demo levir_cc smoke study", "pillow"),
    ],
)
def test_only_the_papers_configs_resize_as_the_releases_do(configs, resize):
    assert {resolve(load_config(name)).features.resize for name in configs.split()} == {resize}


def test_a_run_and_those_that_start_from_it_keep_its_filter(tmp_path):
    config, run = load_config("clevr_dc"), RunFolder(tmp_path)
    stored = dataclasses.asdict(resolve(config))
    (run.checkpoints / "1").mkdir(parents=True)
    run.config.write_text(json.dumps({"format_version": 1, "config": stored}))
    tuning = load_config("demo", [f"--config.train.start_from={tmp_path}"])
    assert resolve(tuning).features.resize == "opencv"

    del stored["features"]["resize"]  # As in a run that is older than the setting.
    run.config.write_text(json.dumps({"format_version": 1, "config": stored}))
    resumed = resolve(config, run.path)
    assert resumed.features.resize == "pillow"
    run.check_settings(resumed)


@pytest.mark.parametrize(
    "name", ["clevr_change", "clevr_dc", "image_editing_request", "levir_cc", "spot_the_diff_multi"]
)
def test_the_best_preset_is_off_in_a_datasets_config_and_applies_to_it(name):
    plain, best = (resolve(load_config(name, overrides)) for overrides in ((), PRESETS["best"]))
    assert plain.train.self_critical_steps == plain.optimizer.ema_decay == 0
    assert 0 < best.train.first_self_critical_step < best.train.steps
    assert (best.model.backbone, best.data) == ("aligner", plain.data)
