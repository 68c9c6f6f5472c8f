import functools
import json
import zipfile

import cv2
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.numpy import save_file

from medic_jax.config.flags import load_config
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.inputs.sources import open_image_reader
from medic_jax.pretrained import hub
from medic_jax.vision import resnet, weights
from medic_jax.vision.encoders import ResNetEncoder
from medic_jax.vision.extractor import Extractor

SIZE = (27, 40)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, *SIZE, 3), np.uint8)

# What timm 1.0.32 gives for PIXELS on the seeded weights, from benchmarks/check_resnet.py: the
# mean feature at each place, then the first image's six largest channel means.
FROM_TIMM = {
    "resnet18": (
        [1.079, 1.5421, 1.6303, 1.6023, 2.02, 2.1182],
        [7.6481, 7.9891, 9.6961, 10.2783, 11.8002, 12.1714],
    ),
    "resnet50": (
        [1.2054, 1.5641, 1.5585, 1.5481, 2.0463, 1.9963],
        [8.9635, 9.5675, 9.804, 10.0364, 10.7959, 10.9052],
    ),
    "resnet101": (
        [1.5913, 2.0278, 1.9359, 1.9006, 2.5317, 2.4147],
        [9.4744, 9.4894, 9.5548, 11.1977, 11.3224, 11.9138],
    ),
}


@pytest.fixture(scope="module")
def seeded():
    return Extractor("resnet18", "random", SIZE)


