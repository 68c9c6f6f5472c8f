"""Descriptive folder names for runs. Runs with the same settings get the same name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.settings import ModelSettings
from medic_jax.io import files

_MAX_LENGTH = 160
_PLAIN = re.compile(r"[A-Za-z0-9_.,=+-]+")


def config_folder(config: str) -> str:
    """Returns `clevr_dc` for `configs/clevr_dc.py`. An argument after a colon is included."""
    path, *argument = config.split(":", 1)
    return _safe(",".join([Path(path).stem, *argument]))


def arm_folder(model: ModelSettings, changes: Mapping[str, Any], parent: str = "") -> str:
    """Names an arm by its method and overrides, as in `dirl+medic,loss.router=0`."""
    parts = [model.backbone + "+medic" * model.use_medic]
    parts += [f"{key}={_format_value(value)}" for key, value in sorted(changes.items())]
    return _safe(",".join([*parts, f"from={parent}"] if parent else parts))


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_format_value, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _safe(name: str) -> str:
    """Makes `name` a valid folder name. If that alters it, a hash suffix keeps it unique."""
    if _PLAIN.fullmatch(name) and len(name) <= _MAX_LENGTH:
        return name
    return f"{'_'.join(_PLAIN.findall(name))[:_MAX_LENGTH]}-{files.fingerprint(name)[:8]}"
