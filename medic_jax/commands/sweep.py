"""`medic sweep` trains and compares the runs of a results table."""

import argparse
import dataclasses
import json
import logging
import shlex
from collections.abc import Sequence
from typing import Any

from medic_jax.commands import arguments
from medic_jax.commands.parsers import SLURM_DEFAULTS
from medic_jax.commands.plan import describe, read_machine
from medic_jax.commands.score import chosen_metrics
from medic_jax.errors import UserError
from medic_jax.evaluation.comparison_table import format_comparison
from medic_jax.evaluation.published import COLUMNS
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.experiment.planning.data import DataSize, data_size
from medic_jax.experiment.planning.job import Job
from medic_jax.experiment.planning.machine import Machine
from medic_jax.experiment.planning.needs import estimate
from medic_jax.experiment.sweeps.execution import Failures, Launcher, finish_all, one_after_another
from medic_jax.experiment.sweeps.plan import Plan, distinct_runs, make_plans
from medic_jax.experiment.sweeps.results import compare_arms, write_comparison
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.experiment.sweeps.slurm import Slurm
from medic_jax.experiment.sweeps.table import Table, find_table, paper_tables, read_table
from medic_jax.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    if args.table is None:
        return _list_tables(args)
    table = find_table(args.table)
    chosen = chosen_metrics(args.metrics, [])
    if args.workdir.exists() and not args.workdir.is_dir():
        raise UserError(f"{args.workdir} is a file. Name a folder with --workdir.")

    plans = make_plans(table, args.config, args.overrides, args.seeds, args.workdir)
    runs = distinct_runs(plans)
    if args.dry_run:
        _dry_run(runs, args)
        return 0
    if args.device_memory_gb or args.devices or args.host_memory_gb or args.disk_gb:
        raise UserError("Only --dry_run takes another machine's sizes. Add it, or leave them out.")

    failures = finish_all(runs, _launcher(args, table))
    for folder, reason in failures.items():
        logger.warning("%s failed: %s", folder, reason)
    results = [_compare_runs(plan, failures, chosen, args) for plan in plans]
    if args.json:
        failed = {str(folder): reason for folder, reason in failures.items()}
        outcome = {"table": table.name, "title": table.title, "results": results, "failed": failed}
        print(json.dumps(outcome))
    if failures:
        message = "%d of %d runs failed. The same command tries only those again."
        logger.warning(message, len(failures), len(runs))
    return 1 if failures else 0


def _list_tables(args: argparse.Namespace) -> int:
    if args.config or args.overrides or args.dry_run or args.slurm:
        raise UserError(f"Name a table, as in `medic sweep s4`: {', '.join(paper_tables())}.")
    titles = {name: read_table(path).title for name, path in paper_tables().items()}
    lines = (f"{name:4} {title}" for name, title in titles.items())
    print(json.dumps(titles) if args.json else "\n".join(lines))
    return 0


def _dry_run(runs: Sequence[Run], args: argparse.Namespace) -> None:
    """Without `--json`, standard output holds only the commands, so that a shell can run it."""
    machine = read_machine(args)
    listed: list[dict[str, Any]] = [
        {
            "workdir": str(run.folder),
            "finished": run.is_finished(),
            "commands": [f"{arguments.program()} {shlex.join(argv)}" for argv in run.commands()],
        }
        for run in runs
    ]
    if not args.json:
        print("\n".join(command for entry in listed for command in entry["commands"]), flush=True)
    totals = _total_needs([run for run in runs if not run.is_finished()], machine)
    if args.json:
        print(json.dumps({"runs": listed, **totals}))
    finished = sum(entry["finished"] for entry in listed)
    message = "%d of %d runs are finished. Omit --dry_run to finish the rest and compare them."
    logger.info(message, finished, len(runs))


def _total_needs(runs: Sequence[Run], machine: Machine) -> dict[str, Any]:
    """Logs what the unfinished `runs` need, and returns it as JSON."""
    keys = ("disk_gb", "host_memory_gb", "device_memory_gb", "hours")
    if not runs:
        return dict.fromkeys(keys, 0.0)
    logger.info("Estimating what %d runs need, one after another.", len(runs))
    try:
        sizes = {data: data_size(data) for data in {run.settings.data for run in runs}}
        needs = estimate([_job(run, sizes[run.settings.data]) for run in runs], machine)
    except UserError as error:  # The commands may be meant for a machine that has what is missing.
        logger.warning("There are no totals: %s", error)
        return dict.fromkeys(keys)
    logger.info("\n%s\n", describe(needs))
    return dataclasses.asdict(needs)


def _job(run: Run, size: DataSize) -> Job:
    is_trained, settings = run.is_trained(), run.settings
    steps = settings.train.steps if is_trained else RunFolder(run.folder).saved_steps()
    tests = (not is_trained) + sum(not run.is_tested(trial) for trial in run.trials)
    return Job(settings, size, run.folder, steps, tests)


def _launcher(args: argparse.Namespace, table: Table) -> Launcher:
    given = {name: getattr(args, f"slurm_{name}") for name in SLURM_DEFAULTS}
    given = {name: value for name, value in given.items() if value is not None}
    if args.slurm:
        logs, options = args.workdir.absolute() / "slurm", dict(args.sbatch)
        return Slurm(logs, table.name, options=options, **(SLURM_DEFAULTS | given))
    if given or args.sbatch:
        raise UserError("Slurm's options need --slurm. Add it, or leave them out to run here.")

    return one_after_another


def _compare_runs(
    plan: Plan, failures: Failures, chosen: Sequence[str], args: argparse.Namespace
) -> dict[str, Any]:
    """Compares one config's runs, writes and prints their table, and returns its JSON."""
    wanted = {"METEOR": plan.groups[0].runs[0].settings.eval.meteor, "SPICE": args.spice_jars}
    metrics = chosen or [name for name in COLUMNS if wanted.get(name, True)]
    comparison = compare_arms(plan, failures, metrics, SpiceSetup(args.spice_jars, args.spice_java))
    if comparison is None:
        return {"config": plan.config, "files": [], "comparison": None}
    for name, reason in comparison.skipped.items():
        logger.warning("No %s: %s", name, reason)
    paths = write_comparison(plan, comparison)
    logger.info("\n%s, on %s", plan.table.title, plan.folder.name)
    if not args.json:
        print(format_comparison(comparison, args.format), flush=True)
    logger.info("Wrote %s, and the same as LaTeX, CSV and JSON.", paths[0])
    files = list(map(str, paths))
    return {"config": plan.config, "files": files, "comparison": dataclasses.asdict(comparison)}
