"""Fine-tuning an extractor's last blocks."""

import json

import jax
import numpy as np
import pytest

from medic_jax import Captioner
from medic_jax.errors import UserError
from medic_jax.models.tuned_extractor import TunedExtractor
from medic_jax.pretrained.layers import Stack
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.vision.encoders import EXTRACTORS, RANDOM, Dinov2Encoder, ImageEncoder
from tests.support.cli import SMOKE, medic, refusal

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 2, 28, 28, 3)).astype(np.float16)


class TwoLayers(ImageEncoder):
    stride, channels, blocks = 1, 3, ("first", "second")

    def __call__(self, params, images):
        return images @ params["first.kernel"] @ params["second.kernel"] * params["secondary"]

    def read(self, source):
        return {"first.kernel": np.eye(3), "second.kernel": np.eye(3), "secondary": np.ones(())}


def basic_block(inputs, width):
    return 9 * width * (inputs + width) + 2 * width + (inputs + 1) * width * (inputs != width)


@pytest.mark.parametrize(
    ("encoder", "blocks", "size"),
    [
        (EXTRACTORS["resnet18"], 1, basic_block(256, 256)),
        (EXTRACTORS["resnet18"], 2, basic_block(256, 256) + basic_block(128, 256)),
        (Dinov2Encoder(Stack(8, 16, 3, 2, 1e-6), ""), 2, 2 * (4 * 72 + 144 + 136 + 32)),
        (TwoLayers(), 1, 9),
    ],
)
def test_it_starts_as_the_frozen_extractor_and_only_the_last_blocks_train(encoder, blocks, size):
    tuned = TunedExtractor(encoder, RANDOM, blocks)
    frozen, change = tuned.load_frozen(), np.zeros(size, np.float32)

    @jax.jit
    def run(frozen, change):
        def features(change):
            return tuned.apply({"frozen": frozen, "params": {"change": change}}, *PIXELS)

        plain = [encoder(frozen["weights"], encoder.normalise(x)) for x in PIXELS]
        return features(change), plain, jax.grad(lambda x: (features(x)[0] ** 3).sum())(change)

    features, plain, gradient = run(frozen, change)
    np.testing.assert_allclose(features, plain, rtol=1e-3, atol=1e-3)
    assert np.mean(gradient != 0) > 0.2


def test_more_blocks_than_there_are_is_refused():
    with pytest.raises(UserError, match="tuned_blocks is 7, and the extractor has 6 blocks"):
        EXTRACTORS["resnet18"].tuned({}, 7, dict)


def test_a_backbone_that_reads_pixels_has_no_extractor_to_tune(tmp_path):
    flags = "--config.model.backbone=smolvlm", "--config.features.tuned_blocks=1"
    assert "no extractor to tune" in refusal(SMOKE, *flags, f"--workdir={tmp_path}")


@pytest.mark.slow
def test_a_run_is_planned_trained_and_exported(tmp_path):
    run, export = tmp_path / "run", tmp_path / "export"
    flags = SMOKE, "--config.features.tuned_blocks=1", "--config.train.steps=4", f"--workdir={run}"
    assert medic("plan", *flags, "--json").json["host_memory_gb"] > 0
    medic(*flags)
    assert json.loads((run / "results.json").read_text())["parameters"] > basic_block(256, 256)
    medic("export", f"--model={run}", f"--output={export}")
    assert np.any(TrainedModel.load(export).params["extractor"]["change"])
    assert Captioner.load(export)(*PIXELS[0].astype(np.uint8)).change_probability is not None
