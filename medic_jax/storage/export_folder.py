"""An exported model: a run's best weights and their description, and nothing of its machine."""

import dataclasses
import hashlib
import logging
import shutil
from pathlib import Path
from typing import Any

import safetensors.numpy
from flax import traverse_util

from medic_jax.config.settings import Settings
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.models.spec import ModelSpec
from medic_jax.pretrained import hub
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.storage.model_folder import ModelFolder

logger = logging.getLogger(__name__)

WEIGHTS, EXTRACTOR = "model.safetensors", "extractor.safetensors"


class ExportFolder(ModelFolder):
    format_version = 1

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.weights = path / WEIGHTS
        self.card = path / "README.md"

    def exists(self) -> bool:
        stored = files.read_json(self.config) if self.config.is_file() else None
        return isinstance(stored, dict) and stored.get("kind") == "export"

    def write(self, settings: Settings, spec: ModelSpec, params: Any, step: int) -> None:
        """Writes the weights, which must be NumPy's, and the files that describe them."""
        tensors = traverse_util.flatten_dict(params, sep="/")
        weights = safetensors.numpy.save({key: x.copy(order="C") for key, x in tensors.items()})
        files.write_bytes(self.weights, weights)
        settings, model = self._detach(settings), spec.to_json()
        checksum = _checksum(weights, dataclasses.asdict(settings), model)
        self._record(settings, model, kind="export", step=step, checksum=checksum)

    def read_settings(self) -> Settings:
        settings = super().read_settings()
        if settings.features.weights != EXTRACTOR:
            return settings
        features = dataclasses.replace(
            settings.features, weights=str(self.path.absolute() / EXTRACTOR)
        )
        return dataclasses.replace(settings, features=features)

    def read_weights(self) -> tuple[int, Any]:
        """The step that they are from, and the weights."""
        config, model = self._read(self.config), self._read(self.model)
        del model["format_version"]
        weights = self.weights.read_bytes() if self.weights.is_file() else b""
        if _checksum(weights, config["config"], model) != config.get("checksum"):
            raise UserError(
                f"In {self.path}, {WEIGHTS}, {self.model.name} or the model's settings are not as "
                "they were exported. Copy the folder again, whole."
            )
        return config["step"], traverse_util.unflatten_dict(dict(TensorFiles(self.weights)), "/")

    def _detach(self, settings: Settings) -> Settings:
        """The settings without paths. An extractor from a file of the user's is copied in."""
        replace, features, model = dataclasses.replace, settings.features, settings.model
        if Path(features.weights).is_absolute():
            shutil.copyfile(hub.locate(features.weights), self.path / EXTRACTOR)
            features = replace(features, weights=EXTRACTOR)
        if (checkpoint := Path(model.blip2.checkpoint)).is_absolute():
            logger.warning("%s is not copied. Give it with --weights.", checkpoint)
            model = replace(model, blip2=replace(model.blip2, checkpoint=checkpoint.name))
        return replace(
            settings,
            data=replace(settings.data, source="", types=""),
            features=features,
            model=model,
            train=replace(settings.train, start_from="", freeze="nothing"),
        )


def _checksum(weights: bytes, settings: dict[str, Any], model: dict[str, Any]) -> str:
    """Of values, not of text, so that a change of line ends does no harm."""
    return files.fingerprint([hashlib.sha256(weights).hexdigest(), settings.get("model"), model])
