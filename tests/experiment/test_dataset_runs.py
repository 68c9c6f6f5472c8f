"""Each dataset's config trains and is scored, at a tiny size, from its download's own layout."""

import json
import math
import re
from unittest import mock

import pytest

from medic_jax.experiment import run as experiment
from medic_jax.inputs.batches import training_batches
from tests.support.cli import medic
from tests.support.paths import CONFIGS
from tests.support.stand_ins import DOWNLOADS, TEST_IDS, as_features, pack, write_files

pytestmark = pytest.mark.slow

TINY = {
    "data.max_length": 8,
    "features.extractor": "resnet18",
    "features.weights": "random",
    "features.image_size": (32, 32),
    "features.batch_size": 4,
    "model.width": 8,
    "model.heads": 1,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.word_width": 8,
    "model.dropout": 0.0,
    "model.medic.slots": 2,
    "model.medic.router_width": 2,
    "train.steps": 2,
    "train.batch_size": 4,
    "train.log_every": 1,
    "eval.batch_size": 1,
    "eval.meteor": False,
}


def run(name, source, workdir, **changes):
    """The test split's results and the ids of its predictions."""
    settings = TINY | {"data.source": source} | changes
    # Compiling MEDIC is slow, so it is kept for the taxonomies that leave out a part of it.
    settings["model.use_medic"] = name in ("image_editing_request", "levir_cc")
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    medic(f"--config={CONFIGS / name}.py", *flags, f"--workdir={workdir}")
    last = json.loads((workdir / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] == 2
    assert math.isfinite(last["loss"])
    results = json.loads((workdir / "results.json").read_text())["test"]
    assert results["scores"]["CIDEr"] >= 0
    predictions = json.loads((workdir / "predictions" / "test.json").read_text())
    return results, [entry["image_id"] for entry in predictions]


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("clevr_change", ["move", "no_change"]),
        ("spot_the_diff", ["drop"]),
        ("spot_the_diff_multi", ["add", "drop"]),
        ("image_editing_request", ["resize"]),
        ("levir_cc", ["change", "no_change"]),
        ("dubai_cc", ["change", "no_change"]),
        ("second_cc", ["change", "no_change"]),
    ],
)
def test_from_an_archive(tmp_path, monkeypatch, name, types):
    monkeypatch.setattr(experiment, "training_batches", spy := mock.Mock(wraps=training_batches))
    source = pack(write_files(tmp_path / "data", DOWNLOADS[name]), tmp_path / "data.zip")
    results, ids = run(name, source, tmp_path / "run")
    assert (ids, list(results["per_type"])) == (TEST_IDS[name], types)
    assert len(spy.call_args.kwargs["swapped"]) == (8 if name == "clevr_change" else 0)


def test_clevr_dc_from_features_with_no_images_and_no_weights(tmp_path):
    # With CLEVR-Change's words and types, the model that was compiled for it serves again.
    originals = DOWNLOADS["clevr_change"].items()
    contents = {re.sub("CLEVR_[a-z]+_", "", name): v for name, v in originals if "nsc_" not in name}
    captions = dict(contents["change_captions.json"])
    first = next(iter(captions))
    captions[first] = contents.pop("no_change_captions.json")[first]
    contents = as_features(contents, (256, 2, 2)) | {"change_captions.json": captions}
    absent = {"features.weights": tmp_path / "absent.safetensors"}
    _, ids = run("clevr_dc", write_files(tmp_path / "data", contents), tmp_path / "run", **absent)
    assert ids == ["000009.png", "000256.png"]
