"""What is known of pretrained weights before they are downloaded."""

import functools
import json
import os
import tempfile
from pathlib import Path

from medic_jax.config.checks import replace_settings
from medic_jax.config.settings import ModelSettings
from medic_jax.io.files import user_path
from medic_jax.models.backbones import get_backbone
from medic_jax.models.backbones.adapted import RANDOM, AdaptedBackbone
from medic_jax.pretrained import hub, partial
from medic_jax.vision.encoders import get_encoder

DOWNLOAD_BYTES = {
    "timm/resnet18.a1_in1k": 13e6,
    "timm/resnet50.a1_in1k": 42e6,
    "timm/resnet101.tv_in1k": 179e6,
    "facebook/dinov2-small": 88e6,
    "facebook/dinov2-base": 346e6,
    "google/siglip-base-patch16-224": 372e6,
}


def adapted(model: ModelSettings) -> type[AdaptedBackbone] | None:
    """Returns the backbone, if it is built on a pretrained checkpoint."""
    kind = get_backbone(model.backbone)
    return kind if issubclass(kind, AdaptedBackbone) and kind.source(model) != RANDOM else None


def is_local(source: str, name: str = hub.WEIGHTS) -> bool:
    """Whether a source's file can be read with no download."""
    path = user_path(source)
    return any(map(os.path.isfile, (path, path / name))) or bool(hub.cached(source, [name]))


def has_extractor(name: str, source: str) -> bool:
    return is_local(source) or bool(partial.cached(source, get_encoder(name).prefixes))


def has_tensors(source: str) -> bool:
    return is_local(source) or is_local(source, f"{hub.WEIGHTS}.index.json")


def sized_as(model: ModelSettings) -> str | None:
    """Names the published checkpoint whose sizes stand in for one that is not on the disk."""
    if not (kind := adapted(model)) or is_local(source := kind.source(model), "config.json"):
        return None
    return source if source in kind.published else next(iter(kind.published))


def without_download(model: ModelSettings) -> ModelSettings:
    """Returns settings from which the model's shapes follow with no download."""
    if not ((kind := adapted(model)) and (name := sized_as(model))):
        return model
    key = kind.weights_setting.removeprefix("model.")
    return replace_settings(model, {key: _config_folder(json.dumps(kind.published[name])).name})


@functools.cache  # The folder is deleted when the process ends.
def _config_folder(config: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "config.json").write_text(config, encoding="utf-8")
    return folder
