"""`medic label` infers change types from captions, by rules or with a language model."""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from medic_jax.commands.parsers import ENDPOINT_FLAGS
from medic_jax.config.settings import DISCOVER
from medic_jax.errors import UserError, abridge
from medic_jax.io import files
from medic_jax.io.caption_files import read_captions
from medic_jax.io.columns import Reading
from medic_jax.io.ids import id_key
from medic_jax.io.table_formats import format_table
from medic_jax.labeling import llm, rules
from medic_jax.labeling.pairs import (
    PairTypes,
    format_type_map,
    label_pairs,
    measure_accuracy,
    purity,
)
from medic_jax.labeling.prompts import PROMPTS
from medic_jax.labeling.type_map import read_free_type_map, read_type_map
from medic_jax.text.taxonomy import Taxonomy, Types

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    name = args.taxonomy.lower().replace("-", "_")
    taxonomy, endpoint = None if name == DISCOVER else rules.get_taxonomy(name), _endpoint(args)
    captions = read_captions(*args.captions, reading=Reading(args.columns, args.encoding))
    truth = _read_truth(args.truth, taxonomy, captions, args.encoding) if args.truth else None
    if args.output:
        _check_output(args.output, inputs=[*args.captions, *filter(None, [args.truth])])
    if taxonomy is None:
        return _discover(captions, truth, args)

    labeller, unanswered = rules.get_labeller(name), False
    if endpoint:
        labeller, unanswered = _ask_model(captions, taxonomy, endpoint)
    labels = label_pairs(captions, labeller, args.multi)
    if untyped := [pair for pair, types in labels.items() if not types]:
        message = "%d of %d pairs have no type, and would train the captions alone: %s."
        logger.warning(message, len(untyped), len(labels), abridge(untyped))

    if args.output:
        _save(args.output, labels)
        logger.info("Saved. Train on these types with --config.data.types=%s", args.output)
    if truth:
        _print_accuracy(labels, truth, taxonomy, args)
    elif args.json:
        print(format_type_map(labels), end="")
    else:
        _print_labels(labels, taxonomy, list_pairs=not args.output)
    return 1 if unanswered else 0


def _discover(
    captions: Mapping[str, Sequence[str]], truth: PairTypes | None, args: argparse.Namespace
) -> int:
    if args.multi or args.endpoint:
        raise UserError(f"--taxonomy={DISCOVER} takes neither --multi nor --endpoint.")

    from medic_jax.labeling.discovery import find_groups, format_groups  # Slow to import.

    groups = find_groups(captions)
    labels = dict.fromkeys(captions, Types()) | {id: (g.name,) for g in groups for id in g.pairs}
    if args.output:
        _save(args.output, labels)
        logger.info(
            "Saved %s. You can rename its types, or merge some under one name.", args.output
        )
    score = purity(labels, truth) if truth else None
    if args.json and score:
        print(json.dumps({"count": score.count, "groups": len(groups), "purity": score.accuracy}))
    elif args.json:
        print(format_type_map(labels), end="")
    else:
        print(format_groups(groups))
        print(f"\n{sum(not types for types in labels.values()):,} pairs are in no group.")
        if score:
            print(f"Purity on {score.count:,} pairs: {score.accuracy:.1f}%")
    return 0


def _endpoint(args: argparse.Namespace) -> llm.Endpoint | None:
    flags = {name: getattr(args, name) for name in ("model", *ENDPOINT_FLAGS)}
    given = {name: value for name, value in flags.items() if value is not None}
    if args.endpoint is None:
        if given:
            raise UserError(f"--{next(iter(given))} needs --endpoint=URL, which has no default.")
        return None
    if not args.model:
        raise UserError("--endpoint needs --model=NAME, the model's name at that endpoint.")
    return llm.Endpoint(args.endpoint, **given)


def _read_truth(
    path: Path, taxonomy: Taxonomy | None, captions: Mapping[str, object], encoding: str
) -> PairTypes:
    truth = (
        read_type_map(path, taxonomy, encoding)
        if taxonomy
        else read_free_type_map(path, captions, encoding)
    )
    known = sum(id_key(pair) in truth for pair in captions)
    if not known:
        raise UserError(
            f"{path} names none of the captions' ids, which look like {next(iter(captions))!r}. "
            "Use the same ids in both files."
        )
    if known < len(captions):
        message = "%s gives the types of %d of %d pairs; only those are measured."
        logger.warning(message, path, known, len(captions))
    return truth


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.is_dir():
        raise UserError(f"--output is the folder {output}. Name a file, such as types.json.")
    if output.exists() and any(map(output.samefile, inputs)):
        raise UserError(f"--output would overwrite the input {output}. Name another file.")


def _save(output: Path, labels: PairTypes) -> None:
    """Writes the labels, unless that would replace anything but this command's unedited output.

    The cache keeps a hash of what was last written to each path.
    """
    text = format_type_map(labels)
    receipt = files.cache_dir() / "labels" / "saved" / files.fingerprint(str(output.resolve()))
    if output.is_file() and output.stat().st_size:
        present = None
        with contextlib.suppress(UserError):
            present = files.read_json(output)
        if present == json.loads(text):
            return
        if not (receipt.is_file() and receipt.read_text() == files.fingerprint(present)):
            raise UserError(
                f"{output} differs from these labels, and may hold corrections, so it was left as "
                "it is. Name another file with --output, or delete it."
            )
    files.write_text(output, text)
    with contextlib.suppress(OSError):  # Without a receipt, the file is merely never replaced.
        files.write_text(receipt, files.fingerprint(json.loads(text)))


def _ask_model(
    captions: Mapping[str, Sequence[str]], taxonomy: Taxonomy, endpoint: llm.Endpoint
) -> tuple[rules.Labeller, bool]:
    """Returns a labeller with the model's answers, and whether any caption got no answer."""
    texts = itertools.chain.from_iterable(captions.values())
    answers = llm.ask_model(texts, PROMPTS[taxonomy], endpoint)
    if unanswered := [f"{text!r:.60}" for text, types in answers.items() if types is None]:
        logger.warning(
            "The model refused or gave no valid answer for %d of %d captions: %s. "
            "The same command retries only these.",
            len(unanswered),
            len(answers),
            abridge(unanswered),
        )
    return lambda text: answers[text] or (), bool(unanswered)


def _print_labels(labels: PairTypes, taxonomy: Taxonomy, list_pairs: bool) -> None:
    if list_pairs:
        width = max(map(len, labels))
        for pair, types in labels.items():
            print(f"{pair:{width}}  {', '.join(types) or '-'}")
        print()
    counts = collections.Counter(itertools.chain.from_iterable(labels.values()))
    rows = [[name, counts[name]] for name in taxonomy.names]
    untyped = sum(not types for types in labels.values())
    print(format_table(["type", "pairs"], [*rows, ["unknown", untyped]]))


def _print_accuracy(
    labels: PairTypes, truth: PairTypes, taxonomy: Taxonomy, args: argparse.Namespace
) -> None:
    overall, per_type = measure_accuracy(labels, truth, taxonomy, args.multi)
    if args.json:
        types = {name: dataclasses.asdict(result) for name, result in per_type.items()}
        print(json.dumps({**dataclasses.asdict(overall), "per_type": types}))
    else:
        results = {**per_type, "all": overall}
        rows = [[name, result.count, result.accuracy] for name, result in results.items()]
        print(format_table(["true type", "pairs", "accuracy %"], rows))
