"""Finding published weights, and the networks that read them."""

import logging
import types

import huggingface_hub
import jax
import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.numpy import save_file

from medic_jax.config.flags import load_config
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.pretrained import hub
from medic_jax.vision import encoders
from medic_jax.vision.extractor import Extractor
from tests.support import manual

# What Transformers 5.27 gives, from benchmarks/check_vit.py: the last cell's last features.
FROM_TRANSFORMERS = {
    "dinov2_small": [-1.85485, -0.35398, 0.34841, 1.66644],
    "siglip": [4.59123, 0.30766, -1.25978, 0.24488],
}


@pytest.fixture
def client(tmp_path, monkeypatch, caplog):
    """An empty cache, and a Hub that notes each download and the log so far."""

    def download(repository, name, revision, dry_run=False):
        if dry_run:
            return types.SimpleNamespace(file_size=88_249_960)
        asked.append((repository, name, revision, caplog.text))
        return tmp_path / name

    asked = []
    caplog.set_level(logging.INFO, "medic_jax")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize(
    ("source", "revision"),
    [
        ("owner/net", "main"),
        ("owner/net@v1.0", "v1.0"),
        ("openai/clip-vit-base-patch32", hub.PINNED["openai/clip-vit-base-patch32"]),
        ("facebook/dinov2-small@refs/pr/2", "refs/pr/2"),
    ],
)
def test_a_download_has_its_revision_and_says_its_size_first(client, source, revision):
    hub.locate(source)
    ((*asked, log),) = client
    assert asked == [source.partition("@")[0], "model.safetensors", revision]
    assert "(88.2 MB)" in log


def test_offline_a_pinned_revision_is_found_and_no_other_is_taken(tmp_path, monkeypatch):
    name, folder = "facebook/dinov2-small", tmp_path / "models--facebook--dinov2-small"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def cache(revision):
        (folder / "snapshots" / revision).mkdir(parents=True)
        (path := folder / "snapshots" / revision / "model.safetensors").touch()
        return path

    cache("a" * 40)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("a" * 40)
    with pytest.raises(UserError, match=r"(?i)Cannot download.*offline") as caught:
        hub.locate(name)
    assert isinstance(caught.value.__cause__, LocalEntryNotFoundError)
    assert cache(hub.PINNED[name]) == hub.locate(name)


@pytest.mark.parametrize("name", FROM_TRANSFORMERS)
def test_features_equal_transformers(photo_networks, name):
    encoder = encoders.EXTRACTORS[name]
    shape = (2, *encoder.input_size((27, 40)), 3)
    images = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    features = jax.jit(encoder)(encoder.read(encoder.default_weights), images)
    assert features.shape == (2, 2, 3, encoder.channels)
    np.testing.assert_allclose(features[-1, -1, -1, -4:], FROM_TRANSFORMERS[name], atol=1e-4)


def test_a_vit_scales_images_to_whole_patches_and_refuses_other_weights(tmp_path):
    extractor = Extractor("dinov2_small", "random", (30, 42))
    assert (extractor.image_size, extractor.feature_shape) == ((42, 42), (3, 3, 384))
    assert extractor(extractor.load(np.eye(5))[None]).shape == (1, 3, 3, 384)
    save_file({"embeddings.cls_token": np.zeros((1, 1, 384))}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"cls_token has the shape \(1, 1, 384\).*dinov2-base"):
        Extractor("dinov2_base", str(tmp_path))


def test_the_manuals_extractor(monkeypatch):
    monkeypatch.setattr(encoders, "EXTRACTORS", dict(encoders.EXTRACTORS))
    exec(manual.snippets("docs/design.md#adding-an-extractor")[0], {})
    settings = resolve(load_config("smoke", ["--config.features.extractor=mean_colors"]))
    extractor = Extractor(settings.features.extractor, "", (20, 16))
    features = extractor(extractor.load(np.full((9, 9, 3), (255, 0, 51), np.uint8))[None])
    np.testing.assert_allclose(features, np.broadcast_to((1, 0, 0.2), (1, 3, 2, 3)), atol=1e-3)
    encoders.EXTRACTORS["mean_colors"].channels = 4
    with pytest.raises(UserError, match=r"imply \(1, 1, 4\)"):
        Extractor("mean_colors", "", (8, 8))(np.zeros((1, 8, 8, 3), np.uint8))
