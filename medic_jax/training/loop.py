"""The training loop: step, log, validate, save."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from medic_jax import devices
from medic_jax.config.settings import Settings
from medic_jax.errors import UserError
from medic_jax.models.captioner import Batch, count_parameters
from medic_jax.progress import progress_bar
from medic_jax.training.checkpoints import Checkpoints
from medic_jax.training.learner import Learner
from medic_jax.training.metrics_log import MetricsLog, validations_since_best
from medic_jax.training.optimizer import build_schedule
from medic_jax.training.run_folder import RunFolder
from medic_jax.training.step import Metrics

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
    """
    plan = settings.train
    schedule = build_schedule(settings.optimizer, plan.steps)

    def out_of_patience(step: int) -> bool:
        return 0 < plan.patience <= validations_since_best(run.metrics, step)

    with Checkpoints(run.checkpoints) as checkpoints:
        start = checkpoints.latest_step()
        if start >= plan.steps:
            logger.info("%s has already trained for %d steps.", run.path, start)
            return
        if out_of_patience(start):
            logger.info(
                "%s stopped early, at step %d. Raise train.patience to go on.", run.path, start
            )
            return
        if start:
            logger.info("Resuming %s from step %d.", run.path, start)
            state = checkpoints.restore_state(start, learner.state_shapes)
        else:
            state = learner.first_state()
        run.clear_scores()
        size = f"{count_parameters(state.params):,}"
        logger.info("Training %s parameters on %s.", size, devices.describe())

        window: list[Metrics] = []
        with (
            MetricsLog(run.metrics, start) as log,
            progress_bar("Training", plan.steps, "step", start) as bar,
        ):
            for step, batch in enumerate(batches(range(start, plan.steps)), start + 1):
                state, metrics = learner.step(state, batch)
                window.append(metrics)
                bar.update()
                saving = step % plan.checkpoint_every == 0 or step == plan.steps
                if not saving and step % plan.log_every:
                    continue
                values = _finite_means(window, step) | {"learning_rate": float(schedule(step - 1))}
                window.clear()
                bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
                scores = validate(state.params) if saving else {}
                log.write(step, values | {f"validation_{k}": v for k, v in scores.items()})
                if scores:
                    summary = ", ".join(f"{k.replace('_', ' ')} {v:.1f}" for k, v in scores.items())
                    logger.info("Step %d on validation: %s", step, summary)
                if saving:
                    checkpoints.save(state, scores.get("CIDEr"))
                    if step < plan.steps and out_of_patience(step):
                        best = checkpoints.best_step()
                        logger.info("Stopping early: validation was best at step %d.", best)
                        break


def _finite_means(window: Sequence[Metrics], step: int) -> dict[str, float]:
    """The means since the last logged step. Only here does the host wait for the device."""
    fetched = jax.device_get(window)
    means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
    if broken := [name for name, value in means.items() if not math.isfinite(value)]:
        raise UserError(
            f"Training diverged by step {step}, where these are not finite: {', '.join(broken)}. "
            "Earlier checkpoints are kept. Start a new run with a lower optimizer.learning_rate, "
            "or with optimizer.clip_norm=1."
        )
    return means
