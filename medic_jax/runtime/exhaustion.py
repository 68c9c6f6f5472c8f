"""Recognises a full disk, an unusable cache and exhausted memory in a library's errors."""

import contextlib
import errno
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io import files

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def full_disk(error: BaseException | None) -> str | None:
    """Returns the system's error message if `error` was caused by a full disk, or else None.

    TensorStore and ArrayRecord keep that message, but not the errno.
    """
    for cause in _causes(error):
        for number in _DISK_FULL:
            if getattr(cause, "errno", None) == number or os.strerror(number) in str(cause):
                return os.strerror(number)
    return None


@contextlib.contextmanager
def writing_to(path: Path, *, drafted: bool = False) -> Iterator[None]:
    """Blames a full disk on `path` if the error names no file, as that of a failed write does not.

    Args:
        drafted: Whether the writes go to a temporary draft of `path`, whose name is of no use.
    """
    try:
        yield
    except Exception as error:
        is_named = isinstance(error, UserError) or getattr(error, "filename", None)
        if not (cause := full_disk(error)) or (is_named and not drafted):
            raise
        number = next(number for number in _DISK_FULL if os.strerror(number) == cause)
        raise OSError(number, cause, str(path)) from error


def explain_full_disk(error: BaseException) -> str:
    """Says what could not be written, how much room its disk has, and what to do."""
    target, room, elsewhere = getattr(error, "filename", None), "", ""
    if target:
        path = Path(target).absolute()
        with contextlib.suppress(OSError):
            folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
            room = f" {folder} has {files.format_size(shutil.disk_usage(folder).free)} free."
        if path.is_relative_to(files.cache_dir()):
            elsewhere = " or set MEDIC_CACHE_DIR to a folder on another"
    return (
        f"Cannot write {target or 'the output or a temporary file'}: {full_disk(error)}.{room} "
        f"Make room on that disk{elsewhere}, and run the command again."
    )


def explain_unusable_cache(error: BaseException) -> str | None:
    """Says what to do if `error` was caused by a cache folder that cannot be made or written."""
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.errno in _REFUSED and cause.filename:
            path, cache = Path(str(cause.filename)).absolute(), files.cache_dir()
            if path.is_relative_to(cache) or (cache.is_relative_to(path) and not cache.is_dir()):
                return (
                    f"Cannot use the cache folder {cache} ({cause.strerror}: {path}). Make it "
                    "writable, or set MEDIC_CACHE_DIR to a folder that you can write to."
                )
    return None


def out_of_memory(error: BaseException) -> bool:
    """Detects host or device OOM. Some libraries also report a full disk as RESOURCE_EXHAUSTED."""
    return not full_disk(error) and any(
        isinstance(cause, MemoryError) or "RESOURCE_EXHAUSTED" in str(cause)
        for cause in _causes(error)
    )


def hide_repeated_tracebacks() -> None:
    """Hides duplicate reports of a full disk, for the rest of the process.

    Orbax logs a traceback from each thread that it stops, and TensorStore prints one for each
    write that ends after Orbax has given up and closed its event loop.
    """
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(
            lambda record: not (record.exc_info and full_disk(record.exc_info[1]))
        )
    show = sys.unraisablehook

    def show_others(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            show(unraisable)

    sys.unraisablehook = show_others


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
