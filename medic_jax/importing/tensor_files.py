"""Reads safetensors files and both formats of `torch.save`, without PyTorch."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from medic_jax.errors import UserError
from medic_jax.importing.pickles import Inert, unpickle
from medic_jax.io.files import looks_like_html
from medic_jax.pretrained.tensors import TensorFiles

MAX_BYTES = 2**32
# Compression, shared storage and zero strides let a file describe more data than it holds.
MAX_EXPANSION = 16
MAX_DEPTH = 8

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_STORAGE_TYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}

Storages = Mapping[str, np.ndarray]


def read_tensor_file(path: Path) -> dict[str, Any]:
    """Returns the arrays, numbers and strings in a file's nested dicts, by dotted name.

    The format is detected from the contents. The arrays of a PyTorch file are read-only views.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}. Name a checkpoint, such as a snapshot's .pt.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 30} GiB, the limit for a checkpoint.")
    data = path.read_bytes()
    try:
        if data[8:9] == b"{":
            entries = dict[str, Any](TensorFiles(path))
        elif data.startswith(b"PK"):
            entries = dict(_flatten(*_read_zip(data), seen=set()))
        elif data.startswith(b"\x80") and _LEGACY_MAGIC in data[:32]:
            entries = dict(_flatten(*_read_legacy(data), seen=set()))
        else:
            raise UserError(f"{path} {_describe_unknown_file(data)}")
        _check_expansion(sum(getattr(value, "nbytes", 0) for value in entries.values()), size)
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"Cannot read {path}: {str(error)[:200]}. If it is cut short or damaged, copy or "
            "download it again."
        ) from error
    return entries


def _describe_unknown_file(data: bytes) -> str:
    if not data:
        return "is empty. Copy or download it again."
    if looks_like_html(data):
        return "is a web page, not a checkpoint. Its download failed; fetch it again."
    if data.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a checkpoint. Run `git lfs pull`."
    return "was written by neither torch.save nor safetensors. If it is an archive, unpack it."


def _check_expansion(described: int, held: int) -> None:
    if described > MAX_EXPANSION * held:
        raise ValueError(f"it describes {described:,} bytes, but holds only {held:,}")


def _read_zip(data: bytes) -> tuple[Any, Storages]:
    """Reads the format of PyTorch 1.6 and later: the pickle `data.pkl`, and storages in `data/`."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_expansion(sum(member.file_size for member in archive.infolist()), len(data))
            members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"its zip archive is incomplete ({error})") from error
    if "data.pkl" not in members:
        raise ValueError("it is a zip archive, but not torch.save's. Unpack it, and name the .pt")
    if members.get("byteorder", b"little") != b"little":
        raise ValueError("it is not little-endian")
    value, references = unpickle(io.BytesIO(members["data.pkl"]))
    return value, {
        key: _storage(members.get(f"data/{key}", b""), 0, dtype, count)
        for key, (dtype, count) in _declared_storages(references).items()
    }


def _read_legacy(data: bytes) -> tuple[Any, Storages]:
    """Reads the older format: five pickles, then each storage preceded by its element count."""
    stream = io.BytesIO(data)
    *_headers, (value, references), (keys, _) = (unpickle(stream) for _ in range(5))
    declared, storages, position = _declared_storages(references), {}, stream.tell()
    if not isinstance(keys, list) or not all(isinstance(k, str) and k in declared for k in keys):
        raise ValueError("its list of storages is malformed")
    for key in keys:
        dtype, count = declared[key]
        storages[key] = _storage(data, position + 8, dtype, count)
        if int.from_bytes(data[position : position + 8], "little") != count:
            raise ValueError("a storage's size differs from the declared one")
        position += 8 + storages[key].nbytes
    return value, storages


def _declared_storages(references: list[Any]) -> dict[str, tuple[np.dtype, int]]:
    declared = {}
    for reference in references:
        match reference:
            case ("storage", Inert(name=name), str(key), _, int(count), *view) if not any(view):
                if (dtype := _STORAGE_TYPES.get(name.rpartition(".")[2])) is None:
                    raise ValueError(f"it holds a tensor of the unsupported type {name!r}")
                declared[key] = np.dtype(dtype), count
    return declared


def _storage(data: bytes, start: int, dtype: np.dtype, count: int) -> np.ndarray:
    if not start <= start + count * dtype.itemsize <= len(data):
        raise ValueError("a storage is shorter than was declared")
    return np.frombuffer(data, dtype, count, start)


def _flatten(
    value: Any, storages: Storages, seen: set[int], path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    match value:  # A parameter wraps its tensor.
        case Inert(name="torch._utils._rebuild_parameter", arguments=(tensor, *_)):
            value = tensor
    match value:
        case Inert(name="torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_tensor"):
            yield ".".join(path), _tensor(value.arguments, storages)
        case dict() if id(value) not in seen and len(path) < MAX_DEPTH:
            seen.add(id(value))
            for key, child in value.items():
                yield from _flatten(child, storages, seen, (*path, str(key)[:200]))
        case str() | int() | float():
            yield ".".join(path), value


def _tensor(arguments: Any, storages: Storages) -> np.ndarray:
    match arguments:
        case (("storage", _, str(key), *_), offset, tuple(shape), tuple(strides), *_) if (
            key in storages
            and len(shape) == len(strides)
            and all(type(n) is int and 0 <= n < 2**40 for n in (offset, *shape, *strides))
            and len(shape) <= 8
        ):
            storage = storages[key]
        case _:
            raise ValueError("a tensor's description is malformed")
    if not math.prod(shape):
        return np.empty(shape, storage.dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if last >= len(storage):
        raise ValueError("a tensor reaches beyond its storage")
    byte_strides = [step * storage.itemsize for step in strides]
    return np.ndarray(shape, storage.dtype, storage[offset:].view(np.uint8), 0, byte_strides)
