"""Fills the templates and writes the pages."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError
from medic_jax.evaluation.metrics import measure
from medic_jax.evaluation.routing import routing_measures
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.io import files
from medic_jax.report import charts, experts, verdicts
from medic_jax.report.close_up import CloseUp, close_ups_of
from medic_jax.report.figures import Figures
from medic_jax.report.gallery import colours_of, gallery_pairs, to_script_json
from medic_jax.report.pair_figure import add_pairs, choose_pairs
from medic_jax.report.rendering import render
from medic_jax.report.scored_run import ScoredRun


def write_report(scored: ScoredRun, figures: Figures | None = None) -> Path:
    """Writes `report.html` in the run's folder and its plots to `figures`. Returns the page."""
    (close_up,) = close_ups_of([scored])
    captioned = scored.captioned
    page = _render(
        "report.html",
        [close_up],
        figures,
        curves=charts.read_curves(scored.run.metrics),
        routing=routing_measures(captioned.predictions, captioned.truth, captioned.spec.taxonomy),
    )
    files.write_text(scored.run.report, page)
    return scored.run.report


def write_comparison(
    path: Path,
    first: ScoredRun,
    second: ScoredRun,
    figures: Figures | None = None,
    metrics: Collection[str] = (),
    spice: SpiceSetup | None = None,
) -> Path:
    """Writes a page that compares two runs, and its plots to `figures`. Returns `path`.

    The page has `metrics`, and any other that either run has stored.
    """
    runs = _with_metrics([first, _in_order_of(first, second)], metrics, spice)
    if first.title == second.title:
        runs = [dataclasses.replace(r, label=f"{r.title} ({n})") for n, r in enumerate(runs, 1)]
    files.write_text(path, _render("comparison.html", close_ups_of(runs), figures))
    return path


def _with_metrics(
    runs: list[ScoredRun], metrics: Collection[str], spice: SpiceSetup | None
) -> list[ScoredRun]:
    """Computes what a run did not store, such as METEOR if `eval.meteor` was off."""
    stored = [run.split_results["scores"] for run in runs]
    missing = [x for x in {*metrics, *_metrics(runs)} if any(s.get(x) is None for s in stored)]
    if not missing:
        return runs
    references = {record.id: record.captions for record in runs[0].captioned.records}
    captions = [{record.id: said.caption for record, said in run.captioned.pairs} for run in runs]
    completed = []
    for run, found in zip(runs, measure(captions, references, missing, spice), strict=True):
        own, new = run.split_results, {name: x.score() for name, x in found.tallies.items()}
        reasons = {**own.get("skipped", {}), **{x: found.skipped.get(x) for x in missing}}
        own = {**own, "scores": own["scores"] | new}
        own["skipped"] = {name: reason for name, reason in reasons.items() if reason}
        completed.append(dataclasses.replace(run, results={**run.results, run.name: own}))
    return completed


def _in_order_of(first: ScoredRun, second: ScoredRun) -> ScoredRun:
    captioned = second.captioned
    rows = {record.id: row for row, record in enumerate(captioned.records)}
    ours, theirs = ({r.id: r.captions for r in run.captioned.records} for run in (first, second))
    if ours != theirs:
        raise UserError(
            f"{first.title} and {second.title} were scored on different pairs. Compare runs on "
            "the same split of one dataset."
        )
    order = [rows[record.id] for record in first.captioned.records]
    reordered = dataclasses.replace(
        captioned,
        records=[captioned.records[row] for row in order],
        predictions=[captioned.predictions[row] for row in order],
    )
    return dataclasses.replace(second, captioned=reordered)


def _render(
    template: str, close_ups: Sequence[CloseUp], figures: Figures | None, **values: Any
) -> str:
    """Returns the page. As the templates draw each plot, they also add it to `figures`."""
    if figures:
        rows = choose_pairs(close_ups[0], figures.pairs)
        for close_up in close_ups:
            add_pairs(figures, close_up, rows, f"_{close_up.scored.title}" * (len(close_ups) > 1))
    colours = colours_of(close_ups[0].scored.captioned.type_names)
    runs = [
        {"title": close_up.scored.title, "types": close_up.scored.trained.spec.taxonomy.names}
        for close_up in close_ups
    ]
    pairs = gallery_pairs(close_ups)
    data = to_script_json({"runs": runs, "colours": colours, "pairs": pairs})
    values |= {"experts": experts, "tally": verdicts.tally, "colours": colours, "figures": figures}
    metrics = _metrics([close_up.scored for close_up in close_ups])
    return render(template, close_ups=close_ups, metrics=metrics, pairs=pairs, data=data, **values)


def _metrics(runs: Sequence[ScoredRun]) -> list[str]:
    """The metrics that any run has a score for. CIDEr is first, so a phone screen shows it."""
    tables = [run.split_results["scores"] for run in runs]
    names = [name for scores in tables for name, value in scores.items() if value is not None]
    return sorted(dict.fromkeys(names), key=lambda name: name != "CIDEr")
