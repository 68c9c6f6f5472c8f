"""Plug-ins: importing them, their own settings, edits to their code, and folders from others."""

import json
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import submitit  # noqa: F401 (Importing it inside `medic` would close the captured stderr.)
from PIL import Image

from medic_jax import Captioner, plugins
from medic_jax.config.checks import differences
from medic_jax.config.flags import load_config
from medic_jax.config.settings import Role
from medic_jax.datasets.loading import get_builder
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.inputs.sources import open_image_reader
from medic_jax.main import parse
from medic_jax.models.medic import EXPERTS
from medic_jax.plugins.code import Code
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from tests.support import manual, tiny
from tests.support.cli import medic, refusal

pytestmark = pytest.mark.usefixtures("restart")

EXPERT, LOSS, BACKBONE, _ = manual.snippets("docs/design.md")
GATED = ("plugins=gated.py", "model.medic.experts=gated")
SOURCES = """
import dataclasses
from typing import Annotated
from tensorflow_datasets.core.registered import skip_registration
from medic_jax.config.settings import Role
from medic_jax.datasets.registry import BUILDERS
from medic_jax.plugins import SETTINGS
from medic_jax.vision.encoders import EXTRACTORS, ImageEncoder

@dataclasses.dataclass(frozen=True)
class Own:
    size: int = 8
    shades: tuple[float, ...] = (0.5,)
    verbose: Annotated[bool, Role.INCIDENTAL] = False

with skip_registration():  # TFDS would refuse the second import in one process.
    class Scenes(BUILDERS["synthetic"]):
        "Scenes."

class Cells(ImageEncoder):
    channels = 3
    def __init__(self, stride=1):
        self.stride = stride
    def configure(self, settings):
        return Cells(settings.cells.size)
    def __call__(self, params, images):
        return images[:, :: self.stride, :: self.stride]

BUILDERS["scenes"], EXTRACTORS["cells"] = Scenes, Cells()
SETTINGS["data.scenes"] = SETTINGS["features.cells"] = Own
"""
FROM_SOURCES = ("plugins=sources.py", "data.name=scenes", "features.extractor=cells")


@pytest.fixture(autouse=True)
def _files(restart):
    for name, code in {"gated": EXPERT, "balance": LOSS, "sources": SOURCES}.items():
        Path(f"{name}.py").write_text(code)


def settings(*overrides):
    return resolve(load_config("smoke", [f"--config.{text}" for text in overrides]))


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def recorded(chosen, name="run"):
    """A run that has its description and a checkpoint's folder."""
    run = RunFolder(Path(name))
    run._record(chosen, tiny.SPEC.to_json())
    (run.checkpoints / "10").mkdir(parents=True)
    return run


@pytest.mark.parametrize(
    "flags",
    [
        ["--plugins=gated.py", "--plugins", "balance"],
        ["--plugins=gated,balance.py"],
        ["--config.plugins=('gated.py', 'balance.py')"],
    ],
)
def test_plugins_are_stored_so_that_any_folder_finds_them(flags, tmp_path):
    overrides = parse(["--config=smoke", "--config.loss.balance=1", *flags]).overrides
    names = resolve(load_config("smoke", overrides)).plugins
    assert names == (str(tmp_path / "gated.py"), str(tmp_path / "balance.py"))


def test_a_config_file_sets_a_plugins_settings():
    Path("mine.py").write_text(
        "from medic_jax.config import base\n"
        "def get_config():\n"
        "    base.add_plugins(config := base.get_config(), 'gated.py')\n"
        "    config.model.medic.experts, config.model.medic.gated.dropout = 'gated', 0.3\n"
        "    return config"
    )
    assert resolve(load_config("mine.py")).model.medic.gated.dropout == 0.3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.medic.gated.dropout=2", "gated.dropout must be at least 0 and below 1, not 2.0"),
        ("model.medic.gated.dropot=0", "Did you mean 'model.medic.gated.dropout'"),
        ("plugins=absent.py", "There is no plug-in .*absent.py"),
        ("plugins=absent", "absent failed: ModuleNotFoundError"),
        ("plugins=a/b", "a module's name or a .py file"),
    ],
)
def test_mistakes_in_the_flags_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        settings(*GATED, override)


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("mine.py", "\n1 / 0", r"ZeroDivisionError.*mine.py, line 2"),
        ("mine.py", "def", "SyntaxError"),
        ("json.py", "", "'json' already means"),
        ("mine.py", EXPERT.replace('["gated"]', '["memory"]'), "'memory', which is taken"),
        ("mine.py", EXPERT.replace("medic.gated", "medic.slots"), "must name a new section"),
        ("mine.py", EXPERT.replace(" = 0.1", ""), "each field has a default"),
    ],
    ids=["fails", "syntax", "shadowed", "taken", "bad key", "no default"],
)
def test_mistakes_in_a_plugin_are_refused(name, code, message):
    Path(name).write_text(code)
    with pytest.raises(UserError, match=message):
        settings(f"plugins={name}")


