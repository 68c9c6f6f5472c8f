"""Shows where the time of our side of the speed benchmark goes on a CPU, from XLA's own trace.

    python benchmarks/profile_speed.py [train caption_1 caption_16]

Operations overlap on several threads, so the shares are of their summed durations.
"""

import argparse
import collections
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax

from benchmarks.speed import driver
from benchmarks.speed.ours import Ours
from medic_jax.runtime.allocator import keep_freed_memory

CALLS = 3
# An operation belongs to the first part whose pattern is in the name of its Flax scope.
PARTS = {
    "routers": r"/router/",
    "experts, memory": r"/medic|\.memory",
    "decorrelation, other losses": r"\.losses",
    "encoder": r"\.encode",
    "decoder": r"\.decode|\.step|backbone\.prefill|/while",
    "optimiser, other": r"",
}


def classify(hlo: str) -> Iterator[tuple[str, tuple[str, bool]]]:
    """Each operation's name, with its part of the model and whether it holds a matrix product."""
    blocks = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{$(.*?)^\}", hlo, re.M | re.S))
    loops = re.findall(r"body=%([\w.\-]+)[^\n]*jit\(generate\)/while\"", hlo)
    for block, body in blocks.items():
        for name, text in re.findall(r"%(\S+) = (.*)", body):
            if " while(" in text:
                continue  # Its body's operations are counted.
            fused = "".join(blocks[called] for called in re.findall(r"calls=%([\w.\-]+)", text))
            scope = "".join(re.findall(r'op_name="([^"]*)"', text + fused)[:1])
            part = next(part for part, pattern in PARTS.items() if re.search(pattern, scope))
            is_product = bool(re.search(r" (dot|convolution)\(", text + fused))
            yield name, ("decoder" if block in loops else part, is_product)


def profile(ours: Ours, row: str) -> str:
    task, _, pairs = row.partition("_")
    facts = getattr(ours, task)(row, int(pairs or 16), "float32")
    kinds = dict(classify(ours.compiled.as_text()))
    ours.seconds(row, 2)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            seconds = ours.seconds(row, CALLS)
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    times: dict[tuple[str, bool], float] = collections.defaultdict(float)
    for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
        if event.name in kinds:
            times[kinds[event.name]] += event.duration_ns
    total = sum(times.values())
    title = f"{row}: {seconds * 1e3:,.0f} ms, {facts['flops'] / 1e9:.0f} GFLOP"
    lines = [f"{title:<40}{'products':>9}{'the rest':>9}"]
    for part in PARTS:
        products, rest = times[part, True] / total, times[part, False] / total
        lines.append(f"  {part:<38}{products:>9.0%}{rest:>9.0%}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(driver.COMPARED)}")
    parser.add_argument("--tiny", action="store_true", help="a toy size, to try it out")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(driver.COMPARED):
        parser.error(f"{min(unknown)!r} is none of {', '.join(driver.COMPARED)}")
    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        ours = Ours("tiny" if args.tiny else "paper", folder)
        ours.seed(pairs=16)
        for row in args.rows or driver.COMPARED:
            print(profile(ours, row), flush=True)


if __name__ == "__main__":
    main()