@pytest.fixture(scope="module")
def tensors():
    return weights.random_tensors("resnet18")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and a Hub that refuses as the real client reports it."""

    def refuse(*_, **__):
        raise LocalEntryNotFoundError("Check your connection.") from OSError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    return tmp_path / "hub"


@pytest.mark.parametrize("name", FROM_TIMM)
def test_features_equal_timms(name):
    extractor = Extractor(name, "random", SIZE)
    features = extractor(PIXELS)
    assert features.dtype == np.float16
    assert features.shape == (2, *extractor.feature_shape)
    assert extractor.feature_shape == (2, 3, 256 if name == "resnet18" else 1024)

    features = features.astype(np.float64)
    places, channels = FROM_TIMM[name]
    np.testing.assert_allclose(features.mean((0, 3)).ravel(), places, atol=2e-4)
    np.testing.assert_allclose(np.sort(features[0].mean((0, 1)))[-6:], channels, rtol=5e-4)


def test_multiscale_features_append_the_maxima_of_two_early_blocks(seeded, tensors):
    extractor = Extractor("resnet18_multiscale", "random", SIZE)
    features = extractor(PIXELS)
    assert features.shape[1:] == extractor.feature_shape == (2, 3, 448)
    assert extractor.identity != seeded.identity
    np.testing.assert_allclose(features[..., :256], seeded(PIXELS), rtol=1e-3, atol=1e-4)

    network = resnet.ResNet(resnet.ARCHITECTURES["resnet18"])
    images = (PIXELS / 255 - ResNetEncoder.mean) / ResNetEncoder.std
    blocks = jax.jit(functools.partial(network.apply, capture_intermediates=True))(
        {"params": weights.fold_batch_norm(tensors, "resnet18")}, images
    )[1]["intermediates"]
    for name, side, found in (("2", 2, features[..., 256:384]), ("1", 4, features[..., 384:])):
        [expected] = blocks[f"layer{name}.0"]["__call__"]
        for axis in (1, 2):
            starts = range(0, expected.shape[axis], side)
            expected = np.maximum.reduceat(np.asarray(expected), starts, axis)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (3, 1)])
def test_a_cpus_products_equal_the_convolution_that_a_gpu_runs(size, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 15, 14, 128), np.float32)
    kernel = rng.standard_normal((size, size, 128, 4), np.float32)
    traced = resnet._convolve.trace(x, kernel, stride)
    for platform, is_direct in (("cpu", False), ("cuda", True)):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.convolution" in program) == is_direct
    expected = resnet._direct(x, kernel, stride)
    np.testing.assert_allclose(resnet._convolve(x, kernel, stride), expected, atol=1e-3)


def test_a_grid_smaller_than_the_kernel_is_not_swapped_with_it(tensors):
    network = jax.jit(resnet.ResNet(resnet.ARCHITECTURES["resnet18"]).apply)
    variables = {"params": weights.fold_batch_norm(tensors, "resnet18")}
    program = network.lower(variables, PIXELS.astype(np.float32)).compile().as_text()
    assert "conv" in program
    assert "rhs_reversal" not in program


def test_a_batch_in_parts_gives_the_same_features(seeded, monkeypatch):
    whole = seeded(PIXELS)
    monkeypatch.setattr("medic_jax.vision.extractor._CPU_PIXELS", 0)  # One image at a time.
    np.testing.assert_allclose(seeded(PIXELS), whole, rtol=1e-3, atol=1e-4)


def test_each_filter_has_its_own_pixels_and_pillows_keeps_its_cache_key(seeded):
    flags = [f"--config.features.image_size={SIZE}", "--config.features.resize=opencv"]
    settings = resolve(load_config("smoke", flags))
    opencv = open_image_reader(settings.features, settings.model)
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    theirs = cv2.resize(image, SIZE[::-1], interpolation=cv2.INTER_CUBIC)
    np.testing.assert_array_equal(opencv.load(image), theirs)
    np.testing.assert_array_equal(seeded.load(image), Image.fromarray(image).resize(SIZE[::-1]))
    assert seeded.identity["preprocessing"]["resize"] == "bicubic"
    assert opencv.identity != seeded.identity


def test_a_file_or_folder_gives_the_features_and_identity_of_its_tensors(seeded, tensors, file):
    unused = ("layer4.0.conv1.weight", "fc.bias", "bn1.num_batches_tracked")
    save_file(tensors | {key: np.ones(1) for key in unused}, file)
    for source in (file, file.parent):
        extractor = Extractor("resnet18", str(source), SIZE)
        assert json.loads(json.dumps(extractor.identity)) == seeded.identity
        np.testing.assert_array_equal(extractor(PIXELS), seeded(PIXELS))


def test_identity_follows_the_weights_and_the_size(seeded, tensors, file):
    save_file(tensors | {"layer3.1.bn2.bias": np.zeros(256, np.float32)}, file)
    assert Extractor("resnet18", str(file), SIZE).identity != seeded.identity
    assert Extractor("resnet18", "random", SIZE[::-1]).identity != seeded.identity


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_weights_may_be_stored_in_half_precision(seeded, tensors, file, dtype):
    save_file({key: value.astype(dtype) for key, value in tensors.items()}, file)
    features = Extractor("resnet18", str(file), SIZE)(PIXELS)
    np.testing.assert_allclose(features, seeded(PIXELS), atol=0.3)


@pytest.mark.parametrize(("held", "wanted"), [("resnet101", "resnet50"), ("resnet50", "resnet101")])
def test_weights_of_another_depth_are_recognised(file, held, wanted):
    save_file({k: v.astype(np.int8) for k, v in weights.random_tensors(held).items()}, file)
    with pytest.raises(UserError, match=f"not {wanted}. Pass --config.features.extractor={held}"):
        Extractor(wanted, str(file))


def test_tensors_that_do_not_fit_are_listed(tensors, file):
    odd = tensors | {"conv1.weight": np.ones((64, 1, 7, 7)), "layer1.0.se.weight": np.ones(1)}
    del odd["bn1.bias"]
    save_file(odd, file)
    with pytest.raises(UserError) as caught:
        Extractor("resnet18", str(file))
    faults = "missing: bn1.bias; of another shape: conv1.weight; unexpected: layer1.0.se.weight"
    assert faults in str(caught.value)


def test_unreadable_files_are_told_apart(tensors, file):
    save_file(tensors, file)
    for content, cause in [
        (file.read_bytes()[:-1], "is cut short"),
        (b"", "is cut short"),
        (b"<html>Sign in</html>", "is a web page"),
    ]:
        file.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            Extractor("resnet18", str(file))
    save_file({"conv1.weight": np.ones(1, jnp.float8_e4m3fn)}, file)
    with pytest.raises(UserError, match="is quantised"):
        Extractor("resnet18", str(file))
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", "")
    with pytest.raises(UserError, match="is a PyTorch checkpoint"):
        Extractor("resnet18", str(file))


@pytest.mark.parametrize("bias", [np.nan, 1e6])
def test_features_that_float16_cannot_hold_are_an_error(tensors, file, bias):
    save_file(tensors | {"layer3.1.bn2.bias": np.full(256, bias, np.float32)}, file)
    with pytest.raises(UserError, match="NaN or too large"):
        Extractor("resnet18", str(file), SIZE)(PIXELS)


def test_wrong_arguments_are_refused(seeded, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'resnet50'"):
        Extractor("resnet-50")
    with pytest.raises(UserError, match="positive height and width"):
        Extractor("resnet18", "random", (0, 224))
    with pytest.raises(UserError, match="does not exist"):
        Extractor("resnet18", "weights/absent.safetensors")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        Extractor("resnet18", str(tmp_path))
    for pixels in (PIXELS / 255, PIXELS[0], PIXELS[:, 1:]):
        with pytest.raises(ValueError, match="batch of uint8 images"):
            seeded(pixels)


def test_a_refused_download_names_the_cause_and_both_remedies():
    with pytest.raises(UserError) as caught:
        Extractor("resnet101")
    assert "Cannot download timm/resnet101.tv_in1k" in str(caught.value)
    assert "403 Forbidden" in str(caught.value)
    assert "--config.features.weights=FILE.safetensors" in str(caught.value)
    assert "--config.features.extractor=resnet50" in str(caught.value)


def test_cached_weights_are_found_where_the_client_keeps_them(hub_cache):
    folder, revision = hub_cache / "models--owner--net", "a" * 40
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(revision)
    (folder / "snapshots" / revision).mkdir(parents=True)
    with pytest.raises(UserError, match="Cannot download"):  # As after an interrupted download.
        hub.locate("owner/net")

    (folder / "snapshots" / revision / "model.safetensors").touch()
    expected = huggingface_hub.try_to_load_from_cache("owner/net", "model.safetensors", hub_cache)
    assert str(hub.locate("owner/net")) == expected
