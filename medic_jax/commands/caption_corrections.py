"""The corrections that the review page of `medic caption --report` starts from."""

import argparse
from typing import Any

from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError
from medic_jax.io.columns import Reading
from medic_jax.report import review_files


def read_corrections(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Reads `--corrections`, or else those rows of `--pairs` that a review page wrote."""
    if not (source := args.corrections or args.pairs):
        return {}
    reading = Reading(args.columns if source == args.pairs else "", args.encoding, root=args.root)
    corrections: dict[str, dict[str, Any]] = {}
    for entry in read_manifest(source, needs_captions=bool(args.corrections), reading=reading):
        if not (entry.fingerprint or args.corrections):
            continue
        if not (entry.captions or entry.type or entry.regions):
            continue
        if not (entry.fingerprint or all(path.is_file() for path in entry.paths)):
            raise UserError(
                f"{entry.place}: {' or '.join(map(str, entry.paths))} is missing. Name the folder "
                "that the paths start from with --root=DIR."
            )
        correction = {
            "caption": next(iter(entry.captions), ""),
            "type": entry.type,
            "regions": entry.regions and [region._asdict() for region in entry.regions],
        }
        key = entry.fingerprint or review_files.fingerprint(entry.paths)
        corrections.setdefault(key, correction)
    return corrections
