"""Folder names that say what a run is, and that are equal for equal runs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.settings import ModelSettings
from medic_jax.io import files

_MAX_LENGTH = 160
_PLAIN = re.compile(r"[A-Za-z0-9_.,=+-]+")


def config_folder(config: str) -> str:
    """`clevr_dc` for `configs/clevr_dc.py`. An argument after a colon is part of the name."""
    path, *argument = config.split(":", 1)
    return _safe(",".join([Path(path).stem, *argument]))


def arm_folder(model: ModelSettings, changes: Mapping[str, Any], parent: str = "") -> str:
    """As in `dirl+medic,loss.router=0`: the method, and how the run departs from its config."""
    parts = [model.backbone + "+medic" * model.use_medic]
    parts += [f"{key}={_spell(value)}" for key, value in sorted(changes.items())]
    return _safe(",".join([*parts, f"from={parent}"] if parent else parts))


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_spell, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _safe(name: str) -> str:
    """A name that had to be altered ends in a fingerprint, which keeps it distinct."""
    if _PLAIN.fullmatch(name) and len(name) <= _MAX_LENGTH:
        return name
    return f"{'_'.join(_PLAIN.findall(name))[:_MAX_LENGTH]}-{files.fingerprint(name)[:8]}"
