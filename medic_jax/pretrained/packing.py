"""Keeps a transformer's weights in the cache, in half the space and ready to use in place."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from medic_jax.io import files
from medic_jax.io.heap import return_freed_memory
from medic_jax.pretrained.vit import LAYERS
from medic_jax.runtime import compilation_cache

_VERSION = 1  # Part of the cache's key. Raise it whenever the weights' names or layout change.


def packed(identity: Any, load: Callable[[], Any]) -> Any:
    """Returns the `narrowed` weights on the first device.

    Args:
        identity: As JSON, all that determines the weights.
        load: Gives them in float32. It is called only if the cache lacks them.
    """
    path = compilation_cache.folder() / f"{files.fingerprint([_VERSION, identity])}.npy"
    if (record := _read(path)) is None:
        record = _record(narrowed(load()))
        with contextlib.suppress(OSError), files.replacing(path) as file:  # It may be read-only.
            np.save(file, record)
        return_freed_memory()
    arrays = {name: record[name][0] for name in (record.dtype.names or ())[:-1]}
    # On a CPU, JAX reads an aligned array where it lies, so the file is only mapped.
    weights = traverse_util.unflatten_dict(arrays, "/")
    return jax.device_put(weights, jax.local_devices()[0], may_alias=True)


def narrowed(weights: Any) -> Any:
    """Replaces the layers' matrices with their bits in bfloat16, which `layers.Frozen` reads."""

    def narrow(path: Any, array: np.ndarray) -> np.ndarray:
        is_matrix = LAYERS in jax.tree_util.keystr(path) and array.ndim == 3
        return array.astype(jnp.bfloat16).view(np.uint16) if is_matrix else array

    return jax.tree.map_with_path(narrow, jax.device_get(weights))


def _read(path: Path) -> np.ndarray | None:
    """Returns None if the file is missing or damaged."""
    try:
        record = np.load(path, mmap_mode="r")
        return record if record["sum"][0] == _sum(record) else None
    except (OSError, ValueError, EOFError):
        return None


def _record(weights: Any) -> np.ndarray:
    """Returns one record, with a field for each array, and then their checksum."""
    arrays = traverse_util.flatten_dict(weights, sep="/") | {"sum": np.uint32(0)}
    fields = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    record = np.array([tuple(arrays.values())], fields)
    record["sum"] = _sum(record)
    return record


def _sum(record: np.ndarray) -> np.uint32:
    """A hash would take a tenth of a command's time. Starting from 1, zeros are no valid file."""
    return np.frombuffer(record.data, np.uint32)[:-1].sum(dtype=np.uint32, initial=1)
