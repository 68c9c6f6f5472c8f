"""Writes what the rows that start from image files read: pictures, ResNet-101 and a model."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from benchmarks.speed import workload
from benchmarks.speed.workload import Size
from medic_jax.config import settings as schema
from medic_jax.config.checks import freeze, replace_settings
from medic_jax.inputs.sources import open_image_reader
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import ChangeCaptioner
from medic_jax.models.spec import ModelSpec
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.vision.weights import random_tensors

CLEVR_SIZE = 480, 320


def write_images(folder: Path, pairs: int) -> None:
    """Smooth random colours with a little noise, as PNGs of the size and mode of CLEVR's."""
    rng = np.random.default_rng(0)
    for path in (path for pair in workload.image_pairs(folder, pairs) for path in pair):
        coarse = Image.fromarray(rng.integers(16, 240, (8, 12, 3), np.uint8))
        smooth = np.asarray(coarse.resize(CLEVR_SIZE, Image.Resampling.BILINEAR))
        noisy = smooth + rng.integers(0, 3, smooth.shape, np.uint8)
        Image.fromarray(noisy).convert("RGBA").save(path, compress_level=1)


def write_model(folder: Path, size: Size, model: ChangeCaptioner, params: Any) -> None:
    """Exports the model with a seeded ResNet-101, and saves that ResNet for the release too."""
    tensors: Any = random_tensors("resnet101")
    np.savez(folder / "resnet.npz", **tensors)
    safetensors.numpy.save_file(tensors, resnet := folder / "resnet.safetensors")
    features = schema.FeatureSettings(
        weights=str(resnet), image_size=(size.image, size.image), resize="opencv"
    )
    settings = replace_settings(
        freeze({}, get_backbone("dirl").defaults),
        {"model": model.backbone.settings, "features": features},
    )
    reader, words = open_image_reader(settings.features, settings.model), model.backbone.vocabulary
    spec = ModelSpec(words, model.taxonomy, "", size.length, reader.feature_shape, reader.identity)
    (folder / "export").mkdir()
    ExportFolder(folder / "export").write(settings, spec, params, step=0)
