"""Measures how the time and memory of `medic prepare` grow with the number of pairs.

python benchmarks/prepare_scaling.py [PAIRS ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medic_jax.io.images import encode_png
from medic_jax.io.table_formats import format_table

CONFIG = Path(__file__).parents[1] / "configs" / "clevr_dc.py"
CAPTIONS = [
    f"the small red cube that is behind the large sphere {ending}"
    for ending in ("moved", "has moved", "changed its location", "is in a different location")
]


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def write_download(folder: Path, pairs: int, size: int) -> None:
    """A CLEVR-DC of distinct noise images, each `size` pixels square."""
    generator = np.random.default_rng(0)
    for side in ("bef", "aft"):
        (folder / side).mkdir(parents=True)
        for index in range(pairs):
            pixels = generator.integers(256, size=(size, size, 3), dtype=np.uint8)
            (folder / side / f"{index}.png").write_bytes(encode_png(pixels))
    (folder / "captions.json").write_text(json.dumps(dict.fromkeys(range(pairs), CAPTIONS)))
    (folder / "split.json").write_text(json.dumps({"train": list(range(pairs))}))


def measure(pairs: int, size: int) -> Usage:
    """Prepares a new download into an empty cache, in a process of its own."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        source = Path(name) / "download"
        write_download(source, pairs, size)
        flags = [f"--config={CONFIG}", f"--config.data.source={source}"]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "medic_jax.main", "prepare", *flags],
            env={**os.environ, "MEDIC_CACHE_DIR": str(Path(name) / "cache")},
            stdout=log,
            stderr=log,
        )
        _, status, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(log.read())
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(wall, used.ru_utime + used.ru_stime, used.ru_maxrss * unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="*", default=[5_000, 20_000, 50_000])
    parser.add_argument("--size", type=int, default=32, help="the side of an image, in pixels")
    args = parser.parse_args()
    usage = {pairs: measure(pairs, args.size) for pairs in sorted(args.pairs)}
    rows = [[n, u.wall_seconds, u.cpu_seconds, u.peak_bytes // 10**6] for n, u in usage.items()]
    print(format_table(["pairs", "wall, s", "CPU, s", "peak RSS, MB"], rows))
    if added := max(usage) - min(usage):
        first, last = usage[min(usage)], usage[max(usage)]
        print(
            f"Each further pair takes {1e3 * (last.cpu_seconds - first.cpu_seconds) / added:.2f} "
            f"ms of CPU and {(last.peak_bytes - first.peak_bytes) // added:,} bytes."
        )


if __name__ == "__main__":
    main()
