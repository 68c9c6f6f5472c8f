"""Recognises disk-full and out-of-memory errors, even when a library has wrapped them."""

import errno
import logging
import os
import sys
from collections.abc import Iterator

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def full_disk(error: BaseException | None) -> str | None:
    """Returns the system's error message if `error` was caused by a full disk, or else None.

    TensorStore and ArrayRecord keep that message, but not the errno.
    """
    for cause in _causes(error):
        for number in _DISK_FULL:
            if getattr(cause, "errno", None) == number or os.strerror(number) in str(cause):
                return os.strerror(number)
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
