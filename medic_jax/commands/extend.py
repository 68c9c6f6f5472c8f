"""`medic extend` teaches a model new data or change types."""

import argparse
import dataclasses
from pathlib import Path

from medic_jax.commands import extend_photos, train
from medic_jax.config import base
from medic_jax.config.checks import as_declared, as_dict
from medic_jax.config.flags import apply_overrides, load_config
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.storage.locating import built_in_name, is_repository, locate_model
from medic_jax.storage.plugin_record import MODEL_PARTS, WITH_DATA
from medic_jax.storage.run_folder import RunFolder


def run(args: argparse.Namespace) -> int:
    if not (args.model or args.config):
        raise UserError("Name a model with --model, or new data for the bundled one with --config.")

    folder = locate_model(args.model)
    config = load_config(args.config) if args.config else None  # This imports its plug-ins.
    folder.plugins.require(MODEL_PARTS if config else (*WITH_DATA, "loss"))
    stored = folder.read_settings()
    old = as_dict(as_declared(stored))
    del old["plugins"]  # Whoever made the folder must not choose what we import.
    installed = args.model is None or built_in_name(args.model) or is_repository(args.model)
    source = (
        Path("runs", Path(args.model or "bundled").name) if installed else folder.path
    ).resolve()
    workdir = args.workdir or source.with_name(f"{source.name}_extended")
    if workdir.resolve() == source:
        raise UserError("The extended model is a new run. Name another folder with --workdir.")
    if stored.model.locates:
        return extend_photos.run(args, config or base.get_config(), folder, workdir.expanduser())

    if config:
        base.add_plugins(config)
        config.update({"model": old["model"], "features": old["features"]})
        config.data.multi_change |= old["data"]["multi_change"]
    else:
        config = base.get_config()
        config.update(old)
        config.data.leave_out = config.data.reassign = ""
    config.train.start_from = str(folder.path)
    config.train.freeze = "nothing" if args.fine_tune else _default_freeze(RunFolder(workdir))
    config = apply_overrides(config, args.overrides)
    if args.fine_tune and config.train.freeze != "nothing":
        raise UserError("--fine_tune trains every weight. Leave out either it or train.freeze.")
    settings = resolve(config, workdir)
    # The automatic learning rate assumes a model sized to the new data, so cap it at the old one.
    if config.optimizer.learning_rate is None:
        rate = min(settings.optimizer.learning_rate, old["optimizer"]["learning_rate"])
        optimizer = dataclasses.replace(settings.optimizer, learning_rate=rate)
        settings = dataclasses.replace(settings, optimizer=optimizer)

    return train.run_and_print(settings, workdir, as_json=args.json, callback=args.callback)


def _default_freeze(run: RunFolder) -> str:
    """An extension that has a checkpoint resumes with the weights frozen that it began with."""
    return run.read_settings().train.freeze if run.saved_steps() else "old_experts"
