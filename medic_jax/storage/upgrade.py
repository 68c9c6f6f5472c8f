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


def optimizer(shapes: Any, stored: Any, restore: Callable[[Any], Any]) -> Any:
    """Restores an optimiser's state of these `shapes`, from a checkpoint with the tree `stored`.

    Muon once updated the experts' stacked biases, which Adam does now. Muon's momentum becomes
    Adam's, and its mean square stands in for the second moment, which Muon does not keep.
    """
    import jax  # `compare` reads runs without JAX.
    from optax import MaskedNode

    def by_name(tree: Any) -> Json:
        leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, MaskedNode))
        return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}

    structure = jax.tree.structure(shapes, is_leaf=lambda x: isinstance(x, MaskedNode))
    state, saved = by_name(shapes), by_name(stored)
    moved = [
        (name, adams := name.replace("/muon/", "/adam/"), adams.replace("/mu/", "/nu/"))
        for name, leaf in state.items()
        if "/muon/" in name and isinstance(leaf, MaskedNode) and name in saved
    ]
    for momentum, first, second in moved:
        state |= {momentum: state[first], first: MaskedNode(), second: MaskedNode()}
    state = by_name(restore(jax.tree.unflatten(structure, state.values())))
    for momentum, first, second in moved:
        mean_square = jax.numpy.full_like(state[momentum], (state[momentum] ** 2).mean())
        state |= {momentum: MaskedNode(), first: state[momentum], second: mean_square}
    return jax.tree.unflatten(structure, state.values())
