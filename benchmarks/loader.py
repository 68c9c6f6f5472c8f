"""Measures the training loader alone: its speed, and its memory as the data grows tenfold.

python benchmarks/loader.py [--gigabytes=2] [--folder=DIR]
"""

import argparse
import concurrent.futures
import multiprocessing
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from medic_jax.datasets.records import Record
from medic_jax.errors import UserError
from medic_jax.inputs.batches import training_batches
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.io.table_formats import format_table
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.taxonomy import CLEVR
from medic_jax.text.vocabulary import Vocabulary

WARM_STEPS = 200
CAPTIONS = tuple(
    f"the small red cube that is behind the large sphere {ending}"
    for ending in ("moved", "has moved", "changed its location", "is in a different location")
)


class Noise:
    """Features of the paper's size that take no time to extract, and do not compress."""

    feature_shape = (14, 14, 1024)

    def __init__(self) -> None:
        self.identity: dict[str, Any] = {"noise": True}
        self._generator = np.random.default_rng(0)

    def load(self, contents: bytes) -> np.ndarray:
        return np.zeros(())

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        words = self._generator.bit_generator.random_raw((len(batch), 14, 14, 1024 // 4))
        return np.asarray(words).view(np.float16)


class Speed(NamedTuple):
    pairs_per_second: float
    pairs_per_cpu_second: float


def images_of(pairs: int) -> dict[str, bytes]:
    return {f"{image:064x}": b"" for image in range(2 * pairs)}


def evict(cache: FeatureCache) -> None:
    """Drops the cache's own pages, and nothing else, from the page cache."""
    with (cache.folder / "features.f16").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(pairs: int, batch_size: int, direct: bool) -> tuple[Speed, Speed, int]:
    """The speeds with a cold and a warm page cache, and this process's peak memory in bytes."""
    if not direct:
        mock.patch("medic_jax.inputs.feature_cache.outgrows_memory", return_value=False).start()
    cache, digests = FeatureCache(Noise()), list(images_of(pairs))
    cache.missing(digests)  # Reads the index.
    types = (("move",),) * len(CAPTIONS)
    records = [
        Record(str(i), CAPTIONS, types, digests[2 * i], digests[2 * i + 1]) for i in range(pairs)
    ]
    spec = ModelSpec(
        vocabulary=Vocabulary.from_captions(CAPTIONS),
        taxonomy=CLEVR,
        labeller="",
        max_length=40,
        feature_shape=cache.feature_shape,
        extractor={},
    )

    def speed(steps: int) -> Speed:
        wall, cpu = time.perf_counter(), time.process_time()
        for batch in training_batches(
            records,
            cache,
            spec,
            steps=range(steps),
            batch_size=batch_size,
            seed=0,
            sharding=devices.by_batch(),
        ):
            jax.block_until_ready(batch)
        count = steps * batch_size
        return Speed(count / (time.perf_counter() - wall), count / (time.process_time() - cpu))

    epoch = pairs // batch_size
    speed(8)  # Starts JAX, and fills the pool of buffers.
    evict(cache)
    cold = speed(epoch)  # No row is read twice.
    warm = speed(max(epoch, WARM_STEPS))
    # Unlike `getrusage`, this does not inherit the parent's peak.
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return cold, warm, int(peak) * 1024


def table_row(pairs: int, batch_size: int, direct: bool) -> list[Any]:
    """Grows the cache to `pairs`, and measures it in a new process, whose peak is its own."""
    cache = FeatureCache(Noise())
    cache.add(images_of(pairs), 64, "throw-away")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as process:
        cold, warm, peak = process.submit(measure, pairs, batch_size, direct).result()
    return [2 * pairs * cache.row_bytes / 1e9, pairs, *map(round, (*cold, *warm, peak / 1e6))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="the larger cache (default: 2)")
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: TMPDIR)")
    parser.add_argument("--no_direct", action="store_true", help="always use the page cache")
    args = parser.parse_args()
    pair_bytes = 4 * int(np.prod(Noise.feature_shape))
    if not sys.platform.startswith("linux"):
        parser.error("only Linux can drop one file from the page cache")
    if args.batch_size < 1 or not args.gigabytes * 1e9 >= 10 * args.batch_size * pair_bytes:
        parser.error("a tenth of the cache must hold a batch: raise --gigabytes")
    pairs = int(args.gigabytes * 1e9 / pair_bytes)

    try:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            os.environ["MEDIC_CACHE_DIR"] = folder
            FeatureCache(Noise()).require_space([images_of(pairs)])
            rows = [
                table_row(size, args.batch_size, not args.no_direct)
                for size in (pairs // 10, pairs)
            ]
    except (UserError, OSError) as error:
        parser.error(f"{error}\nChoose another --folder, or fewer --gigabytes.")
    speeds = [f"{state} {unit}" for state in ("cold", "warm") for unit in ("pairs/s", "per CPU s")]
    print(format_table(["GB", "pairs", *speeds, "peak RSS, MB"], rows))
    print(f"On {devices.describe()} and {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
