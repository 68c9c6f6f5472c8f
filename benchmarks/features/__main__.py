"""Times every feature through each way that users call it, and prints a Markdown table.

    python -m benchmarks.features [--only=score,caption/http] [--baseline=CHECKOUT] [--json]

benchmarks/README.md describes the rows. Use `taskset` to run on fewer cores.
"""

# A child's peak memory starts from its parent's, so this process imports nothing large.
import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.features.rows import ROWS

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "release"

Usage = dict[str, Any]  # wall_seconds, cpu_seconds and peak_mb, or else error.
Line = dict[str, Any]  # row, size and ours, and perhaps baseline, peer and peer_name.


def timed(command: list[str], folder: Path, **variables: Path) -> Usage:
    """Runs a process. Its children's CPU time is added, and the peak is the largest of them."""
    env = os.environ | {name: str(path) for name, path in variables.items()}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=log
        )
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            return {"error": (log.read().strip() or "It failed silently.").splitlines()[-1]}
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {"wall_seconds": wall, "cpu_seconds": used.ru_utime + used.ru_stime, "peak_mb": peak}


def measure(
    name: str, size: int, args: argparse.Namespace, work: Path, done: dict[Any, Usage]
) -> Line:
    """Times one size of a row. The sides take turns. `done` holds the setups that have run."""
    row = ROWS[name]
    if not (folder := work / f"{row.inputs}_{size}").exists():
        (draft := work / "draft").mkdir(exist_ok=True)
        writer = [sys.executable, "-m", "benchmarks.features.inputs", row.inputs, str(size)]
        if error := timed(writer, draft, PYTHONPATH=ROOT).get("error"):
            sys.exit(f"The inputs of {name} could not be written: {error}")
        draft.rename(folder)

    def run(side: str, command: str) -> Usage:
        own, python = work / side.replace("peer", "ours"), sys.executable
        if side == "baseline" and (installed := args.baseline / ".venv/bin/python").exists():
            python = str(installed)
        if command.startswith("torch"):
            python = str(args.peer_python or python)
        with tempfile.TemporaryDirectory(dir=work) as empty:
            fields = {"n": size, "own": own, "out": f"{empty}/out", "photographs": args.photographs}
            first, *rest = (word.format(**fields) for word in command.split())
            script = [str(Path(__file__).with_name("scripts.py")), first]
            return timed(
                [python, *(["-m", "medic_jax.main"] if first == "medic" else script), *rest],
                folder,
                PYTHONPATH=args.baseline if side == "baseline" else ROOT,
                MEDIC_CACHE_DIR=Path(empty) if row.cold else own / "cache",
            )

    sides = {"ours": row.command} | ({"baseline": row.command} if args.baseline else {})
    runs: dict[str, list[Usage]] = {side: [] for side in sides}
    for side in sides:
        (work / side).mkdir(exist_ok=True)
        for command in row.setup:
            if (key := (side, command.replace("{n}", str(size)))) not in done:
                done[key] = run(side, command)
            runs[side] += [done[key]] * ("error" in done[key])
        if size == row.sizes[0] and not row.cold:
            run(side, row.command)  # Warms the caches.
    line: Line = {"row": name, "size": f"{size:,} {row.unit}" if size else ""}
    if row.peer:
        line["peer_name"], sides["peer"] = row.peer
    for _ in range(args.rounds):
        for side, command in sides.items():
            runs.setdefault(side, []).append(run(side, command))
    for side, usages in runs.items():
        failed = next((usage for usage in usages if "error" in usage), None)
        line[side] = failed or {key: statistics.median(x[key] for x in usages) for key in usages[0]}
    return line


