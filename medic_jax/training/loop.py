"""The training loop: step, log, validate, save."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from medic_jax import devices
from medic_jax.config.settings import Settings
from medic_jax.errors import UserError
from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import Batch, ChangeCaptioner, Objective, count_parameters
from medic_jax.progress import progress_bar
from medic_jax.training.checkpoints import Checkpoints
from medic_jax.training.metrics_log import MetricsLog, validations_since_best
from medic_jax.training.optimizer import build_optimizer, build_schedule
from medic_jax.training.run_folder import RunFolder
from medic_jax.training.step import Metrics, init_state, train_step

logger = logging.getLogger(__name__)


def train(
    model: ChangeCaptioner,
    spec: ModelSpec,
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
    objective = Objective.build(settings.model.backbone, settings.loss)
    optimizer = build_optimizer(settings.optimizer, plan.steps)
    schedule = build_schedule(settings.optimizer, plan.steps)
    init_key, dropout_key = jax.random.split(jax.random.key(settings.seed))
    init = functools.partial(init_state, model, spec, optimizer)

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
            state = checkpoints.restore_state(start, jax.eval_shape(init, init_key))
        else:
            # This runs once, so optimising its code would take longer than running it.
            options = {"xla_backend_optimization_level": 0}
            placed = jax.jit(init, out_shardings=devices.replicated(), compiler_options=options)
            state = placed(init_key)
        run.clear_scores()
        size = f"{count_parameters(state.params):,}"
        logger.info("Training %s parameters on %s.", size, devices.describe())

        window: list[Metrics] = []
        with (
            MetricsLog(run.metrics, start) as log,
            progress_bar("Training", plan.steps, "step", start) as bar,
        ):
            for step, batch in enumerate(batches(range(start, plan.steps)), start + 1):
                state, metrics = train_step(
                    state,
                    {},
                    batch,
                    dropout_key,
                    model=model,
                    objective=objective,
                    optimizer=optimizer,
                )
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
