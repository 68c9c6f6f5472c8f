"""Training features that stay in device memory, so that a batch needs only its row numbers."""

import functools
import math
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.runtime import devices
from medic_jax.runtime.prefetch import prefetch
from medic_jax.runtime.progress import progress_bar

# No array has more elements than a 32-bit index can reach, whichever kernel XLA chooses.
BLOCK_ELEMENTS = 2**31 - 1
CHUNK_ELEMENTS = 2**25


class DeviceFeatures:
    """A copy of some images' features on every device, so that a gather needs no communication.

    They are uploaded in small chunks, in place, so neither host nor device holds a second copy.
    """

    def __init__(self, cache: FeatureStore, digests: Iterable[str]) -> None:
        distinct = list(dict.fromkeys(digests))
        self._rows = {digest: row for row, digest in enumerate(distinct)}
        elements = math.prod(cache.feature_shape)
        per_block, per_chunk = (max(1, n // elements) for n in (BLOCK_ELEMENTS, CHUNK_ELEMENTS))
        self._gather = jax.jit(_gather, out_shardings=devices.by_batch())
        zeros = jax.jit(jnp.zeros, static_argnums=(0, 1), out_shardings=devices.replicated())
        self._blocks = []
        with progress_bar("Uploading features", len(distinct), "image") as bar:
            for first in range(0, len(distinct), per_block):
                members = distinct[first : first + per_block]
                block = zeros((len(members), *cache.feature_shape), jnp.float16)
                starts = range(0, len(members), per_chunk)
                chunks = prefetch(cache.read, [members[s : s + per_chunk] for s in starts], ahead=4)
                for start, chunk in zip(starts, chunks, strict=True):
                    # Without the wait, chunks could pile up on the device.
                    block = _write(block, devices.replicate(chunk), start).block_until_ready()
                    bar.update(len(chunk))
                self._blocks.append(block)

    def rows(self, digests: Sequence[str]) -> np.ndarray:
        return np.array([self._rows[digest] for digest in digests], np.int32)

    def gather(self, rows: jax.Array) -> jax.Array:
        """Returns the features [B, H, W, C] at `rows` [B], sharded over the devices."""
        return self._gather(self._blocks, rows)


@functools.partial(jax.jit, donate_argnames="block")
def _write(block: jax.Array, chunk: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(block, chunk, start, axis=0)


def _gather(blocks: Sequence[jax.Array], rows: jax.Array) -> jax.Array:
    features = jnp.take(blocks[0], rows, axis=0, mode="clip")
    for number, block in enumerate(blocks[1:], 1):
        within = rows - number * len(blocks[0])
        found = jnp.take(block, within, axis=0, mode="clip")
        features = jnp.where((within >= 0)[:, None, None, None], found, features)
    return features
