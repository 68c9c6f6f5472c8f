"""Process-wide settings of the garbage collector, of malloc and of JAX's GPU allocator."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import os
import platform
from collections.abc import Iterator

from medic_jax.io.heap import return_freed_memory

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # Options of glibc's mallopt.

GPU_SHARE = 0.75
GPU_SHARE_VARIABLES = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")


def collect_rarely() -> None:
    """Runs the garbage collector less often, as imports and tracing create millions of objects."""
    gc.set_threshold(50_000, *gc.get_threshold()[1:])


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks, for the rest of the process. Call it before using JAX.

    XLA allocates a step's scratch space anew on every call. By default such a block goes back to
    the kernel, and each of its pages is faulted in and zeroed again. This does nothing where JAX
    may use an accelerator, or where the user has tuned the allocator.
    """
    tuned = any(name == "GLIBC_TUNABLES" or name.startswith("MALLOC_") for name in os.environ)
    plugins = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not plugins
    if on_cpu and not tuned and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_ARENA_MAX, 1)  # Other threads' arenas cannot hold a large block.
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)


@contextlib.contextmanager
def gpu_memory_on_demand() -> Iterator[None]:
    """If JAX starts in this block, it takes GPU memory as needed, and not 75% of each card at once.

    JAX reads the variable once, at its first use of a device. The user's own value is kept.
    """
    with _default_variable("false", "XLA_PYTHON_CLIENT_PREALLOCATE"):
        yield


def fixed_gpu_memory() -> contextlib.AbstractContextManager[None]:
    """If JAX starts in this block, it keeps to `GPU_SHARE` of each card, or to the user's share.

    By default, JAX 0.12.1 lets a preallocated pool grow, and reports the whole card as its
    `bytes_limit`. Features sized by that would take the memory that cuDNN and NCCL need.
    """
    return _default_variable(str(GPU_SHARE), *GPU_SHARE_VARIABLES)


@contextlib.contextmanager
def _default_variable(value: str, name: str, *aliases: str) -> Iterator[None]:
    """Sets a variable, unless it has a value under any name. JAX refuses one under two names."""
    if any(map(os.environ.get, (name, *aliases))):
        yield
        return
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)


@functools.cache
def return_compiler_memory() -> None:
    """From now on, has glibc hand freed memory back after each compilation that is not trivial.

    The compiler leaves over 100 MB in pieces that are too small for a step's scratch space.
    """
    import jax.monitoring

    def trim(event: str, duration_secs: float, **_: object) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 0.1:
            return_freed_memory()

    jax.monitoring.register_event_duration_secs_listener(trim)
