"""One run of a sweep, with its progress and its equivalent `medic` commands."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.settings import Settings
from medic_jax.evaluation.trial import Trial
from medic_jax.io import files
from medic_jax.storage.run_folder import RunFolder
from medic_jax.training.metrics_log import validations_since_best


@dataclasses.dataclass(frozen=True)
class Run:
    """A training run, and the evaluations of it that a table needs.

    Attributes:
        overrides: The values, by dotted key, that turn `config` into `settings`.
        parent: The folder of a run that must finish first.
        trials: The evaluations to run after the default one.
        suspect: Whether its parent is being trained again, so its saved results may be stale.
    """

    folder: Path
    config: str
    overrides: Mapping[str, Any]
    settings: Settings
    parent: Path | None = None
    trials: tuple[Trial, ...] = ()
    suspect: bool = False

    def commands(self) -> list[list[str]]:
        """Returns the arguments of each `medic` command that the run consists of."""
        workdir = f"--workdir={self.folder}"
        return [
            ["train", f"--config={self.config}", workdir, *as_flags(self.overrides)],
            *(["eval", workdir, *_eval_flags(trial)] for trial in self.trials),
        ]

    def is_trained(self) -> bool:
        """Whether its training command has run to the end. No model or data is read."""
        run, plan = RunFolder(self.folder), self.settings.train
        return (
            not self.suspect
            and run.report.is_file()
            and self.is_tested()
            and run.read_settings() == self.settings
            and not run.plugins.describe_edit()
            and (
                (step := run.saved_steps()) >= plan.steps
                or 0 < plan.patience <= validations_since_best(run.metrics, step)
            )
        )

    def is_tested(self, trial: Trial = Trial()) -> bool:
        run, name = RunFolder(self.folder), trial.name
        written = run.results.is_file() and run.predictions(name).is_file()
        return written and name in files.read_json(run.results)

    def is_finished(self) -> bool:
        return self.is_trained() and all(map(self.is_tested, self.trials))


def _eval_flags(trial: Trial) -> list[str]:
    noise = [f"--router_noise={trial.router_noise!r}"] * bool(trial.router_noise)
    return noise + ["--label_leak"] * trial.label_leak


def as_flags(overrides: Mapping[str, Any]) -> list[str]:
    return [f"--config.{key}={value}" for key, value in overrides.items()]
