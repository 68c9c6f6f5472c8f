"""Compares a sweep's arms over their seeds, and writes the table."""

import dataclasses
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from medic_jax.evaluation.comparison import Cell, Comparison, compare
from medic_jax.evaluation.comparison_table import format_comparison
from medic_jax.evaluation.spice import SpiceSetup
from medic_jax.evaluation.systems import line_up, locate
from medic_jax.experiment.sweeps.plan import Group, Plan
from medic_jax.io import files
from medic_jax.storage.run_folder import RunFolder

_FORMATS = {"md": "markdown", "tex": "latex", "csv": "csv"}

# Each extra column's heading, and a function that reads it from `results.json` for a trial name.
_EXTRA_COLUMNS: dict[str, tuple[str, Callable[[Mapping[str, Any], str], float | None]]] = {
    "parameters": ("parameters (M)", lambda results, _: results["parameters"] / 1e6),
    "routing": ("router accuracy", lambda results, test: results[test]["router_type_accuracy"]),
}


def compare_arms(
    plan: Plan, failed: Collection[Path], metrics: Collection[str], spice: SpiceSetup
) -> Comparison | None:
    """Compares the runs that did not fail, if there are any."""
    groups, gaps = [], []
    for group in plan.groups:
        if runs := [run for run in group.runs if run.folder not in failed]:
            groups.append(dataclasses.replace(group, runs=runs))
        if seeds := [str(run.settings.seed) for run in group.runs if run.folder in failed]:
            gaps.append(f"{group.name} (seed {', '.join(seeds)})")
    if not groups:
        return None

    sources = [
        dataclasses.replace(locate(str(run.folder), g.trial.name), name=g.name)
        for g in groups
        for run in g.runs
    ]
    lineup = line_up(sources)
    per_type = "per_type" in plan.table.show and bool(lineup.key.types)
    present = {group.name for group in groups}
    baselines = {group.name: group.versus for group in groups if group.versus in present}
    comparison = compare(lineup, metrics, per_type=per_type, spice_setup=spice, baselines=baselines)
    for extra in plan.table.show:
        if extra in _EXTRA_COLUMNS:
            comparison = _add_extra_column(comparison, groups, extra)
    caveats = [*lineup.warnings, *comparison.caveats]
    if given := ", ".join(f"{key}={value}" for key, value in plan.overrides.items()):
        caveats.insert(0, f"These runs depart from their config: {given}.")
    if gaps:
        caveats.insert(0, f"Incomplete: the table lacks the failed runs of {'; '.join(gaps)}.")
    return dataclasses.replace(comparison, caveats=caveats)


def _add_extra_column(comparison: Comparison, groups: Sequence[Group], extra: str) -> Comparison:
    column, read = _EXTRA_COLUMNS[extra]
    rows = list(comparison.rows)
    for index, group in enumerate(groups):
        results = [files.read_json(RunFolder(run.folder).results) for run in group.runs]
        found = (read(each, group.trial.name) for each in results)
        if values := [value for value in found if value is not None]:
            spread = statistics.stdev(values) if len(set(values)) > 1 else None
            scores = {**rows[index].scores, column: Cell(statistics.fmean(values), spread)}
            rows[index] = dataclasses.replace(rows[index], scores=scores)
    return dataclasses.replace(comparison, columns=[*comparison.columns, column], rows=rows)


def write_comparison(plan: Plan, comparison: Comparison) -> list[Path]:
    """Writes the table beside its runs, in each format."""
    paths = {
        end: plan.folder / "tables" / f"{plan.table.name}.{end}" for end in (*_FORMATS, "json")
    }
    for end, style in _FORMATS.items():
        files.write_text(paths[end], format_comparison(comparison, style) + "\n")
    files.write_json(paths["json"], dataclasses.asdict(comparison))
    return list(paths.values())
