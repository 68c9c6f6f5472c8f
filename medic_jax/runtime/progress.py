"""Progress bars and log lines, which share standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """Returns a bar that redraws rarely in a log file, and is hidden if only errors are logged."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        initial=initial,
        mininterval=interval,
        maxinterval=max(interval, 10),
        smoothing=0.05,
        dynamic_ncols=True,
        disable=logging.getLogger("medic_jax").level > logging.WARNING,
    )


class _TqdmHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()  # A command may read one file several times.

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            if record.getMessage() in self._warned:
                return
            self._warned.add(record.getMessage())
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Logs this package's messages to standard error, and silences noisy dependencies."""
    logger, handler = logging.getLogger("medic_jax"), _TqdmHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    logging.getLogger("absl").setLevel(logging.ERROR)  # TFDS and Orbax warn of routine things.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
