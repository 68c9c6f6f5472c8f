"""Write a run's report.html again."""

import argparse
import json

from medic_jax.commands import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_run(parser)


def run(args: argparse.Namespace) -> int:
    from medic_jax.experiment.evaluate import reopen_run
    from medic_jax.report import write_report

    path = write_report(reopen_run(args.workdir, args.split, arguments.read_moved(args)))
    print(json.dumps({"report": str(path)}) if args.json else path)
    return 0
