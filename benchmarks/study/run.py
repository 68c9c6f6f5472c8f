"""Trains whichever of the study's runs have no result file yet: python -m benchmarks.study.run

A run's files are written as it finishes, so the study may be stopped and go on on another machine.
"""

import argparse
import functools
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import jax

from benchmarks.study import results
from medic_jax.errors import UserError
from medic_jax.evaluation.change_aware import group_by_type
from medic_jax.experiment.sweeps.execution import Failures, finish_all, one_after_another
from medic_jax.experiment.sweeps.plan import Group, Plan, distinct_runs, make_plans
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.experiment.sweeps.table import Table
from medic_jax.io import files
from medic_jax.labeling.rules import get_labeller
from medic_jax.runtime.allocator import fixed_gpu_memory, keep_freed_memory
from medic_jax.runtime.compilation_cache import compilation_cache
from medic_jax.runtime.progress import log_to_stderr
from medic_jax.storage.run_folder import RunFolder

Task = TypeVar("Task")
Done = TypeVar("Done")


def complete(plans: Sequence[Plan], folder: Path) -> Failures:
    runs = {run.folder: run for run in distinct_runs(plans)}
    groups = [group for plan in plans for group in plan.groups]
    failures: Failures = {}
    for run in runs.values():
        arms = [group for group in groups if run.folder in (own.folder for own in group.runs)]
        arms = [arm for arm in arms if not _has_result(folder, arm, run)]
        if not arms:
            continue
        failures |= finish_all([runs[run.parent], run] if run.parent else [run], one_after_another)
        jax.clear_caches()
        for arm in [] if run.folder in failures else arms:
            _result(arm, run).write(folder)
    return failures


def _has_result(folder: Path, arm: Group, run: Run) -> bool:
    path = results.result_path(folder, arm.name, run.settings.seed)
    if path.exists() and files.read_json(path)["settings"] != results.fingerprint(run.settings):
        raise UserError(f"{path} is of other settings. Delete it, or name other --results.")
    return path.exists()


def _result(arm: Group, run: Run) -> results.Result:
    folder = RunFolder(run.folder)
    stored = files.read_json(folder.results)
    lines = map(json.loads, folder.metrics.read_text().splitlines())
    chosen = next(line for line in lines if line["step"] == stored["step"])
    return results.Result(
        arm=arm.name,
        seed=run.settings.seed,
        settings=results.fingerprint(run.settings),
        weights=(run.parent or run.folder).parent.name,
        step=stored["step"],
        uses_labels=arm.trial.label_leak,
        scores={
            results.VALIDATION: round(chosen["validation_CIDEr"], 3),
            **results.flat_scores(stored[arm.trial.name]),
            **_recalls(folder, arm.trial.name),
        },
    )


def _recalls(folder: RunFolder, trial: str) -> dict[str, float]:
    predictions = files.read_json(folder.predictions(trial))
    said = {each["image_id"]: get_labeller("clevr")(each["caption"]) for each in predictions}
    pairs = files.read_json(folder.references("test"))["images"]
    truth = {pair["id"]: pair.get("types") or (pair["type"],) for pair in pairs}
    return {
        results.recall_column(name): round(100 * sum(name in said[id] for id in ids) / len(ids), 3)
        for name, ids in group_by_type(truth, truth).items()
    }


def _complete_seed(workdir: Path, folder: Path, task: tuple[Table, int]) -> Failures:
    table, seed = task
    keep_freed_memory()
    with log_to_stderr(), compilation_cache(), fixed_gpu_memory():
        return complete(make_plans(table, None, [], [seed], workdir), folder)


def map_on_cores(work: Callable[[Task], Done], tasks: Iterable[Task]) -> list[Done]:
    """With a process on each core. A model this small trains no faster on two than on one."""
    context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, _take_core, (free,)) as pool:
        return list(pool.map(functools.partial(_or_quit, work), tasks))


def _or_quit(work: Callable[[Task], Done], task: Task) -> Done:
    try:
        return work(task)
    except KeyboardInterrupt:
        os._exit(1)  # The pool would catch it, and hand this process the next task.


def _take_core(free: "multiprocessing.SimpleQueue[int]") -> None:
    os.sched_setaffinity(0, {free.get()})


def main() -> None:
    tables = {table.name: table for table in results.tables()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=tables, default=tables, help="(default: all)"
    )
    parser.add_argument("--workdir", type=Path, default=Path("runs/sweep"), metavar="DIR")
    parser.add_argument("--results", type=Path, default=results.FOLDER, metavar="DIR")
    parser.add_argument(
        "--per_core", action="store_true", help="train a run on each CPU core (Linux, no GPU)"
    )
    args = parser.parse_args()
    tasks = [(tables[name], seed) for name in args.tables for seed in results.seeds(tables[name])]
    work = functools.partial(_complete_seed, args.workdir, args.results)
    try:
        outcomes = map_on_cores(work, tasks) if args.per_core else map(work, tasks)
        failures = {path: why for failed in outcomes for path, why in failed.items()}
    except UserError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, BrokenExecutor):
        sys.exit("Stopped. The same command resumes.")
    sys.exit("\n".join(f"{path}: {why}" for path, why in failures.items()) or None)


if __name__ == "__main__":
    main()
