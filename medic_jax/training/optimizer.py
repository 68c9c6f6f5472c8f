"""Adam or Muon with a learning-rate schedule, and optional warm-up, clipping and weight decay."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from medic_jax.config.settings import OptimizerSettings

POLYNOMIAL_POWER = 0.9
# The usual root mean square of an Adam update. Muon matches it, so one learning rate suits both.
ADAM_STEP_SIZE = 0.2
DECAY_POINTS = (0.4, 0.8)  # The fractions of a run at which the `steps` schedule falls tenfold.


def build_schedule(settings: OptimizerSettings, steps: int) -> optax.Schedule:
    """Builds the learning-rate schedule. A linear warm-up scales the start of the decay."""
    rate = settings.learning_rate
    decay = {
        "polynomial": optax.polynomial_schedule(rate, 0.0, POLYNOMIAL_POWER, steps),
        "steps": optax.piecewise_constant_schedule(
            rate, {math.ceil(share * steps): 0.1 for share in DECAY_POINTS}
        ),
        "cosine": optax.cosine_decay_schedule(rate, steps),
        "constant": optax.constant_schedule(rate),
    }[settings.schedule]
    return lambda step: decay(step) * jnp.minimum((step + 1) / (settings.warmup_steps + 1), 1)


@functools.cache  # The step is compiled for each optimiser object, so equal ones are shared.
def build_optimizer(settings: OptimizerSettings, steps: int) -> optax.GradientTransformation:
    """Builds the optimiser. Weight decay is decoupled, as in AdamW, and skips biases and norms."""
    schedule, decay = build_schedule(settings, steps), settings.weight_decay
    if settings.method == "muon":
        descent = optax.contrib.muon(schedule, weight_decay=decay, consistent_rms=ADAM_STEP_SIZE)
    else:
        descent = optax.adamw(
            schedule,
            weight_decay=decay,
            mask=lambda params: jax.tree.map(lambda array: array.ndim > 1, params),
        )
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        descent,
    )


def only_where(
    trainable: Any, optimizer: optax.GradientTransformation
) -> optax.GradientTransformation:
    """Restricts `optimizer` to the entries at which the masks `trainable` are true.

    Old and new experts are slices of one array, so a zero gradient would not stop weight decay:
    the final update is masked too. The first mask keeps frozen entries out of the clipping norm.
    """
    mask = optax.stateless(
        lambda updates, _: jax.tree.map(lambda on, x: jnp.where(on, x, 0), trainable, updates)
    )
    return optax.chain(mask, optimizer, mask)
