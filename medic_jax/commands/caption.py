"""`medic caption` captions image pairs and writes the results."""

import argparse
import collections
import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from medic_jax.commands import arguments, caption_formats
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.io.images import read_image_bytes

if TYPE_CHECKING:
    from medic_jax.api import Captioner

logger = logging.getLogger(__name__)

_BATCH_SIZE = 16


class _Pair(NamedTuple):
    names: tuple[str, str]
    paths: tuple[Path, Path]
    error: str = ""
    id: str = ""


def run(args: argparse.Namespace) -> int:
    pairs, alone = _list_pairs(args)
    form = _choose_format(args, alone)
    if args.output and args.output.exists():
        raise UserError(f"{args.output} exists. Delete it, or name another with --output.")
    if args.heat_maps:
        files.check_vacant(args.heat_maps, "--heat_maps")

    from medic_jax.api import UNFAMILIAR, Captioner  # Loads JAX, so check the inputs first.

    captioner = Captioner.load(
        args.model,
        weights=args.weights,
        objects=args.objects,
        bands=args.bands,
        value_range=args.value_range,
    )
    if alone:  # It may lack one of the model's bands.
        captioner.read_pair(*pairs[0].paths)
    types, counts = captioner.taxonomy.names, collections.Counter[str]()
    more_types = captioner.types[len(types) :]
    with _open(args.output, form) as output:
        if form == "csv":
            print(caption_formats.csv_header(types, more_types), file=output)
        for record in _records(captioner, pairs, args):
            line = caption_formats.format_record(record, form, types, more_types, alone=alone)
            print(line, file=output, flush=True)
            counts.update(key for key in ("error", "unfamiliar") if record.get(key))

    if counts["unfamiliar"]:
        share = "" if alone else f"{counts['unfamiliar']:,} of {len(pairs):,} pairs are flagged. "
        logger.warning("%s%s", share, UNFAMILIAR)
    if counts["error"]:
        logger.warning("%d of %d pairs could not be read.", counts["error"], len(pairs))
    return 1 if counts["error"] else 0


def _list_pairs(args: argparse.Namespace) -> tuple[list[_Pair], bool]:
    """Returns the pairs, and whether the user named a single pair on the command line."""
    if not (args.after and not args.pairs) and not (args.pairs and not args.before):
        raise UserError("Give two images or two folders, BEFORE and AFTER, or else --pairs=FILE.")
    paths = (arguments.path(args.before), arguments.path(args.after)) if args.after else None
    if paths and not all(path.is_dir() for path in paths):
        for path in paths:  # Report an unreadable image before the model is loaded.
            read_image_bytes(path)
        return [_Pair((args.before, args.after), paths)], True

    from medic_jax.datasets.manifest import pair_folders, read_manifest  # One pair needs neither.

    entries = pair_folders(*paths) if paths else read_manifest(args.pairs, needs_captions=False)
    if not entries:
        raise UserError(
            f"There are no images in {args.pairs or ' and '.join(map(str, paths or ()))}."
        )
    return [
        _Pair(
            e.names, e.paths, "" if all(e.names) else f"{e.place} does not name both images.", e.id
        )
        for e in entries
    ], False


def _choose_format(args: argparse.Namespace, alone: bool) -> str:
    if args.json and args.format not in (None, "jsonl"):
        raise UserError(f"--json and --format={args.format} disagree. Give one of them.")
    if args.output and args.output.suffix.lower() == ".json" and not (args.format or args.json):
        raise UserError("The records are JSON Lines, one on each line. Name the file .jsonl.")
    by_suffix = args.output and caption_formats.BY_SUFFIX.get(args.output.suffix.lower())
    return "jsonl" if args.json else args.format or by_suffix or ("text" if alone else "jsonl")


@contextlib.contextmanager
def _open(path: Path | None, form: str) -> Iterator[TextIO]:
    """Opens stdout, or a `.partial` file that is renamed to `path` once it is complete."""
    if path is None:
        yield sys.stdout
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    # Without a byte order mark, Excel reads UTF-8 as Windows-1252.
    encoding = "utf-8-sig" if form == "csv" else "utf-8"
    with partial.open("w", encoding=encoding, errors="backslashreplace") as file:
        yield file
    partial.rename(path)


def _records(
    captioner: "Captioner", pairs: list[_Pair], args: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    outcomes = captioner.attempt(
        (pair.paths for pair in pairs if not pair.error),
        batch_size=min(_BATCH_SIZE, 1 << (len(pairs) - 1).bit_length()),  # Limits recompilation.
        beam_size=args.beam_size,
        heat_maps=bool(args.heat_maps),
    )
    for number, pair in enumerate(pairs, 1):
        outcome = UserError(pair.error) if pair.error else next(outcomes)
        record = {"id": pair.id} if pair.id else {}
        record |= {"before": pair.names[0], "after": pair.names[1]}
        if isinstance(outcome, UserError):
            yield {**record, "error": str(outcome)}
            continue
        record |= outcome.to_json()
        if outcome.heat_maps is not None:
            from medic_jax.captioning.drawing import draw_result  # Only --heat_maps needs it.

            stem = re.sub(r"[^\w-]", "_", pair.paths[1].stem)[:40]
            image = args.heat_maps / f"{number:0{len(str(len(pairs)))}}_{stem}.png"
            args.heat_maps.mkdir(parents=True, exist_ok=True)
            draw_result(*captioner.read_pair(*pair.paths), outcome).save(image)
            record["picture"] = str(image)
        yield record
