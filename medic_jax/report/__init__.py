"""Self-contained HTML pages: the report of one run, and the comparison of two."""

from medic_jax.report.pages import write_comparison, write_report
from medic_jax.report.scored_run import ScoredRun

__all__ = ["ScoredRun", "write_comparison", "write_report"]
