"""`medic extend --model=photos`, on drawn tracks with gaps and notches."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from medic_jax import Captioner, UserError
from tests.support.cli import medic, refusal
from tests.support.manual import ROOT

pytestmark = pytest.mark.slow

CAPTIONS = {"gap": "a track is broken in the middle", "notch": "an edge is chipped in the middle"}


def draw(kind, seed):
    rng = np.random.default_rng(seed)
    top, left = rng.integers(50, 60, 2)
    old = np.full((128, 128), 255, np.uint8)
    old[top : top + 18] = old[10:22] = 0
    new = old.copy()
    new[top : top + {"gap": 18, "notch": 8}[kind], left : left + rng.integers(8, 13)] = 255
    return [np.rot90(x, seed).copy() for x in (old, new)]


def write_manifest(path, kinds, **extra):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["before", "after", "caption", "type", *extra])
        for seed, kind in enumerate(kinds):
            names = [f"{kind}{seed}_{side}.png" for side in "ab"]
            for name, pixels in zip(names, draw(kind, seed), strict=True):
                Image.fromarray(pixels).save(path.parent / name)
            writer.writerow([*names, CAPTIONS[kind], kind, *(x[seed] for x in extra.values())])
    return "extend", "--config=custom", f"--config.data.source={path}"


@pytest.fixture(scope="module")
def extended(photo_networks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    command = write_manifest(
        folder / "pairs.csv", ["gap", "notch"] * 4, split=["train"] * 6 + ["test"] * 2
    )
    return folder / "model", medic(*command, "--model=photos", f"--workdir={folder / 'model'}").out


def test_it_reports_both_models_and_trains_on_no_test_pair(extended):
    model, printed = extended
    results = json.loads((model / "results.json").read_text())
    assert results["new_types"] == ["gap", "notch"]
    for key, count in ("cross_validation", 6), ("test", 2):
        scores = {name: x["sentence_accuracy"] for name, x in results[key]["models"].items()}
        assert (results[key]["count"], scores) == (count, {"photos": 0, "extended": 100})
    assert "6 cross-validated pairs" in printed
    assert "did not help" not in printed


def test_its_export_knows_the_new_types_and_still_the_rocket(extended, tmp_path):
    medic("export", f"--model={extended[0]}", f"--output={tmp_path / 'export'}")
    captioner = Captioner.load(tmp_path / "export")
    assert {"gap", "notch"} <= set(captioner.types)
    for kind, sentence in CAPTIONS.items():
        result = captioner(*draw(kind, 99))
        assert (result.change_type, result.caption) == (kind, sentence)
    result = captioner(*(ROOT / f"docs/images/{day}.jpg" for day in ("monday", "tuesday")))
    assert result.caption == "a rocket has appeared in the middle"
    assert set(result.type_probabilities) == set(captioner.types)


def test_extending_again_keeps_the_types_and_says_when_it_did_not_help(extended, tmp_path):
    command = write_manifest(tmp_path / "more.csv", ["gap", "notch"])
    printed = medic(*command, f"--model={extended[0]}", f"--workdir={tmp_path / 'again'}").out
    assert "The corrections did not help" in printed
    assert '"notch"' in (tmp_path / "again/model.json").read_text()
    assert "learned from other pairs" in refusal(
        *command, "--model=photos", f"--workdir={extended[0]}"
    )


def test_a_model_without_its_memory_is_refused(extended, tmp_path):
    (shutil.copytree(extended[0], tmp_path / "copy") / "memory.safetensors").unlink()
    with pytest.raises(UserError, match=r"memory\.safetensors is missing or damaged"):
        Captioner.load(tmp_path / "copy")


def test_an_untyped_caption_that_may_deny_a_change_is_not_learned(extended, tmp_path):
    source = extended[0].with_name("untyped.csv")
    source.write_text("before,after,caption\ngap0_a.png,gap0_b.png,The bay is still empty.")
    flags = f"--config.data.source={source}", "--config.data.strict=True", f"--workdir={tmp_path}"
    assert "needs a type" in refusal("extend", "--model=photos", *flags)
