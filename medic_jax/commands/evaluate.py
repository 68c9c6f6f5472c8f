"""Score a finished run."""

import argparse
import contextlib
from pathlib import Path

from medic_jax.commands import arguments
from medic_jax.commands.summary import print_outcome
from medic_jax.datasets.records import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, metavar="DIR", help="the run")
    parser.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    parser.add_argument("--source", metavar="DIR", help="where the dataset is, if it has moved")
    arguments.add_beam_size(parser)
    parser.add_argument(
        "--router_noise",
        type=_deviation,
        default=0.0,
        metavar="SIGMA",
        help="add Gaussian noise to the routers' logits",
    )


def _deviation(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1e6:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number from 0 to 1e6, not {text}")


def run(args: argparse.Namespace) -> int:
    from medic_jax.assessment import Trial, evaluate_run

    workdir = args.workdir.expanduser()
    outcome = evaluate_run(
        workdir, Trial(args.split, args.beam_size, args.router_noise), args.source
    )
    print_outcome(outcome, workdir, as_json=args.json)
    return 0
