"""Fills a tree of shapes with tensors, which it asks for by their names in Transformers."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# (name, shape) -> a tensor of that shape
TensorSource = Callable[[str, tuple[int, ...]], np.ndarray]

_SCANNED = ".layers."


def assemble(shapes: Any, source: TensorSource) -> Any:
    """Builds one leaf at a time and moves it to the device, so the host never holds the model."""

    def build(path: Any, leaf: jax.ShapeDtypeStruct) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        array = np.empty(leaf.shape, leaf.dtype)
        if _SCANNED in name:
            for index, layer in enumerate(array):
                layer[...] = source(name.replace(_SCANNED, f"{_SCANNED}{index}."), layer.shape)
        else:
            array[...] = source(name, array.shape)
        return jax.block_until_ready(jax.device_put(array))

    return jax.tree.map_with_path(build, shapes)


def random_tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Seeded by its name, and scaled so that a signal passes through every layer."""
    if len(shape) == 1:
        return np.zeros(shape) if name.endswith(".bias") else np.ones(shape)
    # Only the legacy generator promises the same numbers in every version of NumPy.
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    is_linear_map = name.endswith(".weight") and ".embed_" not in name
    return values / math.sqrt(math.prod(shape[1:])) if is_linear_map else values / 2
