"""Loads a trained model: its best weights, its settings and its extractor."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

from medic_jax.config.checks import replace_settings
from medic_jax.config.settings import Settings
from medic_jax.errors import UserError
from medic_jax.inputs.sources import ImageReader, open_image_reader
from medic_jax.io.files import fingerprint, user_path
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import ChangeCaptioner, build_model
from medic_jax.models.locator import Locator
from medic_jax.models.parameters import param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.models.tuned_extractor import TunedExtractor
from medic_jax.runtime import devices
from medic_jax.storage.calibration import Calibration
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.locating import locate_model
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.run_folder import RunFolder
from medic_jax.vision.encoders import get_encoder
from medic_jax.vision.extractor import Extractor

logger = logging.getLogger(__name__)

Network = TypeVar("Network")
Reader = TypeVar("Reader", bound=ImageReader)


@dataclasses.dataclass(frozen=True)
class MovedFiles:
    """The new paths of a run's files, for those that have moved since it was trained.

    Attributes:
        weights: The backbone's own pretrained weights if it has any, or else the extractor's.
    """

    source: str = ""
    types: str = ""
    weights: str = ""
    root: str = ""

    def apply(self, settings: Settings) -> Settings:
        path = user_path(self.weights)
        weights = str(path.absolute()) if self.weights and path.exists() else self.weights
        key = get_backbone(settings.model.backbone).weights_setting or "features.weights"
        paths = {"data.source": self.source, "data.types": self.types, key: weights}
        paths["data.root"] = self.root
        return replace_settings(settings, {key: path for key, path in paths.items() if path})


def read_captioning_settings(folder: ModelFolder) -> Settings:
    """Returns a model's settings, and refuses a model for photographs."""
    if (settings := folder.read_settings()).model.locates:
        raise UserError(
            f"{folder.path} is a model for photographs, which has no caption decoder. Use it with "
            "`caption`, `serve`, `eval`, `export` or `extend`, or name another model."
        )
    return settings


@dataclasses.dataclass(frozen=True)
class StoredModel(Generic[Network, Reader]):
    """A run or an export, whether it writes captions or is a model for photographs."""

    settings: Settings
    spec: ModelSpec
    model: Network
    params: Any
    step: int
    frozen: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    is_fallback: bool = False  # Whether a checkpoint that may have been better is damaged.
    calibration: Calibration | None = None

    @property
    def variables(self) -> dict[str, Any]:
        return {**self.frozen, "params": self.params}

    @classmethod
    def load(cls, source: str | os.PathLike[str], moved: MovedFiles = MovedFiles()) -> Self:
        return cls.read(locate_model(source), moved)

    @classmethod
    def read(cls, folder: ModelFolder, moved: MovedFiles = MovedFiles()) -> Self:
        """Loads an export's weights, or the run's checkpoint that scored best on validation."""
        folder.plugins.require()
        settings = moved.apply(folder.read_settings())
        spec = folder.read_spec(settings.model)
        model, frozen = build_network(settings, spec)
        step, params, is_fallback = _read_params(folder, lambda: param_shapes(model, spec, frozen))
        calibration = Calibration.read(folder.calibration, step)
        return cls(settings, spec, model, params, step, frozen, is_fallback, calibration)

    def check_features(self, shape: tuple[int, int, int]) -> None:
        if shape != self.spec.feature_shape:
            raise UserError(
                f"This model reads features of shape {self.spec.feature_shape}, but "
                f"{self.settings.features.extractor} gives {shape}. Call it from Python with "
                "features of its own."
            )

    def load_extractor(self) -> Reader:
        """Opens the extractor that the model was trained on, and refuses any other."""
        features = self.settings.features
        if Path(features.weights).is_absolute() and not Path(features.weights).exists():
            raise UserError(
                f"The run's extractor weights, {features.weights}, are not there. Say where they "
                "are with --weights."
            )
        extractor = open_image_reader(self.settings.features, self.settings.model)
        if self.spec.extractor.get("stored"):
            logger.warning(
                "This model was trained on .npy features. Its captions of images are right only "
                "if %s gives the same features.",
                features.weights or features.extractor,
            )
            self.check_features(extractor.feature_shape)
        # A model for photographs also stores the version of what it adds to the features.
        elif fingerprint(extractor.identity) != fingerprint(
            {key: value for key, value in self.spec.extractor.items() if key != "cues"}
        ):
            raise UserError(
                f"The weights of {features.weights or features.extractor} are not those that this "
                f"model was trained on. Give those with --weights: {self.spec.extractor}."
            )
        return cast(Reader, extractor)


class TrainedModel(StoredModel[ChangeCaptioner, ImageReader]):
    """A model with a caption decoder."""

    @classmethod
    def read(cls, folder: ModelFolder, moved: MovedFiles = MovedFiles()) -> Self:
        read_captioning_settings(folder)
        return super().read(folder, moved)


TrainedLocator = StoredModel[Locator, Extractor]


def build_network(settings: Settings, spec: ModelSpec) -> tuple[Any, Mapping[str, Any]]:
    """Returns a `ChangeCaptioner` or a `Locator`, and its frozen weights on the devices."""
    if settings.model.locates:
        return Locator.build(settings.model, settings.loss), {}
    features, tuned = settings.features, None
    if features.tuned_blocks:
        encoder = get_encoder(features.extractor, features)
        tuned = TunedExtractor(encoder, features.weights, features.tuned_blocks)
    model = build_model(settings.model, settings.loss, spec.taxonomy, spec.vocabulary, tuned)
    return model, devices.replicate(model.load_frozen())


def _read_params(folder: ModelFolder, shapes: Callable[[], Any]) -> tuple[int, Any, bool]:
    """Returns the step and the weights, and whether a checkpoint that may be better is damaged."""
    if isinstance(folder, ExportFolder):
        step, params = folder.read_weights()
        return step, devices.replicate(params), False
    if not (run := RunFolder(folder.path)).saved_steps():
        raise UserError(f"{folder.path} has no checkpoint yet. Wait for it, or train again.")
    from medic_jax.storage.checkpoints import restore_best  # Orbax is slow to import.

    return restore_best(run.checkpoints, shapes())
