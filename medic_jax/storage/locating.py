"""Finds a model's folder from its path, its built-in name or its Hugging Face Hub repository."""

import os
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io.files import user_path
from medic_jax.pretrained import hub
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.run_folder import RunFolder

BUNDLED = Path(__file__).parents[1] / "bundled"
BUNDLED_PHOTOS = Path(__file__).parents[1] / "photos" / "weights"

SHAPES, PHOTOS = "shapes", "photos"

_FILES = ["*.json", "*.safetensors", "plugin_code/*"]
_REMEDY = (
    "Name a run, a folder that `medic export` wrote, or a repository that holds such a folder."
)


def built_in_name(source: str | os.PathLike[str] | None) -> str | None:
    """Returns `source` if it is `shapes` or `photos`, unless a local model folder has that name."""
    is_ours = source in (SHAPES, PHOTOS) and not Path(source, "config.json").is_file()
    return str(source) if is_ours else None


def locate_model(source: str | os.PathLike[str] | None) -> ModelFolder:
    """Finds a built-in model, a run, or an export on disk or on the Hub. None gives `shapes`."""
    if source is None or built_in_name(source):
        return ExportFolder(BUNDLED_PHOTOS if source == PHOTOS else BUNDLED)
    path = user_path(source)
    if isinstance(source, str) and is_repository(source):
        # Fetch the config first, to refuse another kind of model before downloading its weights.
        if not ExportFolder(hub.fetch(source, ["config.json"], _REMEDY).parent).exists():
            raise UserError(f"{source} is not a model of medic-jax. {_REMEDY}")
        path = hub.snapshot(source, _FILES, _REMEDY)
    return export if (export := ExportFolder(path)).exists() else RunFolder(path)


def is_repository(source: str) -> bool:
    """Whether `source` names a Hub repository. A mistyped folder such as runs/dmeo does not."""
    owner = source.partition("/")[0]
    return hub.is_name(source) and owner != "runs" and not Path(owner).is_dir()
