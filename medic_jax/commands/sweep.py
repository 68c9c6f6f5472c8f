"""Train the runs behind a table of the paper over seeds, and compare them. It resumes."""

import argparse
import dataclasses
import functools
import json
import logging
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medic_jax.commands import arguments, scoring_arguments
from medic_jax.errors import UserError
from medic_jax.evaluation.published import COLUMNS
from medic_jax.experiment.sweeps.table import Table, find_table, paper_tables, read_table

if TYPE_CHECKING:
    from medic_jax.experiment.sweeps.execution import Failures, Launcher
    from medic_jax.experiment.sweeps.plan import Plan
    from medic_jax.experiment.sweeps.runs import Run

logger = logging.getLogger(__name__)

_SLURM_DEFAULTS = {"minutes": 24 * 60, "gpus": 1, "parallel": 64}
# Each run is one task, and submitit must know its time, its logs and its signal.
_RESERVED = ("array", "error", "nodes", "ntasks", "ntasks_per_node", "output", "signal", "time")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", nargs="?", metavar="TABLE", help="such as s4, or a TOML file; none lists them"
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="in place of the table's datasets; change a setting with --config.train.steps=100",
    )
    parser.set_defaults(overrides=[])
    arguments.add_preset(parser)
    parser.add_argument("--seeds", type=_seeds, default=(0, 1, 2), help="(default: 0,1,2)")
    parser.add_argument(
        "--workdir",
        type=arguments.path,
        default=Path("runs/sweep"),
        metavar="DIR",
        help="tables that share it share their runs (default: runs/sweep)",
    )
    parser.add_argument("--dry_run", action="store_true", help="only list the commands")
    parser.add_argument(
        "--format", choices=("terminal", "markdown", "latex", "csv"), default="terminal"
    )
    parser.add_argument("--metrics", metavar="LIST", help="such as BLEU,ROUGE-L,CIDEr")
    scoring_arguments.add_spice(parser)

    group = parser.add_argument_group("Slurm")
    group.add_argument("--slurm", action="store_true", help="run as a job array, and wait for it")
    for name, least, about in (
        ("minutes", 5, "a job's time limit, at which it is queued again"),
        ("gpus", 0, "for each run"),
        ("parallel", 1, "the most runs at once"),
    ):
        group.add_argument(
            f"--slurm_{name}",
            type=functools.partial(_whole, least=least),
            metavar="N",
            help=f"{about} (default: {_SLURM_DEFAULTS[name]})",
        )
    group.add_argument(
        "--sbatch",
        type=_sbatch_option,
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="such as partition=gpu or mem=64G; may be repeated",
    )


def _whole(text: str, least: int) -> int:
    if text.isdecimal() and least <= int(text) < 2**31:
        return int(text)
    raise argparse.ArgumentTypeError(f"needs a whole number from {least} to 2**31 - 1: {text!r}")


def _seeds(text: str) -> tuple[int, ...]:
    return tuple(sorted({_whole(seed, 0) for seed in text.replace(",", " ").split() or [text]}))


def _sbatch_option(text: str) -> tuple[str, str | bool]:
    if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=([^\r\n]+))?", text)):
        raise argparse.ArgumentTypeError(f"needs a long option, as in partition=gpu: {text!r}")
    if (name := match[1].replace("-", "_")) in _RESERVED:
        hint = "; use --slurm_minutes" * (name == "time")
        raise argparse.ArgumentTypeError(f"the sweep sets {match[1]} itself{hint}")
    return name, match[2] or True


def run(args: argparse.Namespace) -> int:
    if args.table is None:
        return _list_tables(args)
    table = find_table(args.table)
    chosen = scoring_arguments.chosen_metrics(args.metrics, [])
    if args.workdir.exists() and not args.workdir.is_dir():
        raise UserError(f"{args.workdir} is a file. Name a folder with --workdir.")

    from medic_jax.experiment.sweeps.plan import distinct_runs, make_plans

    plans = make_plans(table, args.config, args.overrides, args.seeds, args.workdir)
    runs = distinct_runs(plans)
    if args.dry_run:
        _list_commands(runs, as_json=args.json)
        return 0

    from medic_jax.experiment.sweeps.execution import finish_all

    failures = finish_all(runs, _launcher(args, table))
    for folder, reason in failures.items():
        logger.warning("%s failed: %s", folder, reason)
    results = [_conclude(plan, failures, chosen, args) for plan in plans]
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


def _list_commands(runs: Sequence["Run"], *, as_json: bool) -> None:
    listed: list[dict[str, Any]] = [
        {
            "workdir": str(run.folder),
            "finished": run.is_finished(),
            "commands": [f"{arguments.program()} {shlex.join(argv)}" for argv in run.commands()],
        }
        for run in runs
    ]
    lines = (command for entry in listed for command in entry["commands"])
    print(json.dumps({"runs": listed}) if as_json else "\n".join(lines))
    finished = sum(entry["finished"] for entry in listed)
    message = "%d of %d runs are finished. Without --dry_run, it does the rest and compares them."
    logger.info(message, finished, len(runs))


def _launcher(args: argparse.Namespace, table: Table) -> "Launcher":
    given = {name: getattr(args, f"slurm_{name}") for name in _SLURM_DEFAULTS}
    given = {name: value for name, value in given.items() if value is not None}
    if args.slurm:
        from medic_jax.experiment.sweeps.slurm import Slurm

        logs, options = args.workdir.absolute() / "slurm", dict(args.sbatch)
        return Slurm(logs, table.name, options=options, **(_SLURM_DEFAULTS | given))
    if given or args.sbatch:
        raise UserError("Slurm's options need --slurm. Add it, or leave them out to run here.")

    from medic_jax.experiment.sweeps.execution import one_after_another

    return one_after_another


def _conclude(
    plan: "Plan", failures: "Failures", chosen: Sequence[str], args: argparse.Namespace
) -> dict[str, Any]:
    """Compares one config's runs, writes and prints their table, and returns its JSON."""
    from medic_jax.evaluation.comparison_table import format_comparison
    from medic_jax.evaluation.spice import SpiceSetup
    from medic_jax.experiment.sweeps.results import compare_arms, write_comparison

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
