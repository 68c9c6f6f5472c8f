"""Recognises a full disk and a full memory, however a library has wrapped them."""

import errno
import logging
import os
import sys
from collections.abc import Iterator

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def full_disk(error: BaseException | None) -> str | None:
    """The system's words for it, if `error` comes of a write that found no room.

    TensorStore and ArrayRecord keep those words, but not the error's number.
    """
    for cause in _causes(error):
        for number in _NO_ROOM:
            if getattr(cause, "errno", None) == number or os.strerror(number) in str(cause):
                return os.strerror(number)
    return None


def out_of_memory(error: BaseException) -> bool:
    """Whether the host or a device ran out. Some libraries give a full disk the same status."""
    return not full_disk(error) and any(
        isinstance(cause, MemoryError) or "RESOURCE_EXHAUSTED" in str(cause)
        for cause in _causes(error)
    )


def hide_repeated_tracebacks() -> None:
    """Leaves a full disk to be reported once, for the rest of the process.

    Orbax logs a traceback from each thread that it stops, and TensorStore prints one for each
    write that ends after Orbax has given up and closed its event loop.
    """
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(
            lambda record: not (record.exc_info and full_disk(record.exc_info[1]))
        )
    show = sys.unraisablehook

    def show_others(lost: "sys.UnraisableHookArgs") -> None:
        if str(lost.exc_value) != "Event loop is closed":
            show(lost)

    sys.unraisablehook = show_others


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
