"""`medic import` converts a PyTorch checkpoint into a run."""

import argparse
import json

from medic_jax.config import base, flags
from medic_jax.importing import importer
from medic_jax.importing.snapshot import Snapshot
from medic_jax.io import files
from medic_jax.models.parameters import count_parameters


def run(args: argparse.Namespace) -> int:
    files.check_vacant(args.workdir, "--workdir")
    snapshot = Snapshot.read(args.checkpoint)
    if args.config:
        config = flags.load_config(args.config, args.overrides)
    else:
        config = base.get_config()
        config.data.name = snapshot.dataset or config.data.name
        config = flags.apply_overrides(config, args.overrides)
    trained = importer.import_model(snapshot, args.vocabulary, config, args.types)
    importer.write_run(trained, args.checkpoint.name, args.workdir)

    settings, spec = trained.settings, trained.spec
    summary = {
        "workdir": str(args.workdir),
        "backbone": settings.model.backbone,
        "experts": list(spec.taxonomy.names) if settings.model.use_medic else [],
        "parameters": count_parameters(trained.params),
        "vocabulary_size": len(spec.vocabulary),
        "step": trained.step,
        "dataset": settings.data.name,
    }
    if args.json:
        print(json.dumps(summary))
        return 0
    for key, value in summary.items():
        shown = ", ".join(value) or "none" if isinstance(value, list) else value
        print(f"{key.replace('_', ' ').capitalize() + ':':<17}{shown}")
    return 0
