"""Completes a ConfigDict, after its overrides, into the settings of a run."""

import dataclasses
from pathlib import Path

from ml_collections import config_dict

from medic_jax.config.checks import freeze
from medic_jax.config.settings import Settings
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import Objective


def resolve(config: config_dict.ConfigDict) -> Settings:
    """Fills in the backbone's defaults, checks every value, and makes paths absolute."""
    values = config.to_dict()
    settings = freeze(values, get_backbone(config.get("model.backbone", "dirl")).defaults)
    Objective.build(settings.model.backbone, settings.loss)  # Refuses a misspelt term.
    data, features = settings.data, settings.features
    data = dataclasses.replace(data, source=_absolute(data.source), types=_absolute(data.types))
    if Path(features.weights).expanduser().exists():  # Otherwise it names a Hub repository.
        features = dataclasses.replace(features, weights=_absolute(features.weights))
    return dataclasses.replace(settings, data=data, features=features)


def _absolute(path: str) -> str:
    return path and str(Path(path).expanduser().resolve())
