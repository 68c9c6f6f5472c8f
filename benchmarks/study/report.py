"""Writes the study's two pages and its plot from its results: python -m benchmarks.study.report"""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from benchmarks.study import claims, results
from benchmarks.study.results import Result
from medic_jax.evaluation.published import ACCURACIES, type_column
from medic_jax.io import files
from medic_jax.io.table_formats import format_markdown
from medic_jax.report.charts import Axis
from medic_jax.text.taxonomy import CLEVR

ROOT = Path(__file__).parents[2]
HEADLINE_QUESTIONS = 3  # The manual shows the main claims of this many.
PAGES = {"docs/results.md": "summary.md", "benchmarks/study/README.md": "results.md"}

Results = Mapping[str, Sequence[Result]]


def render(found: Results) -> dict[str, str]:
    """Returns the text of each file, by its path in the repository."""
    judged = {
        question: [(claim, claims.measure(claim, found)) for claim in asked]
        for question, asked in claims.QUESTIONS.items()
    }
    plotted = [(c, f, claims.verdict(c, f)) for rows in judged.values() for c, f in rows if f]
    ends = [x for _, finding, _ in plotted for x in (finding.low, finding.high)]
    ends += [claim.paper[0] - claim.paper[1] for claim, _, _ in plotted if claim.paper]
    leading = [row for rows in list(judged.values())[:HEADLINE_QUESTIONS] for row in rows]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    values = {
        "done": sum(map(len, found.values())),
        "planned": sum(len(table.arms) * len(results.seeds(table)) for table in results.tables()),
        "tables": {question: _claims_table(rows) for question, rows in judged.items()},
        "headlines": _claims_table([row for row in leading if not row[0].text.startswith("...")]),
        "arms": _arms_table(found),
        "plotted": plotted,
        "discovered_share": _discovered_share(found),
    }
    plot = templates.get_template("results.svg").render(
        rows=plotted, axis=Axis.covering([0, *ends])
    )
    pages = {path: templates.get_template(name).render(values) for path, name in PAGES.items()}
    return {**pages, **({"docs/images/results.svg": plot} if plotted else {})}


def _claims_table(judged: Sequence[tuple[claims.Claim, claims.Finding | None]]) -> str:
    if not any(finding for _, finding in judged):
        return f"These {len(judged)} claims are not run yet."
    rows = []
    for claim, finding in judged:
        ours = ["", "", "", "not run"]
        if finding:
            ours = [
                "{:.1f} vs {:.1f}".format(*finding.means),
                f"{finding.lead:+.1f} ({finding.low:+.1f} to {finding.high:+.1f})",
                "{} and {}".format(*finding.seeds),
                claims.verdict(claim, finding),
            ]
        paper = "{:.1f} vs {:.1f}".format(*claim.paper) if claim.paper else "-"
        rows.append([claim.text, paper, *ours])
    header = ["Claim", "Paper", "Ours", "Difference (95% CI)", "Seeds", "Verdict"]
    return format_markdown(header, rows)


def _arms_table(found: Results) -> str:
    def cell(arm: Sequence[Result], metric: str) -> str:
        values = [result.scores[metric] for result in arm if metric in result.scores]
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.fmean(values):.1f}{spread}" if values else "-"

    metrics = [results.VALIDATION, "CIDEr", *ACCURACIES, *map(type_column, CLEVR.names)]
    names = [arm.name for table in results.tables() for arm in table.arms if arm.name in found]
    rows = [
        [name, str(len(found[name])), *(cell(found[name], m) for m in metrics)] for name in names
    ]
    return format_markdown(["Arm", "Seeds", *metrics[: -len(CLEVR.names)], *CLEVR.names], rows)


def _discovered_share(found: Results) -> float | None:
    """Returns the gain from discovered types as a percentage of that from true types, if any."""
    true, discovered = (
        claims.measure(claims.Claim("", arm, "DIRL"), found)
        for arm in (claims.MEDIC, "discovered types")
    )
    return 100 * discovered.lead / true.lead if true and discovered and true.low > 0 else None


if __name__ == "__main__":
    for name, text in render(results.read_results(results.FOLDER)).items():
        files.write_text(ROOT / name, text)
