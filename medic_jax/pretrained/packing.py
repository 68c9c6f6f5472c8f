"""Keeps a transformer's weights in the cache, in half the space and ready to use in place."""

import contextlib
from collections.abc import Callable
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
    try:
        record = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        record = _record(narrowed(load()))
        with contextlib.suppress(OSError), files.replacing(path) as file:  # It may be read-only.
            np.save(file, record)
        return_freed_memory()
    arrays = {name: record[name][0] for name in record.dtype.names}
    # On a CPU, JAX reads an aligned array where it lies, so the file is only mapped.
    weights = traverse_util.unflatten_dict(arrays, "/")
    return jax.device_put(weights, jax.local_devices()[0], may_alias=True)


def narrowed(weights: Any) -> Any:
    """Replaces the layers' matrices with their bits in bfloat16, which `layers.Frozen` reads."""

    def narrow(path: Any, array: np.ndarray) -> np.ndarray:
        is_matrix = LAYERS in jax.tree_util.keystr(path) and array.ndim == 3
        return array.astype(jnp.bfloat16).view(np.uint16) if is_matrix else array

    return jax.tree.map_with_path(narrow, jax.device_get(weights))


def _record(weights: Any) -> np.ndarray:
    """Returns one record, with a field for each array."""
    arrays = traverse_util.flatten_dict(weights, sep="/")
    fields = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    return np.array([tuple(arrays.values())], fields)
