"""Lists a folder's checkpoints and reads their metadata, without importing JAX or Orbax."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from medic_jax.storage import checksums

Window = Sequence[dict[str, float]]

_METRICS, _PROGRESS = "metrics/metrics", "progress/metadata"


@dataclasses.dataclass(frozen=True)
class Saved:
    """A checkpoint's metadata.

    Attributes:
        interim: Whether it was saved on SIGTERM or Ctrl-C, between two scheduled checkpoints.
        window: The metrics of each step since the last logged one.
    """

    step: int
    cider: float | None = None
    interim: bool = False
    window: Window = ()

    @property
    def rank(self) -> tuple[bool, float, int]:
        """A sort key that puts the best validation CIDEr last, and the latest step among ties."""
        return self.cider is not None, self.cider or 0.0, self.step


def steps_in(folder: Path) -> list[int]:
    """Returns the steps of the complete checkpoints, in order."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return sorted(int(name) for name in names if name.isdecimal())


def read_saved(path: Path) -> Saved:
    """Checks and reads a checkpoint's small files. Raises `DamageError`."""
    checksums.verify(path, only=(_METRICS, _PROGRESS))
    metrics = json.loads((path / _METRICS).read_bytes()) if (path / _METRICS).exists() else {}
    return Saved(
        int(path.name), metrics.get("CIDEr"), **json.loads((path / _PROGRESS).read_bytes())
    )
