"""The files that describe a model, which runs and exports have in common."""

import importlib.metadata
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from medic_jax.config.checks import as_dict
from medic_jax.config.settings import ModelSettings, Settings
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.models.spec import ModelSpec
from medic_jax.storage import upgrade
from medic_jax.storage.plugin_record import PluginRecord
from medic_jax.text.vocabulary import Tokenizer, Vocabulary

_PACKAGES = ("medic-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class ModelFolder:
    format_version: ClassVar[int]
    is_export: ClassVar[bool] = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.model = path / "model.json"
        self.familiar = path / "familiar.safetensors"
        self.calibration = path / "calibration.json"
        self.results = path / "results.json"
        self.plugins = PluginRecord(path, is_export=self.is_export)

    def read_settings(self) -> Settings:
        stored = self._read(self.config)
        return upgrade.settings(stored.get("config", {}), stored["format_version"])

    def read_spec(self, settings: ModelSettings) -> ModelSpec:
        from medic_jax.models.backbones import get_backbone  # `compare` reads runs without JAX.

        backbone = get_backbone(settings.backbone)
        return self._spec(lambda stored: backbone.stored_tokenizer(settings, stored))

    def read_type_names(self) -> tuple[str, ...]:
        """Unlike `read_spec`, this needs no pretrained tokeniser."""
        return self._spec(lambda _: Vocabulary(())).taxonomy.names

    def _spec(self, tokenizer: Callable[[Any], Tokenizer]) -> ModelSpec:
        stored = self._read(self.model)
        try:
            return ModelSpec.from_json(stored, tokenizer(stored["vocabulary"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.model} is damaged ({error!r}). Restore it.") from error

    def read_memory(self) -> bytes:
        """Returns what a model for photographs has learned from corrections, if anything."""
        return b""

    def read_results(self, step: int) -> dict[str, Any]:
        """Returns the stored results if they belong to the checkpoint of `step`, or else `{}`."""
        results = files.read_own_json(self.results) if self.results.exists() else {}
        return results if results.get("step") == step else {}

    def _record(self, settings: Settings, model: dict[str, Any], **more: Any) -> None:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        config = {
            "format_version": self.format_version,
            **more,
            "config": as_dict(settings),
            "versions": {"python": platform.python_version(), **versions},
        }
        files.write_json(self.config, config)
        self.plugins.write(settings)
        files.write_json(self.model, {"format_version": self.format_version, **model})

    def _read(self, path: Path) -> dict[str, Any]:
        if not path.is_file():
            raise UserError(
                f"{self.path} is not a run: it has no {path.name}. Name the folder that a "
                "training command made, such as runs/demo after `make demo`."
            )
        stored = files.read_own_json(path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{path} was not written by medic-jax. Name another folder.")
        if version > self.format_version:
            raise UserError(
                f"{path} has format {version}, and this medic-jax reads up to "
                f"{self.format_version}. Upgrade medic-jax."
            )
        return stored
