"""The training loop: step, log, validate, save."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import optax

from medic_jax.config.settings import TrainSettings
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
from medic_jax.training.metrics_log import Callback, MetricsLog, validations_since_best
from medic_jax.training.state import TrainState
from medic_jax.training.step import Samples

logger = logging.getLogger(__name__)


def train_loop(
    learner: Learner,
    settings: TrainSettings,
    schedule: optax.Schedule,
    run: RunFolder,
    batches: Callable[[range], Iterator[Any]],
    validate: Callable[[Any], dict[str, float]],
    callback: Callback | None = None,
    critic: Callable[[TrainState, Batch, int], Samples] | None = None,
) -> None:
    """Trains from the run's latest checkpoint, or from the start, up to `settings.steps`.

    Args:
        schedule: The optimiser's learning-rate schedule, for the log.
        batches: Gives the batches of a range of steps.
        validate: Scores parameters. Its `CIDEr`, if any, chooses the best checkpoint.
        callback: Receives each logged step and its metrics, on the first host.
        critic: Draws and rewards captions for the batch of a self-critical step, counted from 0.

    Raises:
        Stopped: After SIGTERM or Ctrl-C, once the step that was reached is saved.
    """
    with defer_stop() as request, Checkpoints(run.checkpoints) as checkpoints:
        latest = checkpoints.recover(learner.state_shapes)
        step = latest.step if latest else 0
        if _is_finished(settings, run, step) or _stop_signal(request):
            _raise_if_stopped(request, step)
            return
        state = _restore_or_initialise(learner, run, checkpoints, latest)
        unlogged: list[Mapping[str, Any]] = list(latest.window) if latest else []
        remaining = enumerate(batches(range(step, settings.steps)), step + 1)

        with (
            MetricsLog(run.metrics, step, callback) as log,
            progress_bar("Training", settings.steps, "step", step) as bar,
        ):
            for step, batch in remaining:
                is_due = step > settings.first_self_critical_step
                samples = critic(state, batch, step - 1) if critic and is_due else None
                state, metrics = learner.step(state, batch, samples)
                unlogged.append(metrics)
                bar.update()
                checkpoints.check()

                should_save = step % settings.checkpoint_every == 0 or step == settings.steps
                if should_log := should_save or step % settings.log_every == 0:
                    values = _means(finite_metrics(unlogged, step))
                    values["learning_rate"] = float(schedule(step - 1))
                    if should_save:
                        values |= _validate(validate, state, step)
                    log.write(step, values)
                    bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
                    unlogged.clear()

                if should_save:
                    checkpoints.save(state, values.get("validation_CIDEr"))
                    if step < settings.steps and _out_of_patience(settings, run, step):
                        best = checkpoints.best_step()
                        logger.info("Stopping early: validation was best at step %d.", best)
                        break

                # Several hosts must stop at one step. They ask each other only at logged steps,
                # where they wait for the device anyway.
                if (should_log or jax.process_count() == 1) and _stop_signal(request):
                    if not should_save:
                        window = finite_metrics(unlogged, step)
                        check_state(state, step)
                        checkpoints.save_interim(state, window)
                    break
    _raise_if_stopped(request, step)


def _is_finished(settings: TrainSettings, run: RunFolder, step: int) -> bool:
    if step >= settings.steps:
        logger.info("%s has already trained for %d steps.", run.path, step)
        return True
    if stopped_early := _out_of_patience(settings, run, step):
        logger.info("%s stopped early, at step %d.", run.path, step)
    return stopped_early


def _restore_or_initialise(
    learner: Learner, run: RunFolder, checkpoints: Checkpoints, latest: Saved | None
) -> TrainState:
    if latest:
        logger.info("Resuming %s from step %d.", run.path, latest.step)
        state = checkpoints.restore_state(latest, learner.state_shapes)
    else:
        state = learner.first_state()
    run.clear_scores()
    size = f"{count_parameters(state.params):,}"
    logger.info("Training %s parameters on %s.", size, devices.describe())
    return state


def _validate(
    validate: Callable[[Any], dict[str, float]], state: TrainState, step: int
) -> dict[str, float]:
    check_state(state, step)
    if scores := validate(state.params):
        summary = ", ".join(f"{name.replace('_', ' ')} {x:.1f}" for name, x in scores.items())
        logger.info("Step %d on validation: %s", step, summary)
    return {f"validation_{name}": score for name, score in scores.items()}


def _out_of_patience(settings: TrainSettings, run: RunFolder, step: int) -> bool:
    if not settings.patience:
        return False
    waited = validations_since_best(run.metrics, step) if hosts.is_first() else 0
    return settings.patience <= hosts.from_first(waited)


def _stop_signal(request: StopRequest) -> int:
    """Returns the signal that any host has received, or 0. All hosts must call it together."""
    return max(hosts.gather(request.signal))


def _raise_if_stopped(request: StopRequest, step: int) -> None:
    if number := _stop_signal(request):
        raise Stopped(number, step)


def _means(window: Window) -> dict[str, float]:
    """Averages in float32 and sorts by name, so that a resumed run logs exactly the same line."""
    columns = {name: [metrics[name] for metrics in window] for name in sorted(window[0])}
    return {name: float(np.array(values, np.float32).mean()) for name, values in columns.items()}
