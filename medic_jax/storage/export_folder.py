"""An exported model: a run's best weights and their description, without any local paths."""

import hashlib
import logging
import shutil
from pathlib import Path
from typing import Any

import safetensors.numpy
from flax import traverse_util

from medic_jax.config.checks import as_dict, flatten, replace_settings
from medic_jax.config.settings import Role, Settings, keys_with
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
    is_export = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.weights = path / WEIGHTS
        self.card = path / "README.md"
        self.memory = path / "memory.safetensors"

    def exists(self) -> bool:
        stored = files.read_own_json(self.config) if self.config.is_file() else None
        return isinstance(stored, dict) and stored.get("kind") == "export"

    def write(
        self, settings: Settings, spec: ModelSpec, params: Any, step: int, memory: bytes = b""
    ) -> None:
        """Writes the weights, which must be NumPy arrays, and the files that describe them."""
        tensors = traverse_util.flatten_dict(params, sep="/")
        weights = safetensors.numpy.save({key: x.copy(order="C") for key, x in tensors.items()})
        files.write_bytes(self.weights, weights)
        settings, model = self._without_paths(settings), spec.to_json()
        checksum = _checksum(weights, as_dict(settings), model)
        more = {"memory": hashlib.sha256(memory).hexdigest()} if memory else {}
        if memory:
            files.write_bytes(self.memory, memory)
        self._record(settings, model, kind="export", step=step, checksum=checksum, **more)

    def read_memory(self) -> bytes:
        if not (digest := self._read(self.config).get("memory")):
            return b""
        contents = self.memory.read_bytes() if self.memory.is_file() else b""
        if hashlib.sha256(contents).hexdigest() != digest:
            raise UserError(f"{self.memory} is missing or damaged. Copy the folder again, whole.")
        return contents

    def read_settings(self) -> Settings:
        settings = super().read_settings()
        if settings.features.weights != EXTRACTOR:
            return settings
        return replace_settings(
            settings, {"features.weights": str(self.path.absolute() / EXTRACTOR)}
        )

    def read_weights(self) -> tuple[int, Any]:
        """Returns the training step of the weights, and the weights."""
        config, model = self._read(self.config), self._read(self.model)
        del model["format_version"]
        weights = self.weights.read_bytes() if self.weights.is_file() else b""
        if _checksum(weights, config["config"], model) != config.get("checksum"):
            raise UserError(
                f"In {self.path}, {WEIGHTS}, {self.model.name} or the model's settings are not as "
                "they were exported. Copy the folder again, whole."
            )
        return config["step"], traverse_util.unflatten_dict(dict(TensorFiles(self.weights)), "/")

    def _without_paths(self, settings: Settings) -> Settings:
        """Removes local paths. Extractor weights from a local file are copied into the export."""
        changes: dict[str, Any] = dict.fromkeys(keys_with(Role.PATH), "")
        changes |= {"train.freeze": "nothing", "plugins": (), "data.added": ()}
        if Path(settings.features.weights).is_absolute():
            shutil.copyfile(hub.locate(settings.features.weights), self.path / EXTRACTOR)
            changes["features.weights"] = EXTRACTOR
        for key in set(keys_with(Role.WEIGHTS)) - changes.keys():  # A backbone's own weights.
            if (path := Path(flatten(settings)[key])).is_absolute():
                logger.warning("%s is not copied. Give it with --weights.", path)
                changes[key] = path.name
        return replace_settings(settings, changes)


def _checksum(weights: bytes, settings: dict[str, Any], model: dict[str, Any]) -> str:
    """Hashes the parsed JSON and not its text, so that changed line endings do no harm."""
    return files.fingerprint([hashlib.sha256(weights).hexdigest(), settings.get("model"), model])
