"""Prepare, extract features, train, validate, test and report. Run it again to resume."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from medic_jax.commands import arguments
from medic_jax.commands.summary import print_outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="the run's folder (default: runs/CONFIG_NAME)"
    )


def run(args: argparse.Namespace) -> int:
    settings = arguments.read_settings(args)

    from medic_jax.experiment import run_experiment

    workdir = (args.workdir or Path("runs", Path(args.config.partition(":")[0]).stem)).expanduser()
    scored = run_experiment(settings, workdir)
    print_outcome(scored, as_json=args.json)
    if not args.json:
        print(f"Report:    {scored.run.report}")
        print(f"Next:      {_program()} caption BEFORE AFTER --model={shlex.quote(str(workdir))}")
    return 0


def _program() -> str:
    """How to call us from this shell, in which `make` has activated no environment."""
    if shutil.which("medic"):
        return "medic"
    return f"{shlex.quote(sys.executable)} -m medic_jax.main"
