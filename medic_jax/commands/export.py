"""`medic export` writes a model as a self-contained folder."""

import argparse
import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from medic_jax.commands import arguments
from medic_jax.io import files
from medic_jax.storage.drafts import new_folder
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.exporting import write_export
from medic_jax.storage.locating import locate_model
from medic_jax.storage.trained_model import MovedFiles, StoredModel


def run(args: argparse.Namespace) -> int:
    files.check_vacant(args.output, "--output")

    source = locate_model(args.model)
    trained = StoredModel[Any, Any].read(source, MovedFiles(weights=args.weights))
    if args.weights or Path(trained.settings.features.weights).is_absolute():
        trained.load_extractor()  # Fails if these are not the weights it was trained with.
    results = source.read_results(trained.step)
    with new_folder(args.output, "--output") as draft:
        export = write_export(draft, trained, results, source.read_memory())
        if source.familiar.exists():
            shutil.copyfile(source.familiar, export.familiar)

    size = sum(path.stat().st_size for path in args.output.rglob("*") if path.is_file())
    if args.json:
        print(json.dumps({"output": str(args.output), "step": trained.step, "bytes": size}))
        return 0
    print(f"Exported:  {args.output} (step {trained.step:,}, {size / 1e6:.1f} MB)")
    record = ExportFolder(args.output).plugins
    if flags := record.flags():
        print(f"Code:      {record.copies} holds your plug-in's source. Read it before sharing it.")
    model = f"{shlex.quote(str(args.output))} {flags}".strip()
    print(f"Next:      {arguments.program()} caption BEFORE AFTER --model={model}")
    return 0
