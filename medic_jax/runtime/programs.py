"""Keeps the programs that caption in the cache. With JAX's cache, each process traces them anew."""

import collections
import contextlib
import functools
import os
import pickle
import threading
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
from jax.experimental import serialize_executable

from medic_jax.io import files
from medic_jax.plugins.registry import REGISTRIES
from medic_jax.runtime import compilation_cache
from medic_jax.runtime.processor import processor_features

_LOADED: dict[str, jax.stages.Compiled] = {}
_LOCKS = collections.defaultdict[str, threading.Lock](threading.Lock)


def stored(jitted: Any, identity: Any, **static: Any) -> Callable[..., Any]:
    """Binds a jitted function's `static` arguments. Only the first process to call it compiles it.

    Nothing is stored for several devices, if a plug-in's code may be a part of the program, or if
    the user has set up JAX's cache in a way of their own.

    Args:
        identity: As JSON, all that determines `static`. With None, nothing is stored.
    """
    function = functools.partial(jitted, **static)
    is_ours = all(registry.is_built_in for registry in REGISTRIES.values())
    is_usual = compilation_cache.is_default() and not jax.config.values["jax_disable_jit"]
    if identity is None or not is_ours or not is_usual:
        return function
    name = files.fingerprint([jitted.__name__, identity, _environment()])

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        if any(isinstance(x, jax.Array) and x.devices() != {_device()} for x in leaves):
            return function(*arguments)
        key = files.fingerprint([name, repr((tree, [(x.shape, x.dtype.num) for x in leaves]))])
        with _LOCKS[key]:  # Two threads would otherwise compile it twice.
            if key not in _LOADED:
                _LOADED[key] = _open(compilation_cache.folder() / key, function, arguments)
        return _LOADED[key](*arguments)

    return call


def _open(path: Path, function: Any, arguments: tuple[Any, ...]) -> jax.stages.Compiled:
    # Whatever keeps it from loading, it is compiled anew. zlib's checksum finds a damaged file.
    with contextlib.suppress(Exception):
        code, takes, gives = pickle.loads(zlib.decompress(path.read_bytes()))
        return serialize_executable.deserialize_and_load(code, takes, gives, None, [_device()])

    # A program that came from JAX's cache loses its code when it is serialised, so this one gets a
    # name that is not there.
    named: Any = functools.partial(function)
    named.__name__ = f"stored_{uuid.uuid4().hex}"
    with jax.default_device(_device()):
        program = jax.jit(named).lower(*arguments).compile()
    with contextlib.suppress(Exception):  # The cache may be read-only, or the backend refuse.
        serialised = pickle.dumps(serialize_executable.serialize(program))
        files.write_bytes(path, zlib.compress(serialised))
    return program


def _device() -> Any:
    return jax.local_devices()[0]


def _environment() -> list[Any]:
    """All else that a program depends on."""
    device, versions = _device(), [x.__version__ for x in (jax, jaxlib, flax)]
    hardware = [device.id, device.device_kind, device.client.platform_version, os.cpu_count()]
    options = [
        str(jax.config.values[f"jax_{x}"]) for x in ("enable_x64", "default_matmul_precision")
    ]
    flags = os.environ.get("XLA_FLAGS")
    return [_CODE, versions, hardware, sorted(processor_features()), options, flags]


def _digest(package: Path) -> list[int]:
    """It changes with any edit of the code, so that a stale program never runs."""
    return [zlib.crc32(path.read_bytes()) for path in sorted(package.rglob("*.py"))]


# Taken at import: a later edit is not in this process, and must not name its programs.
_CODE = _digest(Path(__file__).parents[1])
