"""A pool of reusable host buffers for batches."""

import collections
import math
import weakref

import numpy as np

from medic_jax.inputs.row_reader import BLOCK

# O_DIRECT needs this alignment, which also gives JAX's CPU backend its 64 bytes for zero-copy use.
_ALIGNMENT = BLOCK


class BufferPool:
    """Hands out arrays whose memory is reused once nothing, JAX included, refers to them.

    Faulting in the pages of a new batch costs more than filling them from the page cache.
    """

    def __init__(self, most_idle: int) -> None:
        # A deque needs no lock, which a finaliser could not safely take.
        self._idle: collections.deque[np.ndarray] = collections.deque(maxlen=most_idle)

    def empty(self, shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._take(size + _ALIGNMENT)
        start = -memory.ctypes.data % _ALIGNMENT
        # Through a memoryview, every view of `lease` has it for its base, and keeps it alive.
        lease = np.frombuffer(memory.data[start : start + size], dtype)
        weakref.finalize(lease, self._idle.append, memory)
        return lease.reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        """Returns an idle buffer of this size, or a new one. Other sizes that it pops are freed."""
        try:
            while len(memory := self._idle.pop()) != size:
                pass
        except IndexError:
            return np.empty(size, np.uint8)
        return memory
