"""Prepare, extract features, train, validate and test. Run it again to resume."""

import argparse
import shlex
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
    print_outcome(run_experiment(settings, workdir), workdir, as_json=args.json)
    if not args.json:
        print(f"Next:      medic caption BEFORE AFTER --model={shlex.quote(str(workdir))}")
    return 0
