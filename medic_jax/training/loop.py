"""The training loop: step, log, validate, save."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from medic_jax.config.settings import Settings
from medic_jax.models.captioner import Batch
from medic_jax.models.parameters import count_parameters
from medic_jax.runtime import devices, hosts
from medic_jax.runtime.progress import progress_bar
from medic_jax.runtime.stopping import Stopped, StopRequest, defer_stop
from medic_jax.storage.checkpoints import Checkpoints
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.saved import Saved, Window
from medic_jax.training.divergence import check_state, finite_metrics
from medic_jax.training.learner import Learner
from medic_jax.training.metrics_log import MetricsLog, validations_since_best
from medic_jax.training.optimizer import build_schedule

logger = logging.getLogger(__name__)


def train(
    learner: Learner,
    settings: Settings,
    run: RunFolder,
    batches: Callable[[range], Iterator[Batch]],
    validate: Callable[[Any], dict[str, float]],
) -> None:
    """Trains from the run's latest checkpoint, or from the start, up to `train.steps`.

    Args:
        batches: Gives the batches of a range of steps.
        validate: Scores parameters. Its `CIDEr`, if any, chooses the best checkpoint.

    Raises:
        Stopped: After SIGTERM or Ctrl-C, once the step that was reached is saved.
    """
    plan = settings.train
    with defer_stop() as request, Checkpoints(run.checkpoints) as checkpoints:
        latest = checkpoints.recover(learner.state_shapes)
        step = latest.step if latest else 0
        if step >= plan.steps:
            logger.info("%s has already trained for %d steps.", run.path, step)
        elif _out_of_patience(settings, run, step):
            logger.info("%s stopped early, at step %d.", run.path, step)
        elif not _agreed_signal(request):
            step = _advance(learner, settings, run, batches, validate, checkpoints, latest, request)
    if number := _agreed_signal(request):
        raise Stopped(number, step)


def _advance(
    learner: Learner,
    settings: Settings,
    run: RunFolder,
    batches: Callable[[range], Iterator[Batch]],
    validate: Callable[[Any], dict[str, float]],
    checkpoints: Checkpoints,
    latest: Saved | None,
    request: StopRequest,
) -> int:
    """Trains until the end, early stopping or a signal. Returns the step that it saved last."""
    plan = settings.train
    schedule = build_schedule(settings.optimizer, plan.steps)
    if latest:
        logger.info("Resuming %s from step %d.", run.path, latest.step)
        start, state = latest.step, checkpoints.restore_state(latest, learner.state_shapes)
    else:
        start, state = 0, learner.first_state()
    window: list[Mapping[str, Any]] = list(latest.window) if latest else []
    run.clear_scores()
    size = f"{count_parameters(state.params):,}"
    logger.info("Training %s parameters on %s.", size, devices.describe())

    # Hosts must stop at the same step, so they confer only where they already wait for a log line.
    alone = jax.process_count() == 1
    with (
        MetricsLog(run.metrics, start) as log,
        progress_bar("Training", plan.steps, "step", start) as bar,
    ):
        for step, batch in enumerate(batches(range(start, plan.steps)), start + 1):
            state, metrics = learner.step(state, batch)
            window.append(metrics)
            bar.update()
            checkpoints.check()
            saving = step % plan.checkpoint_every == 0 or step == plan.steps
            if logging_now := saving or step % plan.log_every == 0:
                values = _means(finite_metrics(window, step))
                values["learning_rate"] = float(schedule(step - 1))
                window.clear()
                bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
                if saving:
                    check_state(state, step)
                scores = validate(state.params) if saving else {}
                log.write(step, values | {f"validation_{k}": v for k, v in scores.items()})
                if scores:
                    summary = ", ".join(f"{k.replace('_', ' ')} {v:.1f}" for k, v in scores.items())
                    logger.info("Step %d on validation: %s", step, summary)
                if saving:
                    checkpoints.save(state, scores.get("CIDEr"))
                    if step < plan.steps and _out_of_patience(settings, run, step):
                        best = checkpoints.best_step()
                        logger.info("Stopping early: validation was best at step %d.", best)
                        return step
            if (alone or logging_now) and _agreed_signal(request):
                if not saving:
                    unlogged = finite_metrics(window, step)
                    check_state(state, step)
                    checkpoints.save_interim(state, unlogged)
                return step
    return plan.steps


def _out_of_patience(settings: Settings, run: RunFolder, step: int) -> bool:
    if not settings.train.patience:
        return False
    waited = validations_since_best(run.metrics, step) if hosts.is_first() else 0
    return settings.train.patience <= hosts.from_first(waited)


def _agreed_signal(request: StopRequest) -> int:
    """A signal that any host has had, or 0. Several hosts must all ask at the same point."""
    return max(hosts.gather(request.signal))


def _means(window: Window) -> dict[str, float]:
    """In float32 and by name, whether the values came from the device or from a checkpoint."""
    columns = {name: [metrics[name] for metrics in window] for name in sorted(window[0])}
    return {name: float(np.array(values, np.float32).mean()) for name, values in columns.items()}
