"""From what a user calls a model to its folder."""

import os
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.files import user_path
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.run_folder import RunFolder
from medic_jax.vision import hub

BUNDLED = Path(__file__).parents[1] / "bundled"

_FILES = ["*.json", "*.safetensors"]
_REMEDY = (
    "Name a run, a folder that `medic export` wrote, or a repository that holds such a folder."
)


def locate_model(source: str | os.PathLike[str] | None) -> ModelFolder:
    """A run, an export, one on the Hugging Face Hub, or for None the bundled model."""
    if source is None:
        return ExportFolder(BUNDLED)
    path = user_path(source)
    if isinstance(source, str) and is_repository(source):
        # This first, so that another kind of model is refused before its weights are fetched.
        if not ExportFolder(hub.fetch(source, ["config.json"], _REMEDY).parent).exists():
            raise UserError(f"{source} is not a model of medic-jax. {_REMEDY}")
        path = hub.snapshot(source, _FILES, _REMEDY)
    return export if (export := ExportFolder(path)).exists() else RunFolder(path)


def is_repository(source: str) -> bool:
    """A mistyped folder such as runs/dmeo must not fetch a stranger's model."""
    owner = source.partition("/")[0]
    return hub.is_name(source) and owner != "runs" and not Path(owner).is_dir()
