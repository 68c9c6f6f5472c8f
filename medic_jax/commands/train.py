"""`medic train` runs an experiment from its config, or resumes it."""

import argparse
import shlex
from pathlib import Path

from medic_jax.commands import arguments
from medic_jax.commands.prepare import read_settings
from medic_jax.commands.summary import print_outcome
from medic_jax.config.settings import Settings
from medic_jax.experiment.run import run_experiment
from medic_jax.runtime import hosts


def run(args: argparse.Namespace) -> int:
    workdir = (args.workdir or Path("runs", Path(args.config.partition(":")[0]).stem)).expanduser()
    return run_and_print(read_settings(args, workdir), workdir, as_json=args.json)


def run_and_print(settings: Settings, workdir: Path, *, as_json: bool) -> int:

    scored = run_experiment(settings, workdir)
    if not hosts.is_first():
        return 0
    print_outcome(scored, as_json=as_json)
    if not as_json:
        print(f"Report:    {scored.run.report}")
        model = shlex.quote(str(workdir))
        print(f"Next:      {arguments.program()} caption BEFORE AFTER --model={model}")
    return 0
