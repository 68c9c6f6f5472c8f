"""Trains DIRL with and without MEDIC on crops of DeepPCB, and prints how true their captions are.

python -m benchmarks.deep_pcb.run PCBDATA FOLDER

Run it again to resume.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.deep_pcb.boards import read_boards
from benchmarks.deep_pcb.crops import PHRASES, write_crops
from medic_jax.datasets.manifest import Entry, read_manifest
from medic_jax.errors import UserError
from medic_jax.evaluation.tally import Tally
from medic_jax.experiment.sweeps.execution import finish_all, one_after_another
from medic_jax.experiment.sweeps.plan import distinct_runs, make_plans
from medic_jax.experiment.sweeps.table import read_table
from medic_jax.io import files
from medic_jax.io.table_formats import format_markdown
from medic_jax.runtime.allocator import keep_freed_memory
from medic_jax.runtime.compilation_cache import compilation_cache
from medic_jax.runtime.progress import log_to_stderr
from medic_jax.storage.run_folder import RunFolder

RESULTS = Path(__file__).with_name("results.json")
SEEDS = range(5)

Results = Mapping[str, Sequence[Mapping[str, float]]]
"""Each arm's scores, in order of seed."""


def score(captions: Mapping[str, str], pairs: Sequence[Entry]) -> dict[str, float]:
    """Returns the percentages of captions that state the type, and both the type and the place."""
    right = {
        "Type accuracy": [captions[pair.id].startswith(PHRASES[pair.type]) for pair in pairs],
        "True sentences": [captions[pair.id] in pair.captions for pair in pairs],
    }
    return {name: round(Tally.mean_of(each).score(), 3) for name, each in right.items()}


def train(manifest: Path, workdir: Path) -> Results:
    """Finishes the sweep of `table.toml`, as `medic sweep` would, and scores its test captions."""
    table = read_table(Path(__file__).with_name("table.toml"))
    (plan,) = make_plans(table, None, [f"--config.data.source={manifest}"], SEEDS, workdir)
    if failures := finish_all(distinct_runs([plan]), one_after_another):
        raise UserError("\n".join(f"{path}: {why}" for path, why in failures.items()))
    pairs = [pair for pair in read_manifest(manifest, needs_captions=True) if pair.split == "test"]
    return {
        arm.name: [score(_test_captions(run.folder), pairs) for run in arm.runs]
        for arm in plan.groups
    }


def _test_captions(run: Path) -> dict[str, str]:
    predictions = files.read_json(RunFolder(run).predictions("test"))
    return {each["image_id"]: each["caption"] for each in predictions}


def format_results(results: Results) -> str:
    """Gives each mean with its 95% t-interval over seeds. The difference is paired by seed."""
    rows = {arm: np.array([list(run.values()) for run in runs]) for arm, runs in results.items()}
    baseline, medic = rows
    cells = [[arm, *map(_interval, scores.T)] for arm, scores in rows.items()]
    cells.append(["Difference", *(_interval(x, "+") for x in (rows[medic] - rows[baseline]).T)])
    return format_markdown(["Model", *results[baseline][0]], cells)


def _interval(values: np.ndarray, sign: str = "") -> str:
    mean, margin = values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:{sign}.1f} ({mean - margin:{sign}.1f} to {mean + margin:{sign}.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, metavar="PCBDATA")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the crops and the runs")
    args = parser.parse_args()
    keep_freed_memory()
    try:
        if not (manifest := args.folder / "crops/pairs.csv").exists():
            write_crops(read_boards(args.source), manifest.parent)
        with log_to_stderr(), compilation_cache():
            results = train(manifest, args.folder / "runs")
    except UserError as error:
        sys.exit(str(error))
    files.write_json(RESULTS, results)
    print(format_results(results))


if __name__ == "__main__":
    main()
