"""Flags that `score` and `compare` share."""

import argparse
from collections.abc import Sequence

from medic_jax.commands.arguments import path
from medic_jax.errors import unknown_choice
from medic_jax.labeling import rules


def add_arguments(parser: argparse.ArgumentParser, *, needs_references: bool) -> None:
    parser.add_argument(
        "--references",
        type=path,
        action="append",
        default=[],
        required=needs_references,
        metavar="FILE",
        help="COCO annotations, {id: [caption, ...]}, a CSV or a dataset's file; may be repeated",
    )
    parser.add_argument(
        "--types", type=path, metavar="FILE", help="{type: [id, ...]}, {id: type} or a CSV"
    )
    parser.add_argument(
        "--taxonomy",
        type=lambda text: text.lower().replace("-", "_"),
        choices=rules.NAMES,
        help="the rules that read a type from a caption (default: those that fit the types)",
    )
    parser.add_argument(
        "--multi_change",
        action="store_true",
        help="judge a pair by all its types, and not by its main one",
    )
    parser.add_argument(
        "--metrics", metavar="LIST", help="such as BLEU,ROUGE-L,CIDEr, which need no Java"
    )
    parser.add_argument(
        "--unmatched",
        choices=("error", "zero", "skip"),
        default="error",
        help="for ids on one side only: stop (default), score a missing prediction 0, or skip it",
    )
    add_spice(parser)


def add_spice(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("SPICE, which is computed only with --spice_jars")
    group.add_argument("--spice_jars", type=path, metavar="DIR", help="Stanford CoreNLP 3.6.0")
    group.add_argument("--spice_java", default="java", metavar="PATH", help="a Java 8 or 11")


def chosen_metrics(text: str | None, default: Sequence[str]) -> list[str]:
    """The metrics in a list such as `bleu,cider`, whatever their case and punctuation."""
    from medic_jax.evaluation.metrics import METRICS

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
