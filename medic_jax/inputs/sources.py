"""Opens the reader that turns a dataset's files into a backbone's input."""

from pathlib import Path

from medic_jax.config.settings import FeatureSettings, ModelSettings
from medic_jax.errors import UserError
from medic_jax.inputs.stored_features import StoredFeatures
from medic_jax.models.backbones import get_backbone
from medic_jax.vision.extractor import Extractor
from medic_jax.vision.pixels import Pixels

ImageReader = Extractor | Pixels


def open_image_reader(features: FeatureSettings, model: ModelSettings) -> ImageReader:
    if size := _pixels(model):
        if features.tuned_blocks:
            raise UserError(
                f"{model.backbone} has an image encoder of its own, and no extractor to tune. Set "
                "features.tuned_blocks to 0."
            )
        return Pixels(size)
    frozen = Extractor(
        features.extractor, features.weights, features.image_size, features.resize, features
    )
    if count := features.tuned_blocks:
        return Pixels(frozen.image_size, features.resize, frozen=frozen.identity, tuned=count)
    return frozen


def open_stored(
    sample: Path | None, features: FeatureSettings, model: ModelSettings
) -> StoredFeatures | None:
    """Opens a dataset's `.npy` features, if any. It reads `sample`, so a bad file fails early."""
    if sample is None:
        return None
    if _pixels(model):
        raise UserError(
            f"{model.backbone} reads images, and {sample.parent} holds .npy features. Give the "
            "images with --config.data.source."
        )
    if features.align or features.tuned_blocks:
        key = "align" if features.align else "tuned_blocks"
        raise UserError(
            f"features.{key} needs images, and {sample.parent} holds .npy features. Turn it off, "
            "or give the images with --config.data.source."
        )
    stored = StoredFeatures(features, sample)
    stored.read(sample)
    return stored


def _pixels(model: ModelSettings) -> tuple[int, int] | None:
    return get_backbone(model.backbone).pixels(model)
