"""The manual, followed to the letter. Its longer commands run in the tests of their subjects."""

import re
import shutil
from pathlib import Path

import pytest

from medic_jax.config.flags import load_config
from medic_jax.experiment.resolve import resolve
from medic_jax.main import parse
from medic_jax.storage.locating import BUNDLED, locate_model
from tests.support import manual
from tests.support.cli import medic
from tests.support.stored_models import RUN

pytestmark = pytest.mark.usefixtures("_newcomer")


@pytest.fixture
def _newcomer(restart):
    """The files that the pages speak of."""
    Path("gated.py").write_text(manual.snippets("docs/design.md")[0])
    Path("shelves.py").write_text(manual.snippets("docs/datasets.md")[-1])
    for folder in ("runs", "monday", "tuesday"):
        Path(folder).mkdir()
    for name, target in {"runs/demo": RUN, "docs": "docs", "configs": "configs"}.items():
        Path(name).symlink_to(manual.ROOT / target)
    for side, day in {"before": "monday", "after": "tuesday"}.items():
        shutil.copy(shutil.copy(f"docs/images/{side}.png", "."), f"{day}/gate.png")
    Path("pairs.csv").write_text("before,after\nbefore.png,after.png")


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: str(page.relative_to(manual.ROOT)))
def test_every_flag_setting_and_link_exists(page):
    for args in map(parse, manual.commands(page)):
        if getattr(args, "config", None) or args.overrides:
            load_config(args.config or "clevr_dc", args.overrides)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in map(manual.anchor_of, headings)


@pytest.mark.usefixtures("resnet18")
@pytest.mark.parametrize(
    ("page", "index"), [("README.md", 0), ("README.md", 1), ("docs/photos.md#the-bundled-model", 0)]
)
@pytest.mark.slow
def test_the_pages_show_what_the_built_in_models_say(photo_networks, page, index):
    command = manual.commands(page, "medic caption")[index]
    assert medic(*command).out in manual.read(page)


def test_the_bundled_model_is_small_and_of_its_config():
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) < 10e6
    stored = locate_model(None).read_settings()
    reader = f"--config.data.reader_version={stored.data.reader_version}"
    assert stored == resolve(load_config("bundled", [reader]))


@pytest.mark.usefixtures("resnet18")
@pytest.mark.slow
def test_captioning_and_exporting():
    commands = [
        *manual.commands("docs/captioning.md", "medic caption"),
        *manual.commands("docs/extend.md#exporting", "medic export"),
        *manual.commands("docs/extend.md#exporting", "medic caption"),
    ]
    assert len(commands) == 6
    for command in commands:
        medic(*command)
    assert "monday/gate.png" in Path("changes.csv").read_text()


@pytest.mark.usefixtures("resnet18")
@pytest.mark.slow
def test_python(capsys):
    names = {}
    pages = (
        "docs/captioning.md",
        "docs/model.md",
        "docs/scoring.md",
        "docs/datasets.md#synthetic-scenes",
    )
    for page in ("README.md", *pages):
        for snippet in manual.snippets(page):
            exec(snippet, names)
    assert names["result"].caption in capsys.readouterr().out
    assert names["output"].feature.shape == (4, 7, 7, 128)
    assert set(names["losses"]) >= {"change", "type", "consistency", "disentangle"}
