"""Writes the zip format of torch.save without PyTorch."""

import io
import pickle
import zipfile
from typing import NamedTuple

import numpy as np


class View(NamedTuple):
    """A tensor as the file describes it, which need not be true to its storage."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


def rebuild():
    """Renamed in the pickle to the function that PyTorch calls."""


class FloatStorage:
    """Renamed likewise."""


class _Tensor:
    def __init__(self, view):
        self.view = view

    def __reduce__(self):
        return rebuild, (*self.view, False, {})


def _describe(value):
    if isinstance(value, dict):
        return {key: _describe(child) for key, child in value.items()}
    if isinstance(value, np.ndarray):
        strides = [int(np.prod(value.shape[axis + 1 :])) for axis in range(value.ndim)]
        value = View(value.ravel(), 0, value.shape, tuple(strides))
    return _Tensor(value) if isinstance(value, View) else value


def save(value, path):
    """Arrays and `View`s in nested dicts become float32 tensors."""
    storages, stream = [], io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if not isinstance(item, np.ndarray):
                return None
            storages.append(item.astype("<f4").tobytes())
            return "storage", FloatStorage, str(len(storages) - 1), "cuda:0", item.size

    Pickler(stream, protocol=2).dump(_describe(value))
    program = stream.getvalue().replace(f"{__name__}\nFloat".encode(), b"torch\nFloat")
    program = program.replace(f"{__name__}\nrebuild".encode(), b"torch._utils\n_rebuild_tensor_v2")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", program)
        for key, data in enumerate(storages):
            archive.writestr(f"archive/data/{key}", data)
    return path
