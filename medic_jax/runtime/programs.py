"""Keeps compiled programs in the cache. JAX's own cache has each process trace them again."""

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
from medic_jax.runtime.processor import processor_features


class StoredJit:
    """Like `jax.jit(function)`, but only the first process to use it with some shapes compiles it.

    Args:
        function: It takes only arrays, which are on the host or on its first device.
        identity: As JSON, all that determines the program besides the shapes, this package's code,
            the libraries and the device. With None nothing is stored, as for a plug-in's code.
    """

    def __init__(self, function: Callable[..., Any], identity: Any) -> None:
        self.function, self._identity = function, identity
        self._programs: dict[str, jax.stages.Compiled] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = repr((tree, [(x.shape, x.dtype.num) for x in leaves]))
        if shapes not in self._programs:
            with self._lock:  # Two threads would otherwise compile it twice.
                if shapes not in self._programs:
                    self._programs[shapes] = self._open(shapes, arguments)
        return self._programs[shapes](*arguments)

    def _open(self, shapes: str, arguments: tuple[Any, ...]) -> jax.stages.Compiled:
        if self._identity is None:
            return jax.jit(self.function).lower(*arguments).compile()
        name = files.fingerprint([self._identity, shapes, _environment()])
        path, device = files.cache_dir() / "compiled" / f"{name}.program", jax.local_devices()[0]
        with contextlib.suppress(OSError, zlib.error):  # zlib's checksum finds a damaged file.
            code, takes, gives = pickle.loads(zlib.decompress(path.read_bytes()))
            return serialize_executable.deserialize_and_load(code, takes, gives, None, [device])

        # A program that came from JAX's cache loses its code when it is serialised, so this one
        # gets a name that is not there.
        function: Any = functools.partial(self.function)
        function.__name__ = f"stored_{uuid.uuid4().hex}"
        program = jax.jit(function).lower(*arguments).compile()
        with contextlib.suppress(OSError):  # The cache may be read-only.
            serialised = pickle.dumps(serialize_executable.serialize(program))
            files.write_bytes(path, zlib.compress(serialised))
        return program


@functools.cache
def _environment() -> list[Any]:
    """It changes with any edit of this package, so that a stale program never runs."""
    package, device = Path(__file__).parents[1], jax.local_devices()[0]
    sources = [zlib.crc32(path.read_bytes()) for path in sorted(package.rglob("*.py"))]
    versions = [x.__version__ for x in (jax, jaxlib, flax)]
    hardware = [device.id, device.device_kind, device.client.platform_version, os.cpu_count()]
    options = [os.environ.get("XLA_FLAGS"), jax.config.values["jax_enable_x64"]]
    return [sources, versions, hardware, sorted(processor_features()), options]