def test_own_settings_are_stored_and_count_for_resuming(restart):
    chosen = settings(*FROM_SOURCES, "data.scenes.shades=(0.1, 0.2)")
    run = recorded(chosen)
    assert json.loads(run.config.read_text())["config"]["data"]["scenes"]["shades"] == [0.1, 0.2]
    with pytest.raises(UserError, match=r"data.scenes.shades was \(0.1, 0.2\), and is now \(0.5,"):
        run.check_settings(settings(*FROM_SOURCES))
    verbose = settings(*FROM_SOURCES, "data.scenes.shades=(0.1, 0.2)", "data.scenes.verbose=True")
    assert not differences(chosen, verbose, Role.INCIDENTAL)
    restart()
    assert run.read_settings() == chosen  # As `compare` does, with no plug-in.


def test_caches_depend_on_a_plugins_settings_and_code(restart):
    def folders(*overrides):
        restart()
        chosen = settings(*FROM_SOURCES, "features.weights=", *overrides)
        features = FeatureCache(open_image_reader(chosen.features, chosen.model))
        return {get_builder(chosen.data).data_dir, features.folder}

    first = folders()
    edit("sources.py", "class Own:", "class Own:  # A comment.")
    assert folders("data.scenes.verbose=True", "features.cells.verbose=True") == first
    assert not first & folders("data.scenes.size=4", "features.cells.shades=(1.0,)")
    edit("sources.py", "return images[", "return -images[")
    assert not first & folders()


def test_the_digest_covers_local_imports_but_not_comments_or_paths(tmp_path):
    (package := tmp_path / "a" / "mine").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "expert.py").write_text("import json\nfrom . import layers")
    (package / "layers.py").write_text("def width():\n    import sizes\n    return 0")
    (package.parent / "sizes.py").write_text("WIDTH = 0")
    first = Code.read(package / "expert.py").digest
    edit(package / "layers.py", "():", '( ):  # Wide.\n    """Returns it."""\n')
    assert Code.read(package.parent.rename("b").absolute() / "mine/expert.py").digest == first
    edit("b/sizes.py", "0", "False")
    assert Code.read(tmp_path / "b/mine/expert.py").digest != first


@pytest.mark.parametrize("is_script", [False, True])
def test_an_edit_stops_resuming_and_loading_until_the_old_code_is_named(restart, is_script):
    def start():
        restart()
        if is_script:
            runpy.run_path("gated.py", run_name="__main__")
        return settings(*GATED[is_script:])

    run = recorded(start())
    run.check_settings(start())
    edit("gated.py", "nn.sigmoid", "nn.tanh")
    with pytest.raises(UserError, match=r"gated.py .* is not the code .* --workdir=ANOTHER"):
        run.check_settings(start())
    with pytest.raises(UserError, match=r"not the code .* --plugins=run/plugin_code/gated.py"):
        TrainedModel.read(run)
    restart()
    with pytest.raises(UserError, match=r"needs a plug-in .* --plugins=run/plugin_code/gated.py"):
        run.plugins.require()
    plugins.load("run/plugin_code/gated.py")
    run.plugins.require()


