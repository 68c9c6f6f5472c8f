"""Executes a sweep's runs. A failed run stops only the runs that start from it."""

import dataclasses
import gc
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

from medic_jax.datasets.loading import get_builder
from medic_jax.errors import UserError
from medic_jax.experiment.evaluate import evaluate_run
from medic_jax.experiment.run import run_experiment
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)

Failures = dict[Path, str]
"""Maps the folder of each failed run to the reason."""

Launcher = Callable[[Sequence[Run]], Failures]
"""Finishes runs that do not depend on one another."""


def finish_all(runs: Sequence[Run], launch: Launcher) -> Failures:
    """Launches the unfinished runs in waves, each run in a later wave than its parent."""
    waiting: dict[Path, Run] = {}
    for planned in runs:  # Parents come first.
        run = dataclasses.replace(planned, suspect=planned.parent in waiting)
        if not run.is_finished():
            waiting[run.folder] = run
    logger.info("%d of %d runs are already finished.", len(runs) - len(waiting), len(runs))
    _check(list(waiting.values()))
    failures: Failures = {}
    while waiting:
        wave = []
        for run in [run for run in waiting.values() if run.parent not in waiting]:
            del waiting[run.folder]
            if run.parent in failures:
                failures[run.folder] = f"It starts from {run.parent}, which failed."
            else:
                wave.append(run)
        if wave:
            failures |= launch(wave)
    return failures


def _check(runs: Sequence[Run]) -> None:
    """Finds a missing dataset, or a folder that holds another run, before anything trains."""
    for run in runs:
        RunFolder(run.folder).check_settings(run.settings)
    for data in dict.fromkeys(run.settings.data for run in runs):
        get_builder(data)


def finish(run: Run) -> None:
    """Trains and evaluates the run, resuming from wherever it stopped."""
    if not run.is_trained():
        run_experiment(run.settings, run.folder)
    for trial in run.trials:
        if not run.is_tested(trial):
            evaluate_run(run.folder, trial)


def one_after_another(runs: Sequence[Run]) -> Failures:
    """Finishes the runs in this process, so that the seeds of an arm share compiled programs."""
    failures: Failures = {}
    for number, run in enumerate(runs):
        if number and _compilation_key(run) != _compilation_key(runs[number - 1]):
            jax.clear_caches()
        gc.collect()  # A reference cycle may still hold the last run's weights on the device.
        logger.info("\nRun %d of %d: %s", number + 1, len(runs), run.folder)
        try:
            finish(run)
        except (UserError, OSError) as error:
            failures[run.folder] = str(error)
        except Exception as error:
            logger.exception("The run stopped unexpectedly.")
            failures[run.folder] = f"{type(error).__name__}: {str(error)[:300]}"
        if run.folder in failures:
            logger.warning("The run failed: %s", failures[run.folder])
    return failures


def _compilation_key(run: Run) -> tuple[object, ...]:
    return run.settings.model, run.settings.loss, run.settings.optimizer
