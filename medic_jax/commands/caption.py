"""`medic caption` captions image pairs and writes the results."""

import argparse
import collections
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL.Image import Image

from medic_jax.commands import arguments, caption_formats, caption_output
from medic_jax.datasets.folder_pairs import match_folders
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.io.columns import Reading
from medic_jax.io.ignored import Area, parse_ignore, read_mask
from medic_jax.io.images import read_image_bytes
from medic_jax.io.pages import Pages
from medic_jax.io.sources import Named, named
from medic_jax.runtime import exhaustion
from medic_jax.text.taxonomy import CLEVR

if TYPE_CHECKING:
    from medic_jax.api import Captioner

logger = logging.getLogger(__name__)

_BATCH_SIZE = 16
MAX_REPORT_PAIRS = 10_000


class _Pair(NamedTuple):
    names: tuple[str, str]
    paths: tuple[Path, Path]
    error: str = ""
    id: str = ""
    ignore: tuple[Area, ...] = ()


def run(args: argparse.Namespace) -> int:
    pairs, alone = _list_pairs(args)
    shared = _read_ignore(args.ignore)
    pairs = [pair._replace(ignore=shared + pair.ignore) for pair in pairs]
    form = _choose_format(args, alone)
    if args.word_maps and not alone:
        raise UserError("--word_maps draws one pair. Give two images, BEFORE and AFTER.")
    if args.report:
        _check_report(args, len(pairs))
    with caption_output.claim(args) as journal:
        from medic_jax.api import UNFAMILIAR, Captioner  # Loads JAX, so check the inputs first.

        captioner = Captioner.load(args.model, **arguments.captioner_options(args))
        if args.word_maps:
            options = {"beam_size": args.beam_size, "sensitivity": args.sensitivity}
            captioner.save_word_maps(args.word_maps, *pairs[0].paths, ignore=shared, **options)
        # With or without `shapes` beside it, `photos` gives a table the same columns.
        types = (CLEVR if captioner.photos_name else captioner.taxonomy).names
        more_types = [name for name in captioner.types if name not in types]
        counts = collections.Counter[str]()
        keys = _journal_keys(pairs, args)
        if finished := journal.resume(keys):
            logger.info("Resuming: %d of %d pairs are done.", len(finished), len(pairs))
        remaining = {n: pair for n, pair in enumerate(pairs, 1) if keys[n - 1] not in finished}
        fresh = _records(captioner, remaining, len(pairs), args)
        if alone and not finished:  # Its error ends the command before any output is begun.
            if "error" in (record := next(fresh)):
                raise UserError(record["error"])
            fresh = iter([record])
        reported = []
        with caption_output.open_output(args.output, form) as output:
            if form == "csv":
                print(caption_formats.csv_header(types, more_types), file=output)
            for key in keys:
                record = finished.get(key) or next(fresh)
                if key not in finished and "error" not in record:
                    journal.add(key, record)
                line = caption_formats.format_record(record, form, types, more_types, alone=alone)
                print(line, file=output, flush=True)
                counts.update([_verdict(record), *["unfamiliar"] * bool(record.get("unfamiliar"))])
                if args.report:
                    reported.append(record)
            if args.report:  # Before `--output` is complete, so the same command can still resume.
                from medic_jax.report.review import write_review  # Only --report needs it.

                logger.info("Writing %s.", args.report)
                paths = [pair.paths for pair in pairs]
                write_review(
                    args.report,
                    reported,
                    paths,
                    (*types, *more_types),
                    lambda row: _shown(captioner, pairs[row], reported[row]),
                )

    if counts["unfamiliar"]:
        share = "" if alone else f"{counts['unfamiliar']:,} of {len(pairs):,} pairs are flagged. "
        logger.warning("%s%s", share, UNFAMILIAR)
    if not alone:
        tally = ", ".join(f"{counts[name]} {name}" for name in ("changed", "unchanged", "failed"))
        logger.info("%d pair%s: %s.", len(pairs), "s" * (len(pairs) > 1), tally)
    return 1 if counts["failed"] else 3 if args.exit_code and counts["changed"] else 0


def _verdict(record: dict[str, Any]) -> str:
    """A pair counts as changed if the model cannot tell."""
    return (
        "failed" if "error" in record else "unchanged" if record["changed"] is False else "changed"
    )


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


def _shown(captioner: "Captioner", pair: _Pair, record: dict[str, Any]) -> tuple[Image, Image]:
    return captioner.read_pair(*pair.paths, pages=record["pages"], ignore=pair.ignore)


