import dataclasses
import json
import re
import runpy

import pytest

from medic_jax.commands.prepare import read_settings
from medic_jax.config.checks import flatten, freeze
from medic_jax.config.flags import load_config
from medic_jax.config.presets import PRESETS
from medic_jax.config.settings import Role, keys_with
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.main import parse
from tests.support.paths import CONFIGS, ROOT


def settings(*overrides, config="clevr_dc"):
    return resolve(load_config(str(CONFIGS / f"{config}.py"), overrides))


def test_clevr_dc_has_the_papers_settings():
    flat = flatten(settings())
    assert (
        flat.items()
        >= {
            "features.extractor": "resnet101",
            "features.image_size": (224, 224),
            "data.max_length": 40,
            "model.recipe": "paper",
            "model.dropout": 0.1,
            "model.medic.temperature": 0.1,
            "model.medic.intra_margin": 0.7,
            "model.medic.inter_margin": 0.2,
            "optimizer.learning_rate": 2e-4,
            "optimizer.schedule": "polynomial",
            "train.steps": 50_000,
            "train.batch_size": 128,
        }.items()
    )


def test_overrides_win_over_the_backbones_defaults():
    chosen = settings(
        "--config.model.width=64",
        "--config.optimizer.learning_rate=1",
        "--config.features.image_size=(64, 96)",
        "--config.loss.backbone=(('ccr', 0),)",
        "--noconfig.model.use_medic",
        "--config.seed",
        "3",
    )
    assert (chosen.model.width, chosen.model.heads, chosen.model.use_medic) == (64, 8, False)
    assert chosen.optimizer.learning_rate == 1.0
    assert chosen.features.image_size == (64, 96)
    assert chosen.loss.backbone == (("ccr", 0.0),)
    assert chosen.seed == 3


def test_a_preset_wins_over_the_config_and_loses_to_an_override():
    argv = ["--config=clevr_dc", "--config.optimizer.warmup_steps=7", "--preset=muon"]
    chosen = read_settings(parse(argv))
    assert (chosen.optimizer.method, chosen.optimizer.warmup_steps) == ("muon", 7)
    assert dataclasses.replace(chosen, optimizer=settings().optimizer) == settings()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_suits_a_run_shorter_than_its_warm_up(preset):
    chosen = read_settings(parse(["--config=smoke", f"--preset={preset}"]))
    assert chosen.train.steps < chosen.optimizer.warmup_steps


def test_paths_hold_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.safetensors").touch()
    chosen = settings("--config.data.source=here", "--config.features.weights=w.safetensors")
    assert chosen.data.source == str(tmp_path / "here")
    assert chosen.features.weights == str(tmp_path / "w.safetensors")
    assert settings("--config.features.weights=timm/x").features.weights == "timm/x"


@pytest.mark.parametrize(
    "config", sorted({path.stem for path in (CONFIGS).glob("*.py")} - {"custom"})
)
def test_settings_survive_json(config):
    original = settings(config=config)
    assert freeze(json.loads(json.dumps(dataclasses.asdict(original))), {}) == original


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("--config.train.stesp=3", "Did you mean 'train.steps'"),
        ("--config.trian.steps=3", "Did you mean 'train'"),
        ("--config.train=3", "train is a section"),
        ("--config.seed.x=3", "seed is one value"),
        ("--steps=3", "Unknown flag --steps"),
        ("train.steps=3", "Unexpected argument"),
        ("--config.train.steps=many", "train.steps"),
        ("--config.train.steps=0", "train.steps must be at least 1"),
        ("--config.model.dropout=1", "model.dropout must be at least 0 and below 1"),
        ("--config.optimizer.learning_rate=nan", "learning_rate must be a number"),
        ("--config.model.recipe=release", "Did you mean 'released'"),
        ("--config.model.backbone=drl", "Did you mean 'dirl'"),
        ("--config.model.heads=7", "multiple of model.heads"),
        ("--config.model.word_width=7", "must be even"),
        ("--config.features.extractor=vgg", "resnet18, resnet50, resnet101"),
        ("--config.features.image_size=224", "features.image_size needs 2 values"),
        ("--config.features.image_size=(0, 5)", "from 16 to 2048"),
        ("--config.loss.backbone=(('crr', 1),)", "Did you mean 'ccr'"),
        ("--config.data.synthetic.objects=(5, 3)", "fewest < most"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(UserError, match=message):
        settings(override)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config(:", "SyntaxError"),
        ("x = 1", "get_config"),
        ("def get_config(): return 3", "must return a ConfigDict"),
        (
            "from medic_jax.config import base\n"
            "def get_config():\n    base.get_config().train.step = 1",
            'Did you mean "steps"',
        ),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, source, message):
    (path := tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_config(str(path))


def test_the_reference_is_current_and_has_every_setting():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    current = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["render"]()
    assert manual == current, "Run python docs/write_reference.py."
    assert [key for key in flatten(settings()) if f"`{key}`" not in manual] == []


def test_the_last_of_a_repeated_override_wins():
    sizes = [f"--config.features.image_size=({size}, {size})" for size in (32, 48)]
    assert load_config(str(CONFIGS / "smoke.py"), sizes).features.image_size == (48, 48)


def test_the_manual_lists_the_settings_that_may_change_on_resume():
    page = (ROOT / "docs" / "runs.md").read_text()
    table = page.split("### What may change")[1].split("\n## ")[0]
    listed = set(re.findall(r"`(plugins|\w+\.[\w.]+)`", table))
    assert listed == set(keys_with(Role.INCIDENTAL, Role.DURATION, Role.PATH, Role.WEIGHTS))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train": {"stesp": 3}}, "Did you mean 'train.steps'"),
        ({"train": 3}, "train must be a section"),
        ({"seed": True}, "seed must be a whole number, not True"),
        ({"seed": "1"}, "seed must be a whole number, not '1'"),
        ({"features": {"image_size": [32, 32, 32]}}, "image_size needs 2 values"),
        ({"model": {"heads": None}}, "model.heads is not set"),
    ],
)
def test_a_mistake_in_stored_settings_is_named(values, message):
    stored = dataclasses.asdict(settings())
    stored |= {k: stored[k] | x if isinstance(x, dict) else x for k, x in values.items()}
    with pytest.raises(UserError, match=message):
        freeze(stored, {})
