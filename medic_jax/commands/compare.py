"""`medic compare` prints a table that compares runs or prediction files."""

import argparse
import dataclasses
import json
import logging

from medic_jax.commands.score import chosen_metrics
from medic_jax.datasets.records import SPLITS
from medic_jax.errors import UserError
from medic_jax.evaluation.comparison import compare
from medic_jax.evaluation.comparison_table import format_comparison
from medic_jax.evaluation.published import COLUMNS
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.evaluation.systems import line_up, locate
from medic_jax.io.columns import Reading

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    default = [name for name in COLUMNS if name != "SPICE" or args.spice_jars]
    metrics = chosen_metrics(args.metrics, default)
    sources = [locate(argument, args.split) for argument in args.sources]
    page, figures = args.html or (args.figures and args.figures / "comparison.html"), None
    if page or args.pair or args.figure_format:  # Only the page and its figures need JAX.
        from medic_jax.commands.report import read_figures

        figures, flag = read_figures(args), "--html" if args.html else "--figures"
        if not (len(sources) == 2 and all(source.settings for source in sources)):
            raise UserError(f"{flag} shows the internals of two models. Give it exactly two runs.")
        if args.split not in SPLITS:
            raise UserError(f"{flag} needs a split of {', '.join(SPLITS)}.")
        if page.suffix.lower() != ".html":
            raise UserError("--html needs a name ending in .html.")
    reading = Reading(args.columns, args.encoding)
    lineup = line_up(
        sources,
        args.references,
        args.types,
        args.taxonomy,
        args.unmatched,
        args.multi_change,
        reading,
    )
    if args.per_type and not lineup.key.types:
        raise UserError("--per_type needs the pairs' types. Add --types or --taxonomy.")
    for warning in lineup.warnings:
        logger.warning("%s", warning)

    spice = SpiceSetup(args.spice_jars, args.spice_java)
    comparison = compare(
        lineup, metrics, per_type=args.per_type, dataset=args.dataset, spice_setup=spice
    )
    for name, reason in comparison.skipped.items():
        logger.warning("No %s: %s", name, reason)
    if args.json:
        print(json.dumps(dataclasses.asdict(comparison)))
    else:
        shown = comparison if args.format == "csv" else comparison.without_degenerate()
        print(format_comparison(shown, args.format))
    if page:
        from medic_jax.experiment.evaluate import reopen_run
        from medic_jax.report import write_comparison

        first, second = (
            dataclasses.replace(reopen_run(source.path, args.split), label=source.name)
            for source in sources
        )
        logger.info("Wrote %s.", write_comparison(page, first, second, figures, metrics, spice))
        if figures:
            logger.info("Wrote %d figures in %s.", len(figures.written), figures.folder)
    return 0
