"""How the default model and `photos` are put together, with a stand-in for `PhotoModel`."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from medic_jax import Captioner, Result, UserError, api
from medic_jax.captioning.interface import Options
from medic_jax.captioning.photographs import PhotoCaptioner
from medic_jax.captioning.regions import Region
from medic_jax.storage import locating
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.web import schemas, server
from tests.support.cli import medic, refusal
from tests.support.scored_runs import gallery_of
from tests.support.stored_models import EXPORT, PAIR, noise

GRID = np.zeros((2, 3))
NIGHT = Result(
    *("it is now night; nothing else has changed", False, 0.1, "no_change"),
    {"add": 0.1, "no_change": 0.9},
    unfamiliar=False,
    heat_maps={"router": GRID, "decoder": GRID},
    image_maps=(GRID, GRID),
    conditions=("night", "black_and_white"),
)
CROWD = dataclasses.replace(
    NIGHT,
    caption="many people have arrived",
    changed=True,
    change_type="add",
    conditions=(),
    regions=tuple(Region((n % 40, 0, n % 40 + 2, 9), 0.9, "add", "person") for n in range(100)),
)
STRANGE = "old.png", "new.png"


@pytest.fixture(autouse=True)
def _tiny_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr(locating, "BUNDLED", EXPORT)
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(STRANGE):
        Image.fromarray(noise(seed)).save(name)


def build_with(monkeypatch, build):
    monkeypatch.setattr(api, "PhotoCaptioner", lambda _, name: PhotoCaptioner(build, name))


@pytest.fixture
def answer_with(monkeypatch):
    return lambda result: build_with(monkeypatch, lambda: lambda *_: result)


@pytest.fixture
def downloads(monkeypatch):
    """Makes the weights for photographs unavailable, and lists the attempts to get them."""
    attempts = []

    def refuse():
        attempts.append("download")
        raise UserError("Connect to the Hub.")

    build_with(monkeypatch, refuse)
    return attempts


def post(route, model=None):
    app = server.build_app(Captioner.load(model), [], most_bytes=10**6, local_only=False)
    before, after = (Path(name).read_bytes() for name in STRANGE)
    return TestClient(app).post(route, files={"before": before, "after": after})


def test_the_default_gives_each_pair_of_a_batch_to_its_own_model(answer_with):
    answer_with(NIGHT)
    outcomes = list(Captioner.load().attempt([STRANGE, PAIR, ("a", "b"), STRANGE], batch_size=4))
    assert [getattr(x, "model", None) for x in outcomes] == ["photos", "shapes", None, "photos"]
    assert [outcomes[0].conditions, outcomes[1].conditions] == [NIGHT.conditions, ()]


def test_the_default_reads_no_resnet_for_a_pair_without_a_grey_floor(answer_with, monkeypatch):
    answer_with(NIGHT)
    monkeypatch.setattr(api.TrainedModel, "load_extractor", lambda _: pytest.fail("It was read."))
    assert Captioner.load()(*STRANGE).model == "photos"


def test_photos_reads_no_weights_of_shapes(answer_with, monkeypatch):
    answer_with(NIGHT)
    monkeypatch.delattr(ExportFolder, "read_weights")
    captioner = Captioner.load("photos")
    assert captioner(*PAIR).caption == NIGHT.caption
    assert (captioner.models, captioner.photos_name) == (("photos",), "photos")
    assert "replace" in captioner.types


def test_results_carry_the_name_that_the_adapter_was_given():
    captioner = PhotoCaptioner(lambda: lambda *_: NIGHT, "runs/mine")
    (result,) = captioner([captioner.load(lambda: None)], Options(1, 1, False))
    assert result.model == "runs/mine"


def test_without_its_weights_a_photograph_gets_an_error_and_shapes_still_work(downloads):
    first, usual, last = Captioner.load().attempt([STRANGE, PAIR, STRANGE], batch_size=1)
    assert "Connect to the Hub" in str(first) == str(last)
    assert (usual.model, len(downloads)) == ("shapes", 1)
    for flags in ([], ["--json"], ["--model=photos"]):
        assert "Connect to the Hub" in refusal("caption", *STRANGE, *flags)
    for route in ("/caption", "/describe"):
        assert "Connect to the Hub" in post(route).json()["error"]


def test_every_output_has_the_conditions(answer_with, tmp_path):
    answer_with(NIGHT)
    caption, expected = ("caption", *STRANGE, "--model=photos"), list(NIGHT.conditions)
    text = medic(*caption, "--report=page.html", "--heat_maps=maps").out
    assert text.splitlines() == [NIGHT.caption, "conditions: night, black_and_white"]
    assert gallery_of(tmp_path / "page.html")[""]["conditions"] == expected
    assert medic(*caption, "--json").json["conditions"] == expected
    (row,) = csv.DictReader(io.StringIO(medic(*caption, "--format=csv").out))
    assert json.loads(row["conditions"]) == expected
    assert schemas.Caption(**post("/caption", "photos").json()).conditions == expected
    page = post("/describe", "photos").text
    assert "night, black and white" in page
    assert "disagree" not in page


def test_a_hundred_regions_stay_readable(answer_with):
    answer_with(CROWD)
    caption = "caption", *STRANGE, "--model=photos"
    lines = medic(*caption, "--heat_maps=maps").out.splitlines()
    assert (len(lines), lines[-1]) == (12, "These are 10 of 100 regions. --json lists all.")
    assert len(medic(*caption, "--json").json["regions"]) == 100
    page = post("/describe", "photos").text
    assert (page.count('class="box"'), page.count(": person")) == (100, 10)
    assert "and 90 more" in page


def test_identical_pictures_need_no_model(downloads, monkeypatch):
    monkeypatch.setattr("medic_jax.vision.extractor.Extractor.__call__", None)
    result = Captioner.load()(STRANGE[0], noise(0))
    assert (result.caption, result.confidence, result.heat_maps) == ("nothing has changed", 1, None)
    assert (result.type_probabilities["no_change"], downloads) == (1, [])
