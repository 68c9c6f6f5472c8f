"""`medic plan` says what a run needs, and how to make it fit."""

import argparse
import dataclasses
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from medic_jax.commands.parsers import ASSUMED_PAIRS
from medic_jax.config.flags import load_config
from medic_jax.datasets.custom.sizing import size_to_count
from medic_jax.errors import UserError
from medic_jax.experiment.planning import data
from medic_jax.experiment.planning.hours import in_words
from medic_jax.experiment.planning.job import Job
from medic_jax.experiment.planning.machine import Machine
from medic_jax.experiment.planning.needs import GB, Needs, estimate
from medic_jax.experiment.resolve import resolve
from medic_jax.experiment.sweeps.runs import as_flags
from medic_jax.io.files import format_size
from medic_jax.io.table_formats import format_table
from medic_jax.storage.run_folder import RunFolder


def run(args: argparse.Namespace) -> int:
    machine = read_machine(args)
    needs = estimate([_read_job(args, machine)], machine)
    print(json.dumps(dataclasses.asdict(needs)) if args.json else describe(needs))
    return 0


def read_machine(args: argparse.Namespace) -> Machine:
    """Returns this machine, with whatever the flags describe in place of its own."""
    machine = Machine.local()
    if args.device_memory_gb:
        machine = machine.with_cards(args.devices or 1, args.device_memory_gb * GB)
    elif args.devices:
        raise UserError("--devices needs the size of each. Add it, as in --device_memory_gb=24.")
    given = {"host_memory": args.host_memory_gb, "disk": args.disk_gb}
    sizes: dict[str, Any] = {name: int(size * GB) for name, size in given.items() if size}
    return dataclasses.replace(machine, **sizes)


def _read_job(args: argparse.Namespace, machine: Machine) -> Job:
    config = load_config(args.config, args.overrides)
    if config.get("data.name") == "custom" and not config.get("data.source"):
        size = data.assumed_size(args.pairs or ASSUMED_PAIRS)
        sized = size_to_count(size.pairs[0], data.CAPTION_WORDS, machine.devices)
        return Job(resolve(config, sized=sized), size, args.workdir or Path("runs"))
    if args.pairs:
        raise UserError("--pairs stands in for the manifest of --config=custom. Leave it out.")
    settings = resolve(config, args.workdir)
    if settings.model.locates:
        raise UserError(
            "plan does not cover the model for photographs. docs/photos.md has its needs."
        )
    if not args.workdir:
        return Job(settings, data.data_size(settings.data), Path("runs"))
    folder = RunFolder(args.workdir)
    folder.check_settings(settings)
    return Job(settings, data.data_size(settings.data), args.workdir, folder.saved_steps())


def describe(needs: Needs) -> str:
    def size(key: str, gigabytes: float | str | None) -> str:
        text = format_size(int(float(gigabytes) * GB)) if gigabytes is not None else "the host's"
        return f"about {text}" if key in needs.estimates else text

    def time(hours: float) -> str:
        return f"about {in_words(hours * 3600)}"

    def figure(title: str, key: str, limit: str = "") -> list[str]:
        return [title, size(key, getattr(needs, key)), limit and size("", needs.machine[limit])]

    parts = {kind: x for kind, x in needs.disk_gb_by_kind.items() if x}
    rows = [
        figure("Disk", "disk_gb"),
        *([f"  {_words(kind)}", size(kind, x), ""] for kind, x in parts.items()),
        figure("Disk, less what is there", "new_disk_gb", "free_disk_gb"),
        figure("Host memory", "host_memory_gb", "host_memory_gb"),
        figure(f"Device memory on {needs.machine['devices']}", *["device_memory_gb"] * 2),
        [f"Time on this machine, {needs.machine['timed_on']}", time(needs.hours), ""],
        *([f"  {stage}", time(x), ""] for stage, x in needs.hours_by_stage.items() if x),
    ]
    table = "\n".join(map(str.rstrip, format_table(["", "Needed", "Available"], rows).split("\n")))
    features = size("training_features_gb", needs.training_features_gb)
    notes = [
        f"The training features take {features}, and {_place(needs.features_on_device)}.",
        'Figures with "about" are estimates. The time leaves out downloads.',
        *needs.assumptions,
    ]
    return "\n\n".join([table, "\n".join(notes), "\n".join(_verdict(needs))])


def _verdict(needs: Needs) -> Iterator[str]:
    if needs.fits:
        yield "It fits."
        return
    for name, reason in needs.shortfalls.items():
        yield f"There is too little {'disk space' if name == 'disk' else _words(name)}. {reason}"
    if "disk" in needs.shortfalls:
        yield "MEDIC_CACHE_DIR moves the cache to another disk, and changes no result."
    if not (remedy := needs.remedy):
        yield "No setting that was tried makes it fit. Choose a smaller model or a larger machine."
        return
    yield f"It fits with:\n\n  {shlex.join(as_flags(remedy.settings))}\n"
    yield (
        f"It then needs about {remedy.disk_gb:.1f} GB of disk, {remedy.host_memory_gb:.1f} GB of "
        f"host memory and {remedy.device_memory_gb:.1f} GB on a device, and the features "
        f"{_place(remedy.features_on_device)}."
    )
    changed = " and ".join(remedy.changes_results)
    yield f"The results change with {changed}." if changed else "The trained model is the same."


def _words(key: str) -> str:
    return key.replace("_", " ")


def _place(on_device: bool) -> str:
    return "stay on the device" if on_device else "are streamed from the disk"
