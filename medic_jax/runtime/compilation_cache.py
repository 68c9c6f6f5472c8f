"""Sets up JAX's persistent compilation cache, so that commands reuse compiled programs."""

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from medic_jax.io import files

logger = logging.getLogger(__name__)

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_MIN_SECONDS = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"
_XLA_CACHES = "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"
_FAILURE = r"Error (reading|writing) persistent compilation cache entry for '([\w.]+)': (.*)"


def folder() -> Path:
    return files.cache_dir() / "compiled"


def is_default() -> bool:
    """Whether the user has not moved, bounded or turned off JAX's cache."""
    options = sys.modules["jax"].config.values
    is_whole = (
        options["jax_enable_compilation_cache"] and options["jax_compilation_cache_max_size"] < 0
    )
    return is_whole and os.environ.get(_FOLDER, str(folder())) == str(folder())


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Puts JAX's compilation cache in our cache folder, unless the user has set its location.

    This does not import JAX, so a command that compiles nothing pays nothing.
    """
    # JAX has XLA keep its autotuning results in the same folder. Unlike JAX, XLA fails the
    # compilation if it cannot write there, as in a remote, read-only or full folder.
    options: dict[str, Any] = {_XLA_CACHES: "none"}
    is_ours = _FOLDER not in os.environ
    if is_ours:
        # JAX's own threshold of a second would leave out most of a small model's programs.
        options |= {_MIN_SECONDS: 0.1, _FOLDER: str(folder())}
    options = {name: value for name, value in options.items() if name not in os.environ}
    os.environ.update({name: str(value) for name, value in options.items()})
    if jax := sys.modules.get("jax"):  # JAX reads the environment as it is imported.
        has_folder = jax.config.jax_compilation_cache_dir is not None
        for name in options.keys() & {_XLA_CACHES} if has_folder else options:
            jax.config.update(name.lower(), options[name])
    try:
        with _removing_corrupt_entries(folder()) if is_ours else contextlib.nullcontext():
            yield
    finally:
        for name in options:
            os.environ.pop(name, None)


@contextlib.contextmanager
def _removing_corrupt_entries(folder: Path) -> Iterator[None]:
    """Removes an entry that JAX cannot read, so that the compilation which follows replaces it.

    JAX writes entries in place and never overwrites one. Left alone, a truncated entry
    would cost every later command a warning and a compilation.
    """
    show, warned = warnings.showwarning, False

    def handle(message: Warning | str, *details: Any, **more: Any) -> None:
        nonlocal warned
        if not (failure := re.match(_FAILURE, str(message))):
            show(message, *details, **more)
            return
        action, program, cause = failure.groups()
        with contextlib.suppress(OSError):
            for entry in folder.glob(f"{program}-*"):  # The warning does not say which it is.
                entry.unlink()
        if action == "writing" and not warned:
            warned = True
            remedy = "To keep them, set MEDIC_CACHE_DIR to a writable folder with room."
            logger.warning("Compiled programs cannot be kept in %s (%s). %s", folder, cause, remedy)

    warnings.showwarning = handle
    try:
        yield
    finally:
        warnings.showwarning = show
