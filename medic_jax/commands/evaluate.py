"""Score a finished run."""

import argparse
from pathlib import Path

from medic_jax.commands import arguments
from medic_jax.commands.summary import print_outcome
from medic_jax.datasets.records import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR", help="the run")
    parser.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    parser.add_argument("--source", metavar="DIR", help="where the dataset is, if it has moved")
    arguments.add_beam_size(parser)


def run(args: argparse.Namespace) -> int:
    from medic_jax.experiment import evaluate_run

    workdir = args.workdir.expanduser()
    outcome = evaluate_run(workdir, args.split, args.beam_size, args.source)
    print_outcome(outcome, workdir, as_json=args.json)
    return 0
