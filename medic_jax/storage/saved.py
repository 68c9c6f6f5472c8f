"""What a folder of checkpoints holds, read without Orbax, which one damaged file would stop."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from medic_jax.storage import checksums
from medic_jax.storage.checksums import DamageError

Window = Sequence[dict[str, float]]

_METADATA, _METRICS, _PROGRESS = "_CHECKPOINT_METADATA", "metrics/metrics", "progress/metadata"


@dataclasses.dataclass(frozen=True)
class Saved:
    """A checkpoint, apart from its arrays.

    Attributes:
        interim: Whether a signal caused it, and not the schedule.
        window: The metrics of each step since the last logged one.
        sealed: Whether it has checksums. Early versions wrote none.
    """

    step: int
    cider: float | None = None
    interim: bool = False
    window: Window = ()
    sealed: bool = True

    @property
    def merit(self) -> tuple[bool, float, int]:
        """Highest for the best validation CIDEr. Among equals, or with none, for the latest."""
        return self.cider is not None, self.cider or 0.0, self.step


def steps_in(folder: Path) -> list[int]:
    """The steps of the checkpoints that were written to the end, in order."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    return sorted(int(name) for name in names if name.isdecimal())


def read_saved(path: Path) -> Saved:
    """Checks and reads a checkpoint's small files. Raises `DamageError`."""
    if sealed := (path / checksums.NAME).exists() or (path / _PROGRESS).exists():
        checksums.verify(path, only=(_METADATA, _METRICS, _PROGRESS))
    try:
        items = json.loads((path / _METADATA).read_bytes())["item_handlers"]
        scored = (path / _METRICS).exists() if sealed else "metrics" in items
        cider = json.loads((path / _METRICS).read_bytes())["CIDEr"] if scored else None
        progress = json.loads((path / _PROGRESS).read_bytes()) if sealed else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise DamageError(f"its metadata cannot be read: {error!r:.200}") from error
    return Saved(int(path.name), cider, sealed=sealed, **progress)


def worth_keeping(saved: Sequence[Saved]) -> list[Saved]:
    """The two latest and the best, of checkpoints in order.

    An interim one counts only while it is the newest, and pushes no other out. A run therefore
    ends with the same checkpoints, however often it was stopped.
    """
    scheduled = [one for one in saved if not one.interim]
    best = sorted(scheduled, key=lambda one: one.merit)[-1:]
    return [one for one in saved if one in (*scheduled[-2:], *best, saved[-1])]
