"""Converts what earlier releases stored into what this one expects. The files are not changed.

To rename or remove a setting, raise the folders' format version, and add a function for the
previous version to `_SETTINGS_UPGRADES`.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

from medic_jax.config.checks import freeze
from medic_jax.config.settings import Settings
from medic_jax.errors import UserError

Json = dict[str, Any]


def _upgrade_version_1(stored: Json) -> None:
    if stored.get("data", {}).get("name") == "custom":  # The first release stored no version.
        stored["data"].setdefault("reader_version", 1)


# Each function edits the settings of its own format version, and of all earlier ones.
_SETTINGS_UPGRADES: dict[int, Callable[[Json], None]] = {1: _upgrade_version_1}


def settings(stored: Json, format_version: int) -> Settings:
    """Returns the settings in a `config.json`. One that is newer than the file has its default."""
    stored = copy.deepcopy(stored)
    for version, edit in sorted(_SETTINGS_UPGRADES.items()):
        if format_version <= version:
            edit(stored)
    with contextlib.suppress(UserError):
        return freeze(stored, {})
    from medic_jax.models.backbones import get_backbone  # `compare` reads runs without JAX.

    return freeze(stored, get_backbone(stored.get("model", {}).get("backbone", "dirl")).defaults)


def results(stored: Json, recomputed: Json) -> Json:
    """Returns a split's stored results, with the keys that are newer than they are."""
    return recomputed | stored


def references(stored: Any, current: Json) -> Any:
    """Returns a split's stored references. Those with no `info` are of the current images."""
    if isinstance(stored, dict) and not stored.get("info"):
        return stored | {"info": current["info"]}
    return stored
