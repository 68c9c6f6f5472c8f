"""The paper's config on real pictures. It downloads ResNet-50's weights once."""

import json

import numpy as np
import pytest

from tests.support.cli import medic
from tests.support.paths import CONFIGS
from tests.support.stand_ins import STAND_IN_CAPTIONS, write_clevr_dc

pytestmark = pytest.mark.slow

CONFIG = f"--config={CONFIGS / 'clevr_dc.py'}"


@pytest.mark.usefixtures("resnet50")
def test_the_full_model_trains_scores_and_captions(real_data, tmp_path):
    # Real CLEVR-Change pictures under stand-in captions; the real captions are not at hand.
    pictures, pairs = real_data / "clevr-change" / "data", {}
    for index in range(12):
        before = pictures / f"images/CLEVR_default_{index:06d}.png"
        name, kind = [
            ("sc_images/CLEVR_semantic", "color"),
            ("nsc_images/CLEVR_nonsemantic", "no_change"),
        ][index % 2]
        after = pictures / f"{name}_{index:06d}.png"
        pairs[index] = before.read_bytes(), after.read_bytes(), STAND_IN_CAPTIONS[kind]
    splits = {"train": list(range(8)), "val": [8, 9], "test": [10, 11]}
    source, run = write_clevr_dc(tmp_path / "data", pairs, splits), tmp_path / "run"

    arguments = [CONFIG, "--config.features.extractor=resnet50", f"--config.data.source={source}"]
    small = [
        "train.steps=4",
        "eval.meteor=False",
        "train.batch_size=4",
        "train.log_every=1",
        "features.batch_size=4",
    ]
    arguments += [f"--config.{setting}" for setting in small]
    results = medic(*arguments, f"--workdir={run}", "--json").json
    # Each word has an embedding of 300, and 512 weights and a bias in the output layer.
    assert results["parameters"] + (87 - results["vocabulary_size"]) * 813 == 25_118_290
    assert results["test"]["count"] == 2
    assert np.isfinite(results["test"]["scores"]["CIDEr"])
    losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert losses[-1] < losses[0]

    record = medic("caption", before, after, f"--model={run}", "--json").json
    predictions = json.loads((run / "predictions" / "test.json").read_text())
    assert record["caption"] == predictions[1]["caption"]