def beside_release(args: argparse.Namespace) -> Iterator[Line]:
    """The rows of `versus_release.py`, which are warm calls and not whole processes."""
    flags = [f"--peer={args.peer}", f"--peer_python={args.peer_python or sys.executable}", "--json"]
    command = [sys.executable, str(ROOT / "benchmarks/versus_release.py"), *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        yield {"row": RELEASE, "size": "", "ours": {"error": "versus_release.py failed."}}
        return
    for name, row in json.loads(done.stdout)["rows"].items():
        sides = {
            side: {"wall_seconds": facts["seconds"]["median"], "peak_mb": facts["peak_bytes"] / 1e6}
            for side, facts in (("ours", row["cases"]["ours"]), ("peer", row["cases"]["release"]))
        }
        size = f"batch {row['batch']}"
        yield {"row": f"{RELEASE}/{name}", "size": size, "peer_name": "The authors' code", **sides}


def table(lines: list[Line]) -> str:
    rows, notes = [], []
    for line in lines:
        ours, cells = line["ours"], {"Row": f"`{line['row']}`", "Size": line["size"]}
        for side in filter(line.__contains__, ("ours", "baseline", "peer")):
            usage, title = line[side], side.capitalize()
            if side == "peer":
                cells["Peer"] = line["peer_name"]
            if "error" in usage:
                notes.append(f"- `{line['row']}`, {side}, was not timed: {usage['error']}")
                continue
            cells[f"{title}, s"] = f"{usage['wall_seconds']:#.3g}".rstrip(".")
            if side == "ours" and "cpu_seconds" in usage:
                cells["CPU, s"] = f"{usage['cpu_seconds']:.1f}"
            cells[f"{title}, MB"] = f"{usage['peak_mb']:,.0f}"
            if side != "ours" and "error" not in ours:
                cells[f"{title} / ours"] = f"{usage['wall_seconds'] / ours['wall_seconds']:.1f}"
        rows.append(cells)
    grid = tabulate(rows, "keys", "github", disable_numparse=True)
    return "\n".join([grid, "", *dict.fromkeys(notes)]).strip()


def _names(text: str) -> list[str]:
    chosen, known = [], (*ROWS, RELEASE)
    for word in text.split(","):
        if not (found := [name for name in known if word in (name, name.partition("/")[0])]):
            raise argparse.ArgumentTypeError(f"{word!r} is none of {', '.join(known)}")
        chosen += found
    return chosen


def main(argv: list[str]) -> int:
    def existing(text: str) -> Path:
        if not (path := Path(text).expanduser().absolute()).exists():
            raise argparse.ArgumentTypeError(f"{text} does not exist")
        return path

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", type=_names, default=[*ROWS, RELEASE], metavar="ROWS", help="rows or features")
    add("--baseline", type=existing, metavar="CHECKOUT", help="another checkout of this project")
    add("--photographs", type=existing, metavar="FILE", help="a manifest for caption/photographs")
    add("--peer", type=existing, metavar="DIR", help="the authors' code, for versus_release.py")
    add("--peer_python", type=existing, metavar="PYTHON", help="the path of one with torchvision")
    add("--rounds", type=int, choices=range(1, 10), default=1, metavar="N", help="(default: 1)")
    add("--small", action="store_true", help="leave out the large sizes")
    add("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_args(argv)
    if args.baseline and not (args.baseline / "medic_jax/main.py").exists():
        parser.error(f"--baseline: {args.baseline} is not a checkout of medic-jax")

    lines: list[Line] = []
    done: dict[Any, Usage] = {}
    with tempfile.TemporaryDirectory() as work:
        for name in filter(args.only.__contains__, ROWS):
            if "{photographs}" in ROWS[name].command and not args.photographs:
                print(f"{name} is left out, since it needs --photographs.", file=sys.stderr)
                continue
            for size in ROWS[name].sizes[: 1 if args.small else None]:
                lines.append(measure(name, size, args, Path(work), done))
                print(json.dumps(lines[-1]), file=sys.stderr)
    if args.peer and RELEASE in args.only:
        lines += beside_release(args)
    print(json.dumps(lines, indent=2) if args.json else table(lines))
    return any("error" in line["ours"] for line in lines)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