def _list_pairs(args: argparse.Namespace) -> tuple[list[_Pair], bool]:
    """Returns the pairs, and whether the user named a single pair on the command line."""
    if not (args.after and not args.pairs) and not (args.pairs and not args.before):
        raise UserError("Give two images or two folders, BEFORE and AFTER, or else --pairs=FILE.")
    paths = (arguments.path(args.before), arguments.path(args.after)) if args.after else None
    if paths and not all(path.is_dir() for path in paths):
        for path in paths:  # Report an unreadable image before the model is loaded.
            Pages(named(path), keep_bands=bool(args.bands))
            read_image_bytes(path)
        return [_Pair((args.before, args.after), paths)], True

    if paths:
        outputs = [args.heat_maps, args.report, args.output]
        outputs.append(args.output and caption_output.partial(args.output))
        if not (found := match_folders(*paths, ignore=list(filter(None, outputs)))):
            raise UserError(f"There are no images in {paths[0]} and {paths[1]}.")
        return [_Pair((str(a), str(b)), (a, b), error, id) for id, a, b, error in found], False

    from medic_jax.datasets.manifest import read_manifest  # Only --pairs needs it.

    reading = Reading(args.columns, args.encoding)
    if not (entries := read_manifest(args.pairs, needs_captions=False, reading=reading)):
        raise UserError(f"There are no images in {args.pairs}.")
    lacking = "{} does not name both images."
    return [
        _Pair(e.names, e.paths, "" if all(e.names) else lacking.format(e.place), e.id, e.ignore)
        for e in entries
    ], False


def _choose_format(args: argparse.Namespace, alone: bool) -> str:
    if args.json and args.format not in (None, "jsonl"):
        raise UserError(f"--json and --format={args.format} disagree. Give one of them.")
    if args.output and args.output.suffix.lower() == ".json" and not (args.format or args.json):
        raise UserError("The records are JSON Lines, one on each line. Name the file .jsonl.")
    by_suffix = args.output and caption_formats.BY_SUFFIX.get(args.output.suffix.lower())
    return "jsonl" if args.json else args.format or by_suffix or ("text" if alone else "jsonl")


def _check_report(args: argparse.Namespace, count: int) -> None:
    if args.report.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report writes a web page, so name it .html, not {args.report.name}.")
    if args.output and args.output.resolve() == args.report.resolve():
        raise UserError("--report and --output name the same file. Give each its own.")
    if count > MAX_REPORT_PAIRS:
        raise UserError(
            f"There are {count:,} pairs, and a page holds at most {MAX_REPORT_PAIRS:,}. Caption "
            "them in several parts, or leave out --report."
        )


def _journal_keys(pairs: list[_Pair], args: argparse.Namespace) -> list[str]:
    """Returns a hash for each pair of everything that its record depends on."""
    if not (args.output or args.heat_maps or args.report):
        return [""] * len(pairs)
    shared = caption_output.model_stamp(args), str(args.heat_maps), len(str(len(pairs)))
    keys = []
    for number, pair in enumerate(pairs):
        masks = [
            x.source for x in pair.ignore if isinstance(x, Named) and isinstance(x.source, Path)
        ]
        stamps = caption_output.stamps([*pair.paths, *masks])
        keys.append(
            files.fingerprint([shared, number, pair.id, pair.names, str(pair.ignore), stamps])
        )
    return keys


def _records(
    captioner: "Captioner", pairs: dict[int, _Pair], total: int, args: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    """Captions `pairs`, which are keyed by their numbers among all `total` pairs."""
    outcomes = captioner.attempt(
        ((*pair.paths, pair.ignore) for pair in pairs.values() if not pair.error),
        batch_size=min(_BATCH_SIZE, 1 << (total - 1).bit_length()),  # Limits recompilation.
        beam_size=args.beam_size,
        heat_maps=bool(args.heat_maps),
        sensitivity=args.sensitivity,
    )
    for number, pair in pairs.items():
        outcome = UserError(pair.error) if pair.error else next(outcomes)
        record = {"id": pair.id} if pair.id else {}
        record |= {"before": pair.names[0], "after": pair.names[1]}
        if isinstance(outcome, UserError):
            yield {**record, "error": str(outcome)}
            continue
        record |= outcome.to_json()
        if args.heat_maps:
            from medic_jax.captioning.drawing import draw_result  # It loads JAX.

            stem = re.sub(r"[^\w-]", "_", pair.paths[1].stem)[:40]
            image = args.heat_maps / f"{number:0{len(str(total))}}_{stem}.png"
            with exhaustion.writing_to(image):
                draw_result(*_shown(captioner, pair, record), outcome).save(image)
            record["picture"] = str(image)
        yield record
