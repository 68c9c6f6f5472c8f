"""Builds our model from a snapshot, and saves it as a run.

The checkpoint overrides the config:

- Its weights determine the backbone, all layer counts and sizes, the caption length and the
  coordinate channels.
- Its saved config gives the number of heads and the routers' temperatures. If that config is
  absent, the importer warns and uses `model.heads` and temperatures of 1.
- `model.recipe` becomes `released`, and `model.dtype=auto` becomes `float32`.
"""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from medic_jax.config.settings import DataSettings, Settings
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.registry import BUILDERS
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import RESNET_FEATURES, resolve
from medic_jax.importing.architecture import Architecture
from medic_jax.importing.conversion import convert
from medic_jax.importing.snapshot import Snapshot
from medic_jax.importing.taxonomies import name_experts
from medic_jax.importing.vocabulary import read_vocabulary
from medic_jax.inputs.stored_features import StoredFeatures
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import build_model
from medic_jax.models.parameters import param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.storage.checkpoints import Checkpoints
from medic_jax.storage.drafts import new_folder
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import Taxonomy
from medic_jax.vision.encoders import EXTRACTORS

logger = logging.getLogger(__name__)


def import_model(
    snapshot: Snapshot, vocabulary_file: Path, config: ConfigDict, types: Sequence[str] = ()
) -> TrainedModel:
    """Builds the snapshot's model. Settings that the snapshot determines override `config`.

    Args:
        types: The names of the change experts, in their order.
    """
    architecture = Architecture.of(snapshot)
    vocabulary, rows = read_vocabulary(vocabulary_file)
    if len(vocabulary) != architecture.vocabulary_size:
        raise UserError(
            f"{vocabulary_file} has {len(vocabulary):,} entries, but {snapshot.path} was trained "
            f"with {architecture.vocabulary_size:,}. Give the vocabulary that it was trained with."
        )
    settings = _resolve_settings(config, architecture)
    features = StoredFeatures(settings.features)  # The releases train on .npy files.
    height, width, channels = features.feature_shape
    _check_features(architecture, settings, (height, width), channels)

    taxonomy, labeller = _dataset_types(settings.data)
    if experts := architecture.change_experts:
        taxonomy = name_experts(experts, architecture.has_no_change, taxonomy, types)
    elif types:
        raise UserError(f"{snapshot.path} has no experts to name. Leave out --types.")
    else:  # The released MEDIC picks one type, but a plain backbone has no router.
        taxonomy = dataclasses.replace(taxonomy, multi_change=settings.data.multi_change)
    spec = ModelSpec(
        vocabulary=vocabulary,
        taxonomy=taxonomy,
        labeller=labeller,
        max_length=settings.data.max_length,
        feature_shape=(height, width, architecture.channels),
        extractor=features.identity,
    )
    model = build_model(settings.model, settings.loss, taxonomy, vocabulary)
    frozen = model.load_frozen()
    shapes = param_shapes(model, spec, frozen)
    params = convert(snapshot, settings.model.backbone, (height, width), rows, shapes)
    return TrainedModel(settings, spec, model, params, snapshot.step, frozen)


def write_run(trained: TrainedModel, origin: str, workdir: Path) -> None:
    with new_folder(workdir, "--workdir") as folder:
        draft = RunFolder(folder)
        draft.record_import(trained.settings, trained.spec, origin)
        with Checkpoints(draft.checkpoints) as checkpoints:
            checkpoints.save_params(trained.step, trained.params)


def _resolve_settings(config: ConfigDict, architecture: Architecture) -> Settings:
    config = ConfigDict(config.to_dict(), type_safe=False)
    config.update_from_flattened_dict(architecture.settings)
    unset = {key: value for key, value in RESNET_FEATURES.items() if config.get(key) is None}
    config.update_from_flattened_dict(unset)  # The releases use ResNet features.
    if config.features.resize is None:  # SMART's script calls Pillow, through SciPy's `imresize`.
        config.features.resize = "pillow" if config.model.backbone == "smart" else "opencv"
    if config.model.heads is None:
        config.model.heads = get_backbone(config.model.backbone).defaults["model.heads"]
    if "model.heads" not in architecture.settings:
        logger.warning(
            "The checkpoint does not say how many heads it has. Unless that is %s, its captions "
            "will be wrong: set --config.model.heads.",
            config.model.heads,
        )
    if config.model.dtype == "auto":  # bfloat16 would change the word chosen at near-ties.
        config.model.dtype = "float32"  # The releases evaluate in float32.
    return resolve(config)


def _check_features(
    architecture: Architecture, settings: Settings, grid: tuple[int, int], channels: int
) -> None:
    rows, columns = architecture.largest_grid or grid
    if grid[0] > rows or grid[1] > columns:
        raise UserError(
            f"features.image_size {settings.features.image_size} gives a grid of {grid}, but the "
            f"checkpoint allows at most {(rows, columns)}. Set the size that it was trained at."
        )
    if channels == architecture.channels:
        return
    problem = f"The checkpoint reads features of {architecture.channels} channels"
    extractors = EXTRACTORS.items()
    if fitting := [name for name, net in extractors if net.channels == architecture.channels]:
        raise UserError(
            f"{problem}, but {settings.features.extractor} gives {channels}. Add "
            f"--config.features.extractor={fitting[-1]}."
        )
    logger.warning("%s, which none of our extractors gives. Only Python can run it.", problem)


def _dataset_types(data: DataSettings) -> tuple[Taxonomy, str]:
    """Returns the taxonomy and the labeller. Only a custom dataset needs its files for this."""
    builder = BUILDERS.get(data.name)
    known = builder if builder and hasattr(builder, "taxonomy") else get_builder(data)
    return known.taxonomy, known.labeller
