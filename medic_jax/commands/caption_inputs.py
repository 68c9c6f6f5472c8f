"""The pairs that `medic caption` is given: two files, two folders or a manifest."""

import argparse
import logging
from pathlib import Path
from typing import NamedTuple

from medic_jax.commands import arguments, caption_output
from medic_jax.datasets.folder_pairs import match_folders
from medic_jax.errors import UserError
from medic_jax.io.columns import Reading
from medic_jax.io.ignored import Area, parse_ignore, read_mask
from medic_jax.io.images import read_image_bytes
from medic_jax.io.pages import Pages
from medic_jax.io.sources import Named, named

logger = logging.getLogger(__name__)


class Pair(NamedTuple):
    names: tuple[str, str]
    paths: tuple[Path, Path]
    error: str = ""
    id: str = ""
    ignore: tuple[Area, ...] = ()


def list_pairs(args: argparse.Namespace) -> tuple[list[Pair], bool]:
    """Returns the pairs, and whether the user named a single pair on the command line."""
    pairs, alone = _named_pairs(args)
    shared = _read_ignore(args.ignore)
    return [pair._replace(ignore=shared + pair.ignore) for pair in pairs], alone


def _named_pairs(args: argparse.Namespace) -> tuple[list[Pair], bool]:
    if not (args.after and not args.pairs) and not (args.pairs and not args.before):
        raise UserError("Give two images or two folders, BEFORE and AFTER, or else --pairs=FILE.")
    if args.root and not (args.pairs or args.corrections):
        raise UserError("--root is for a manifest's paths. Give --pairs or --corrections with it.")
    paths = (arguments.path(args.before), arguments.path(args.after)) if args.after else None
    if paths and not all(path.is_dir() for path in paths):
        for path in paths:  # Report an unreadable image before the model is loaded.
            Pages(named(path), keep_bands=bool(args.bands))
            read_image_bytes(path)
        return [Pair((args.before, args.after), paths)], True

    if paths:
        outputs = [args.heat_maps, args.report, args.output]
        outputs.append(args.output and caption_output.partial(args.output))
        if not (found := match_folders(*paths, ignore=list(filter(None, outputs)))):
            raise UserError(f"There are no images in {paths[0]} and {paths[1]}.")
        return [Pair((str(a), str(b)), (a, b), error, id) for id, a, b, error in found], False

    from medic_jax.datasets.manifest import read_manifest  # Only --pairs needs it.

    reading = Reading(args.columns, args.encoding, root=args.root)
    if not (entries := read_manifest(args.pairs, needs_captions=False, reading=reading)):
        raise UserError(f"There are no images in {args.pairs}.")
    if not any(path.is_file() for entry in entries for path in entry.paths):
        logger.warning(
            "None of the images in %s is in %s. Name the folder that their paths start from with "
            "--root=DIR.",
            *(args.pairs, args.root or "its folder"),
        )
    lacking = "{} does not name both images."
    return [
        Pair(e.names, e.paths, "" if all(e.names) else lacking.format(e.place), e.id, e.ignore)
        for e in entries
    ], False


def _read_ignore(flags: list[str] | None) -> tuple[Area, ...]:
    """Reports a bad box or an unreadable mask before the model is loaded."""
    areas = tuple(
        area._replace(source=arguments.path(area.name)) if isinstance(area, Named) else area
        for area in parse_ignore(flags)
    )
    for area in areas:
        if isinstance(area, Named):
            read_mask(area)
    return areas
