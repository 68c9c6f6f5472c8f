"""`medic score` scores a predictions file against reference captions."""

import argparse
import json
import logging
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError, unknown_choice
from medic_jax.evaluation.answer_key import SEVERAL_TYPES, read_both_sides
from medic_jax.evaluation.change_aware import score_with_types
from medic_jax.evaluation.matching import match_records
from medic_jax.evaluation.metrics import METRICS, small_corpus_warnings
from medic_jax.evaluation.sentences import Printed
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.io.columns import Reading
from medic_jax.io.table_formats import format_table

logger = logging.getLogger(__name__)

_NO_RULES = "No rules read these types from the references. Choose rules with --taxonomy."


def run(args: argparse.Namespace) -> int:
    if bool(args.clip) != bool(args.pairs):
        raise UserError("CLIPScore needs both --clip=MODEL and --pairs=FILE. Add the other.")
    metrics = chosen_metrics(args.metrics, default=METRICS)
    reading = Reading(args.columns, args.encoding)
    (predictions,), key = read_both_sides(
        [args.predictions], args.references, args.types, args.taxonomy, args.multi_change, reading
    )
    matched = match_records(predictions, key.names, args.unmatched)
    key = key.only(matched.captions)
    clip_score = _clip_score(args.clip, args.pairs, matched.captions) if args.clip else {}

    spice = SpiceSetup(args.spice_jars, args.spice_java)
    result = score_with_types(
        matched.captions, key.references, key.types, key.type_order, metrics, spice
    )
    result["scores"] |= clip_score
    judged = key.judge(matched.captions)
    result |= {"change_accuracy": judged.change, "type_accuracy": judged.type}
    if judged.type is None:
        reason = _NO_RULES if key.types else "The pairs have no types. Add --types or --taxonomy."
        result["skipped"] |= dict.fromkeys(("change_accuracy", "type_accuracy"), reason)

    warnings = [*matched.warnings, *key.warnings()]
    if "CIDEr" in metrics:
        rows = Printed.of(result).rows
        warnings += small_corpus_warnings({name: row["count"] for name, row in rows})
    result |= {"taxonomy": key.taxonomy, "ids": matched.problems, "warnings": warnings}
    for warning in warnings:
        logger.warning("%s", warning)
    if args.json:
        print(json.dumps(result))
    else:
        _print(result, metrics)
        if key.multi_change and key.types:
            print(SEVERAL_TYPES)
    return 0


def _clip_score(model: str, manifest: Path, captions: dict[str, str]) -> dict[str, float]:
    from medic_jax.evaluation.clip_score import after_images, clip_scores  # Loads JAX.

    scores = clip_scores(model, captions, after_images(manifest, captions))
    return {"CLIPScore": statistics.fmean(scores.values())}


def _print(result: dict[str, Any], asked: list[str]) -> None:
    columns = [name for name, value in result["scores"].items() if value is not None]
    printed, header = Printed.of(result), ["", "pairs", *columns]
    if printed.lead:
        print(printed.headline, end="\n\n")
        columns, header = [*columns, "exact_match"], [*header, "exact, %"]
    rows = [[name, row["count"], *map(row.get, columns)] for name, row in printed.rows]
    print(format_table(header, rows), end="\n\n")
    if result["type_accuracy"] is not None:
        print(
            f"Change accuracy {result['change_accuracy']:.1f}%, type accuracy "
            f"{result['type_accuracy']:.1f}%, by the {result['taxonomy']} rules."
        )
    elif result["per_type"]:
        print(f"No accuracies: {_NO_RULES}")
    if "CIDEr" in columns:
        print("CIDEr is CIDEr-D.", *(textwrap.fill(x, 100) for x in printed.notes), sep="\n")
    for name, reason in result["skipped"].items():
        if name in asked:
            print(f"No {name}: {reason}")


def chosen_metrics(text: str | None, default: Sequence[str]) -> list[str]:
    """Parses a list of metrics such as `bleu,cider`, ignoring case and punctuation."""

    def key(name: str) -> str:
        return "".join(filter(str.isalnum, name.upper()))

    known = {key(name): [name] for name in METRICS}
    known |= {"BLEU": list(METRICS[:4]), "ROUGE": ["ROUGE-L"], "CIDERD": ["CIDEr"]}
    chosen = []
    for name in (text or "").replace(",", " ").split() or default:
        if key(name) not in known:
            raise unknown_choice("metric", name, ["BLEU", *METRICS])
        chosen += known[key(name)]
    return chosen
