"""Self-contained HTML pages that show what a model does: one run's report, or two compared."""

from medic_jax.report.pages import write_comparison, write_report
from medic_jax.report.scored_run import ScoredRun

__all__ = ["ScoredRun", "write_comparison", "write_report"]
