"""`medic train` runs an experiment from its config, or resumes it."""

import argparse
import shlex
from pathlib import Path

from medic_jax.commands import arguments
from medic_jax.commands.callback import load_callback
from medic_jax.commands.prepare import read_settings
from medic_jax.commands.summary import print_located, print_outcome
from medic_jax.config.settings import Settings
from medic_jax.experiment.photos_run import run_photos
from medic_jax.experiment.run import run_experiment
from medic_jax.runtime import hosts


def run(args: argparse.Namespace) -> int:
    workdir = (args.workdir or Path("runs", Path(args.config.partition(":")[0]).stem)).expanduser()
    settings = read_settings(args, workdir)
    return run_and_print(settings, workdir, as_json=args.json, callback=args.callback)


def run_and_print(settings: Settings, workdir: Path, *, as_json: bool, callback: str = "") -> int:
    # The callback's file may open a session with a tracking service, so one host alone runs it.
    function = load_callback(callback) if callback and hosts.is_first() else None
    if settings.model.locates:
        results = run_photos(settings, workdir, function)
        if hosts.is_first():
            print_located(results, "test", as_json=as_json)
    else:
        scored = run_experiment(settings, workdir, function)
        if hosts.is_first():
            print_outcome(scored, as_json=as_json)
            if not as_json:
                print(f"Report:    {scored.run.report}")
    if hosts.is_first() and not as_json:
        model = shlex.quote(str(workdir))
        print(f"Next:      {arguments.program()} caption BEFORE AFTER --model={model}")
    return 0
