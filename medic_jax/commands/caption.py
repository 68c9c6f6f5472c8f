"""`medic caption` captions image pairs and writes the results."""

import argparse
import collections
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from medic_jax.commands import arguments, caption_formats, caption_output
from medic_jax.commands.caption_inputs import Pair, list_pairs
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.io.sources import Named
from medic_jax.runtime import exhaustion
from medic_jax.text.taxonomy import CLEVR

if TYPE_CHECKING:
    from medic_jax.api import Captioner

logger = logging.getLogger(__name__)

_BATCH_SIZE = 16
MAX_REPORT_PAIRS = 10_000


def run(args: argparse.Namespace) -> int:
    pairs, alone = list_pairs(args)
    form = _choose_format(args, alone)
    if args.word_maps and not alone:
        raise UserError("--word_maps draws one pair. Give two images, BEFORE and AFTER.")
    if args.corrections and not args.report:
        raise UserError("--corrections fills in the review page. Name one with --report=FILE.")
    if args.report:
        _check_report(args, len(pairs))
    with caption_output.claim(args) as journal:
        from medic_jax.api import Captioner  # Loads JAX, so check the inputs first.

        corrections = {}
        if args.report:  # The report's modules are slow to import.
            from medic_jax.commands.caption_corrections import read_corrections

            corrections = read_corrections(args)
        captioner = Captioner.load(args.model, **arguments.captioner_options(args))
        if args.word_maps:
            options = {"beam_size": args.beam_size, "sensitivity": args.sensitivity}
            captioner.save_word_maps(
                args.word_maps, *pairs[0].paths, ignore=pairs[0].ignore, **options
            )
        records = _resumed_records(captioner, pairs, journal, args)
        if alone:  # Its error ends the command before any output is begun.
            if "error" in (record := next(records)):
                raise UserError(record["error"])
            records = iter([record])
        counts = _write(records, captioner, pairs, corrections, form, alone, args)
    _summarise(counts, len(pairs), alone)
    return 1 if counts["failed"] else 3 if args.exit_code and counts["changed"] else 0


def _resumed_records(
    captioner: "Captioner",
    pairs: list[Pair],
    journal: caption_output.Journal,
    args: argparse.Namespace,
) -> Iterator[dict[str, Any]]:
    """Each pair's record: from the journal if an interrupted command made it, or else new."""
    keys = _journal_keys(pairs, args)
    if finished := journal.resume(keys):
        logger.info("Resuming: %d of %d pairs are done.", len(finished), len(pairs))
    remaining = {n: pair for n, pair in enumerate(pairs, 1) if keys[n - 1] not in finished}
    fresh = _records(captioner, remaining, len(pairs), args)
    for key in keys:
        record = finished.get(key) or next(fresh)
        if key not in finished and "error" not in record:
            journal.add(key, record)
        yield record


def _write(
    records: Iterator[dict[str, Any]],
    captioner: "Captioner",
    pairs: list[Pair],
    corrections: dict[str, dict[str, Any]],
    form: str,
    alone: bool,
    args: argparse.Namespace,
) -> collections.Counter[str]:
    """Prints each record as it comes, writes the review page, and counts the verdicts."""
    # With or without `shapes` beside it, `photos` gives a table the same columns.
    types = (CLEVR if captioner.photos_name else captioner.taxonomy).names
    more_types = [name for name in captioner.types if name not in types]
    counts, reported = collections.Counter[str](), []
    with caption_output.open_output(args.output, form) as output:
        if form == "csv":
            print(caption_formats.csv_header(types, more_types), file=output)
        for record in records:
            line = caption_formats.format_record(record, form, types, more_types, alone=alone)
            print(line, file=output, flush=True)
            counts.update([_verdict(record), *["unfamiliar"] * bool(record.get("unfamiliar"))])
            if args.report:
                reported.append(record)
        if args.report:  # Before `--output` is complete, so the same command can still resume.
            from medic_jax.report.review import write_review  # Only --report needs it.

            logger.info("Writing %s.", args.report)
            write_review(
                args.report,
                reported,
                [pair.paths for pair in pairs],
                (*types, *more_types),
                lambda row: _shown(captioner, pairs[row], reported[row]),
                model=args.model or "photos",
                corrections=corrections,
            )
    return counts


def _summarise(counts: collections.Counter[str], total: int, alone: bool) -> None:
    from medic_jax.api import UNFAMILIAR

    if counts["unfamiliar"]:
        share = "" if alone else f"{counts['unfamiliar']:,} of {total:,} pairs are flagged. "
        logger.warning("%s%s", share, UNFAMILIAR)
    if not alone:
        tally = ", ".join(f"{counts[name]} {name}" for name in ("changed", "unchanged", "failed"))
        logger.info("%d pair%s: %s.", total, "s" * (total > 1), tally)


def _verdict(record: dict[str, Any]) -> str:
    """A pair counts as changed if the model cannot tell."""
    return (
        "failed" if "error" in record else "unchanged" if record["changed"] is False else "changed"
    )


def _shown(captioner: "Captioner", pair: Pair, record: dict[str, Any]) -> tuple[Image, Image]:
    return captioner.read_pair(*pair.paths, pages=record["pages"], ignore=pair.ignore)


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


def _journal_keys(pairs: list[Pair], args: argparse.Namespace) -> list[str]:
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
    captioner: "Captioner", pairs: dict[int, Pair], total: int, args: argparse.Namespace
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