def test_a_plugin_imports_the_files_beside_it_and_no_namesakes(monkeypatch, tmp_path):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        Path(folder, "sizes.py").write_text(f"NAME = {folder!r}")
        code = "import sizes\n" + EXPERT.replace('["gated"]', "[sizes.NAME]")
        Path(folder, "mine.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "new")  # As `python -m` does with the working directory.
    plugins.load("old/mine.py")
    assert "old" in EXPERTS
    Path("new/other.py").write_text("import sizes")
    with pytest.raises(UserError, match=r"'sizes' already means .*old/sizes.py"):
        plugins.load("new/other.py")


def test_only_a_run_of_ones_own_imports_code_unasked(restart, monkeypatch, tmp_path):
    chosen = settings(*GATED)
    run = recorded(chosen)
    shutil.copytree("run", "export")  # Its record names the trusted file.
    restart()
    with pytest.raises(UserError, match="runs only if you ask"):
        ExportFolder(Path("export")).plugins.require()
    with monkeypatch.context() as patch:
        patch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "another user"))
        for command in (
            "eval --workdir=run",
            "extend --model=run",
            "export --model=run --output=x",
        ):
            assert "runs only if you ask" in refusal(*command.split())
        run.plugins.path.rename("hidden")  # Nor do the stored settings import anything.
        assert "Unknown model.medic.experts" in refusal("extend", "--model=run")
        Path("hidden").rename(run.plugins.path)
    assert "gated" not in EXPERTS
    run.plugins.require()
    assert "gated" in EXPERTS


def test_an_export_keeps_no_path_and_no_code_of_its_data(tmp_path):
    both = "plugins=('gated.py', 'sources.py')"
    export = ExportFolder(tmp_path / "export")
    export.write(settings(*GATED, both, "data.name=scenes"), tiny.SPEC, {}, 1)
    assert [path.name for path in export.plugins.copies.iterdir()] == ["gated.py"]
    assert tmp_path.name not in export.config.read_text() + export.plugins.path.read_text()


@pytest.mark.slow
def test_the_manuals_commands(restart):
    def fresh(*arguments, status=0):
        restart()
        return medic(*arguments, status=status)

    for name, shade in ("before.png", 0), ("after.png", 200):
        Image.new("RGB", (48, 32), (shade, 9, 9)).save(name)
    train, evaluate, export, caption = manual.commands("docs/design.md")
    train += ["--plugins=balance.py", "--config.loss.balance=0.5", "--config.train.steps=10"]
    fresh(*train)
    again = fresh(*train, "--config.train.steps=12", "--json")
    assert "from step 10" in again.err
    assert "loss_balance" in Path("runs/gated/metrics.jsonl").read_text()
    assert fresh(*evaluate, "--json").json["test"]["scores"] == again.json["test"]["scores"]
    assert "memory or mlp" in refusal(*evaluate, "--label_leak")
    assert "--plugins=gated_model/plugin_code/gated.py" in fresh(*export).out
    assert "runs only if you ask" in fresh(*caption[:-1], status=2).err
    said = fresh(*caption, "--json").json["caption"]

    restart()
    captioner = Captioner.load("gated_model", plugins=["gated_model/plugin_code/gated.py"])
    assert captioner("before.png", "after.png").caption == said
    assert captioner.settings.model.medic.gated.dropout == 0.2
    exported, saved = (
        TrainedModel.load(x).params["batch_stats"] for x in ("gated_model", "runs/gated")
    )
    jax.tree.map(np.testing.assert_array_equal, exported, saved)
    assert saved["medic"]["experts"]["BatchNorm_0"]["mean"].any()
    fresh("extend", "--model=runs/gated", "--fine_tune", "--config.train.steps=2")


@pytest.mark.slow
def test_a_sweep_varies_plugins_and_their_settings_and_notices_an_edit(restart):
    Path("table.toml").write_text(
        """
        [[arm]]
        name = "gated"
        set.plugins = ["gated.py", "balance.py"]
        set.loss.balance = 0.5
        set.model.medic = {experts = "gated", gated.dropout = 0.3}
        [[arm]]
        name = "plain"
        """
    )
    command = ["sweep", "table.toml", "--config=smoke", "--seeds=0", "--config.train.steps=2"]
    medic(*command)
    logs = {x.parts[-3]: x.read_text() for x in Path("runs").rglob("metrics.jsonl")}
    assert {"gated.dropout=0.3" in name: "balance" in log for name, log in logs.items()} == {
        True: True,
        False: False,
    }
    restart()
    assert "2 of 2 runs are already finished" in medic(*command).err
    restart()
    edit("balance.py", "** 2", "** 4")
    assert "The code of 'balance'" in refusal(*command)
