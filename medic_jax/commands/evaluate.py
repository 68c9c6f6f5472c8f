"""Score a finished run."""

import argparse
import contextlib

from medic_jax.commands import arguments, host_arguments
from medic_jax.commands.summary import print_outcome
from medic_jax.evaluation.trial import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_run(parser)
    arguments.add_beam_size(parser)
    parser.add_argument(
        "--router_noise",
        type=_deviation,
        default=0.0,
        metavar="SIGMA",
        help="add Gaussian noise to the routers' logits",
    )
    parser.add_argument(
        "--label_leak",
        action="store_true",
        help="an audit, not a score: give a `released` model the true change label, as the "
        "authors' code does",
    )
    host_arguments.add_hosts(parser)


def _deviation(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1e6:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number from 0 to 1e6, not {text}")


def run(args: argparse.Namespace) -> int:
    from medic_jax.experiment.evaluate import evaluate_run
    from medic_jax.runtime import hosts

    trial = Trial(args.split, args.beam_size or 0, args.router_noise, args.label_leak)
    outcome = evaluate_run(args.workdir, trial, arguments.read_moved(args))
    if hosts.is_first():
        print_outcome(outcome, as_json=args.json)
    return 0
