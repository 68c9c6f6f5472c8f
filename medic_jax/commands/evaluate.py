"""`medic eval` captions and scores one split with a finished run."""

import argparse

from medic_jax.commands.summary import print_located, print_outcome
from medic_jax.errors import UserError
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.evaluate import evaluate_run
from medic_jax.experiment.photos_run import evaluate_photos
from medic_jax.runtime import hosts
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import MovedFiles


def run(args: argparse.Namespace) -> int:
    trial = Trial(args.split, args.beam_size or 0, args.router_noise, args.label_leak)
    if RunFolder(args.workdir).read_settings().model.locates:
        if trial != Trial(args.split):
            raise UserError("A model for photographs takes --split, but no other way of testing.")
        if hosts.is_first():
            results = evaluate_photos(args.workdir, args.split, read_moved(args))
            print_located(results, args.split, as_json=args.json)
        return 0
    outcome = evaluate_run(args.workdir, trial, read_moved(args))
    if hosts.is_first():
        print_outcome(outcome, as_json=args.json)
    return 0


def read_moved(args: argparse.Namespace) -> MovedFiles:
    """Returns the new locations of the run's dataset, images, types and weights, from the flags."""
    source, types, root = (
        str(p.absolute()) if p else "" for p in (args.source, args.types, args.root)
    )
    return MovedFiles(source, types, args.weights, root)
