"""Loads pretrained tensors, by their Transformers names, into a tree of Flax variables."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np

from medic_jax.errors import UserError

if TYPE_CHECKING:  # The models need only JAX, Flax and NumPy.
    from medic_jax.pretrained.tensors import TensorFiles

TensorSource = Callable[[str, tuple[int, ...]], np.ndarray]  # Maps (name, shape) to that tensor.

_SCANNED, _FUSED = ".layers.", "self_attn.qkv"


def checked(tensors: "TensorFiles", label: str, remedy: str) -> TensorSource:
    """A source that rejects missing or misshapen tensors. Axes of length 1 are ignored."""

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in tensors:
            raise UserError(f"{label} has no tensor {name}. {remedy}")
        if [n for n in tensors.shapes[name] if n != 1] != [n for n in shape if n != 1]:
            raise UserError(
                f"In {label}, {name} has the shape {tensors.shapes[name]}, and the network needs "
                f"{shape}. {remedy}"
            )
        return tensors.weight(name).reshape(shape)

    return read


@dataclasses.dataclass(frozen=True)
class Renamed:
    """Adapts a source whose tensor names differ from those that `vit.Vit` asks for.

    Attributes:
        names: Maps a substring of our name to the source's equivalent.
        qkv: The source's names for the query, key and value projections, which we fuse.
    """

    source: TensorSource
    names: Mapping[str, str]
    qkv: tuple[str, ...]

    def __call__(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if _FUSED in name:
            third = (shape[0] // 3, *shape[1:])
            return np.concatenate([self(name.replace(_FUSED, part), third) for part in self.qkv])
        for ours, theirs in self.names.items():
            name = name.replace(ours, theirs)
        return self.source(name, shape)


def load_frozen(network: nn.Module, source: TensorSource, *sample: np.ndarray) -> Any:
    """Loads the `frozen` collection of a network that takes inputs like `sample`."""
    return assemble(jax.eval_shape(lambda: network.init({}, *sample))["frozen"], source)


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
    """A random tensor, seeded by its name and scaled so that signals survive every layer."""
    if len(shape) == 1:
        return np.zeros(shape) if name.endswith(".bias") else np.ones(shape)
    # Only the legacy generator promises the same numbers in every version of NumPy.
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    is_linear_map = name.endswith(".weight") and ".embed_" not in name
    return values / math.sqrt(math.prod(shape[1:])) if is_linear_map else values / 2
