"""Fills a folder with a loaded model, its card, its scores and its calibration."""

from pathlib import Path
from typing import Any

from medic_jax.io import files
from medic_jax.runtime import devices
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.model_card import model_card
from medic_jax.storage.trained_model import StoredModel


def write_export(
    folder: Path, trained: StoredModel[Any, Any], results: dict[str, Any], memory: bytes
) -> ExportFolder:
    export = ExportFolder(folder)
    export.write(
        trained.settings, trained.spec, devices.fetch(trained.params), trained.step, memory
    )
    files.write_text(export.card, model_card(trained, results, export.plugins.read()))
    if results:
        files.write_json(export.results, results)
    if trained.calibration:
        trained.calibration.write(export.calibration)
    return export
