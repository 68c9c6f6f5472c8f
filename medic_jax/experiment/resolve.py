"""Completes a ConfigDict, after its overrides, into the settings of a run."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax
from ml_collections import config_dict

from medic_jax.config.checks import freeze
from medic_jax.config.settings import Settings
from medic_jax.datasets.custom.sizing import size_to_data
from medic_jax.errors import UserError
from medic_jax.models.backbones import get_backbone
from medic_jax.models.backbones.blip2 import RANDOM
from medic_jax.storage.locating import locate_model
from medic_jax.training.objective import Objective
from medic_jax.vision.encoders import get_encoder

RESNET_FEATURES = {"features.extractor": "resnet18", "features.align": False}


def resolve(config: config_dict.ConfigDict, workdir: Path | None = None) -> Settings:
    """Fills in the placeholders, checks every value, and makes paths absolute.

    If there is a run in `workdir`, the placeholders of its features keep the values that it has.
    """
    values = config.to_dict()
    backbone = get_backbone(config.get("model.backbone", "dirl"))
    defaults = backbone.defaults
    if config.get("data.name") == "custom":
        data = _with_absolute_paths(freeze({"data": values["data"]}, defaults)).data
        defaults = backbone.defaults_for(size_to_data(data, jax.device_count()))
    defaults = {**RESNET_FEATURES, **defaults, **_settled_features(config, workdir)}
    settings = _with_absolute_paths(freeze(values, defaults))
    Objective.build(settings.model.backbone, settings.loss)  # Refuses a misspelt term.
    get_encoder(settings.features.extractor)
    return settings


def _settled_features(config: config_dict.ConfigDict, workdir: Path | None) -> dict[str, Any]:
    """Those of the run itself, or of the model that it starts from, whatever new runs get."""
    for folder in filter(None, (workdir, config.get("train.start_from"))):
        with contextlib.suppress(UserError):  # It is new, or a later check says what is wrong.
            features = locate_model(Path(folder)).read_settings().features
            return {"features.extractor": features.extractor, "features.align": features.align}
    # Weights that are given without an extractor are a ResNet's.
    is_resnet = config.get("features.weights") and not config.get("features.extractor")
    return RESNET_FEATURES if is_resnet else {}


def _with_absolute_paths(settings: Settings) -> Settings:
    def absolute(path: str) -> str:
        # A link is not followed: a manifest's images lie beside the link, not its target.
        return path and str(Path(path).expanduser().absolute())

    data, features = settings.data, settings.features
    types = absolute(data.types_file) or data.types
    data = dataclasses.replace(data, source=absolute(data.source), types=types)
    if Path(features.weights).expanduser().exists():  # Otherwise it names a Hub repository.
        features = dataclasses.replace(features, weights=absolute(features.weights))
    model, blip2 = settings.model, settings.model.blip2
    if blip2.checkpoint != RANDOM and Path(blip2.checkpoint).expanduser().exists():
        blip2 = dataclasses.replace(blip2, checkpoint=absolute(blip2.checkpoint))
        model = dataclasses.replace(model, blip2=blip2)
    train = dataclasses.replace(settings.train, start_from=absolute(settings.train.start_from))
    return dataclasses.replace(settings, data=data, model=model, train=train, features=features)
