"""Reading scattered rows of a large file."""

import errno
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

BLOCK = 4096  # A direct read needs its buffer, offset and length to be multiples of it.
_QUEUE_DEPTH = 8


def outgrows_memory(size: int) -> bool:
    """Whether a shuffled pass over so many bytes would mostly miss the page cache."""
    return size > 0.75 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def read_rows(path: Path, rows: Sequence[int], into: np.ndarray, *, direct: bool) -> None:
    """Fills `into`, which has a row for each of `rows`.

    Args:
        direct: Whether to bypass the page cache where the system can. Filling it with rows
            that will be evicted before their next use halves the speed.
    """
    size = into[:1].nbytes
    offsets = [row * size for row in rows]
    if direct and hasattr(os, "O_DIRECT") and size % BLOCK == 0:
        try:
            return _read_direct(path, offsets, into)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Not every file system supports O_DIRECT.
                raise
    with path.open("rb", buffering=0) as file:
        if hasattr(os, "posix_fadvise"):  # The disk then works on all of them at once.
            for offset in offsets:
                os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)
        _fill(path, file.fileno(), offsets, into)
    return None


def _read_direct(path: Path, offsets: Sequence[int], into: np.ndarray) -> None:
    def fill(first: int) -> None:
        _fill(path, descriptor, offsets[first::_QUEUE_DEPTH], into[first::_QUEUE_DEPTH])

    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with ThreadPoolExecutor(_QUEUE_DEPTH) as pool:
            list(pool.map(fill, range(_QUEUE_DEPTH)))
    finally:
        os.close(descriptor)


def _fill(path: Path, descriptor: int, offsets: Sequence[int], into: np.ndarray) -> None:
    for row, offset in zip(into, offsets, strict=True):
        if os.preadv(descriptor, [row.data], offset) != row.nbytes:
            raise OSError(f"{path} was cut short. Run the command again.")
