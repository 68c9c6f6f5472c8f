"""Completes a ConfigDict, after its overrides, into the settings of a run."""

import contextlib
from pathlib import Path
from typing import Any

import jax
from ml_collections import config_dict

from medic_jax import plugins
from medic_jax.config.checks import (
    as_declared,
    check_used_by_photos,
    flatten,
    freeze,
    replace_settings,
)
from medic_jax.config.settings import DISCOVER, DataSettings, Role, Settings, keys_with
from medic_jax.datasets.custom.sizing import size_to_data
from medic_jax.datasets.custom.synonyms import match_names, stated_types
from medic_jax.errors import UserError
from medic_jax.models.backbones import get_backbone
from medic_jax.models.medic import LOSSES
from medic_jax.models.medic.experts import get_expert
from medic_jax.models.medic.losses import PAPERS_LOSSES
from medic_jax.storage.locating import locate_model
from medic_jax.storage.run_folder import RunFolder
from medic_jax.training.objective import Objective
from medic_jax.vision.encoders import get_encoder

RESNET_FEATURES = {"features.extractor": "resnet18", "features.align": False}
_PAPERS_DATASETS = (
    "clevr_change",
    "clevr_dc",
    "image_editing_request",
    "spot_the_diff",
    "spot_the_diff_multi",
)


def resolve(
    config: config_dict.ConfigDict, workdir: Path | None = None, sized: dict[str, Any] | None = None
) -> Settings:
    """Fills in the placeholders, checks every value, and makes paths absolute.

    A run that is already in `workdir` keeps the values that it was made with where a new run's
    depend on the data or on the release, unless the config sets them. `sized` stands in for the
    settings that a manifest would give.
    """
    values, name = config.to_dict(), config.get("data.name")
    values["plugins"] = plugins.load(config.get("plugins", ()))
    backbone = get_backbone(config.get("model.backbone", "dirl"))
    defaults, stored = backbone.defaults, _stored_data_settings(workdir)
    if stored:
        values.setdefault("data", {})["reader_version"] = stored.reader_version
    if name == "custom":
        data = _with_absolute_paths(freeze({"data": values["data"]}, defaults)).data
        if not data.custom.rename and (start_from := config.get("train.start_from")):
            rename = stored.custom.rename if stored else _renames(data, start_from)
            values["data"]["custom"]["rename"] = rename
            data = replace_settings(data, {"custom.rename": rename})
        defaults = backbone.defaults_for(sized or size_to_data(data, jax.device_count()))
    # On the paper's datasets, a new run prepares its images as the authors' code does.
    swaps = name == "clevr_change" and (stored is None or stored.swap_distractors)
    defaults = {
        **RESNET_FEATURES,
        **defaults,
        "data.swap_distractors": swaps,
        "features.resize": "opencv" if name in _PAPERS_DATASETS else "pillow",
        **_stored_feature_settings(config, workdir),
    }
    settings = _with_absolute_paths(as_declared(freeze(values, defaults)))
    if settings.model.locates:
        check_used_by_photos(settings, defaults)
    # Each of these refuses a name that is not registered.
    Objective.build(settings.model.backbone, settings.loss)
    get_expert(settings.model.medic.experts)
    get_encoder(settings.features.extractor)
    for loss in LOSSES.keys() - dict(settings.loss.extra).keys() - set(PAPERS_LOSSES):
        origin = LOSSES.origin(loss)  # A plug-in of another arm of a sweep needs no weight here.
        if not origin or origin.plugin in ("", *settings.plugins):
            raise UserError(f"The loss {loss!r} has no weight. Set config.loss.{loss}.")
    return settings


def _stored_data_settings(workdir: Path | None) -> DataSettings | None:
    if workdir and (run := RunFolder(workdir)).saved_steps() and run.config.exists():
        return run.read_settings().data
    return None


def _renames(data: DataSettings, start_from: str) -> str:
    """A new run gives the user's types the names that its initial model has for them."""
    stated = stated_types(data)
    with contextlib.suppress(UserError):  # A sweep has not trained it yet, or a later check fails.
        return match_names(stated, locate_model(Path(start_from)).read_type_names())
    return ""


def _stored_feature_settings(
    config: config_dict.ConfigDict, workdir: Path | None
) -> dict[str, Any]:
    """An existing run, or the model that it starts from, keeps how it computes features."""
    for folder in filter(None, (workdir, config.get("train.start_from"))):
        with contextlib.suppress(UserError):  # It is new, or a later check says what is wrong.
            features = locate_model(Path(folder)).read_settings().features
            kept = "extractor", "align", "resize"
            return {f"features.{name}": getattr(features, name) for name in kept}
    # Weights that are given without an extractor are a ResNet's.
    is_resnet = config.get("features.weights") and not config.get("features.extractor")
    return RESNET_FEATURES if is_resnet else {}


def _with_absolute_paths(settings: Settings) -> Settings:
    def absolute(path: str) -> str:
        # A link is not followed: a manifest's images lie beside the link, not its target.
        return path and str(Path(path).expanduser().absolute())

    values, backbone = flatten(settings), get_backbone(settings.model.backbone)
    paths = [key for key in keys_with(Role.PATH) if (key, values[key]) != ("data.types", DISCOVER)]
    for key in filter(None, ("features.weights", backbone.weights_setting)):
        # Weights that are not on the disk name a Hub repository.
        if values[key] not in backbone.built_in_weights and Path(values[key]).expanduser().exists():
            paths.append(key)
    return replace_settings(settings, {key: absolute(values[key]) for key in paths})
