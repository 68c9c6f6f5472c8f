"""`medic report` rewrites a run's HTML report."""

import argparse
import json

from medic_jax.commands.evaluate import read_moved
from medic_jax.experiment.evaluate import reopen_run
from medic_jax.report import write_report


def run(args: argparse.Namespace) -> int:

    path = write_report(reopen_run(args.workdir, args.split, read_moved(args)))
    print(json.dumps({"report": str(path)}) if args.json else path)
    return 0
