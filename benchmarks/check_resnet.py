"""Compares our ResNets with timm's, on pretrained and on seeded weights.

Run it from the repository's root, in an environment that has torch and timm as well:

    python -m benchmarks.check_resnet

It exits with status 1 if a network differs by more than rounding. It also prints timm's values
for the regression test in tests/vision/test_vision.py.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.torch
import timm  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]

from medic_jax.pretrained import hub
from medic_jax.vision import extractor, resnet, weights

CASES = (
    ("resnet18", "timm/resnet18.a1_in1k"),
    ("resnet50", "timm/resnet50.a1_in1k"),
    ("resnet18", "random"),
    ("resnet50", "random"),
    ("resnet101", "random"),
)
SIZES = ((224, 224), (75, 101))

# Both are relative to the largest feature. Rounding to float16 alone accounts for 2**-11.
FLOAT32_TOLERANCE = 2e-5
FLOAT16_TOLERANCE = 2**-11 + FLOAT32_TOLERANCE


def timm_model(name: str, source: str) -> Any:
    model = timm.create_model(name).eval()
    if source == "random":
        seeded = {key: torch.from_numpy(x) for key, x in weights.random_tensors(name).items()}
        model.load_state_dict(model.state_dict() | seeded)
    else:
        model.load_state_dict(safetensors.torch.load_file(hub.locate(source)))
    return model


def timm_features(model: Any, images: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        inputs = torch.from_numpy(images).permute(0, 3, 1, 2)
        (features,) = model.forward_intermediates(inputs, indices=[3], intermediates_only=True)
    return features.permute(0, 2, 3, 1).numpy()


def seeded_pixels(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8)


def normalise(pixels: np.ndarray) -> np.ndarray:
    """The authors' preprocessing, stated apart from the extractor's so that it checks it."""
    return ((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.224)).astype(np.float32)


def differences(name: str, model: Any, path: Path, size: tuple[int, int]) -> tuple[float, float]:
    """The largest relative differences from timm: of the network, and of the whole extractor."""
    pixels = seeded_pixels(size)
    expected = timm_features(model, normalise(pixels))
    params = weights.fold_batch_norm(weights.read_tensors(path, name), name)
    network = jax.jit(resnet.ResNet(resnet.ARCHITECTURES[name]).apply)
    single = np.asarray(network({"params": params}, normalise(pixels)))
    half = extractor.Extractor(name, str(path), size)(pixels)
    largest = np.abs(expected).max()
    return np.abs(single - expected).max() / largest, np.abs(half - expected).max() / largest


def pinned_values(model: Any) -> list[float]:
    """The mean feature at each place of a 2x3 grid, and the first image's six largest channels."""
    features = timm_features(model, normalise(seeded_pixels((27, 40))))
    values = [*features.mean((0, 3)).ravel(), *np.sort(features[0].mean((0, 1)))[-6:]]
    return [round(float(value), 4) for value in values]


def main() -> int:
    agree = True
    for name, source in CASES:
        model = timm_model(name, source)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.safetensors"
            safetensors.torch.save_file(model.state_dict(), path)
            for size in SIZES:
                single, half = differences(name, model, path, size)
                agree &= single < FLOAT32_TOLERANCE and half < FLOAT16_TOLERANCE
                print(f"{name:10} {source:22} {size!s:11} float32 {single:.1e}  float16 {half:.1e}")
        if source == "random":
            print(f"{name:10} values to pin: {pinned_values(model)}")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
