"""Adam or Muon with a learning-rate schedule, and optional warm-up, clipping and weight decay."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from medic_jax.config.settings import OptimizerSettings
from medic_jax.models.statistics import with_statistics, without_statistics

POLYNOMIAL_POWER = 0.9
# The usual root mean square of an Adam update. Muon matches it, so one learning rate suits both.
ADAM_STEP_SIZE = 0.2
DECAY_POINTS = (0.4, 0.8)  # The fractions of a run at which the `steps` schedule falls tenfold.


def build_schedule(settings: OptimizerSettings, steps: int) -> optax.Schedule:
    """Builds the learning-rate schedule. A linear warm-up scales the start of the decay.

    A warm-up that would last the whole run, as a preset's may, takes a tenth of the run instead.
    """
    rate = settings.learning_rate
    warmup = settings.warmup_steps if settings.warmup_steps < steps else steps // 10
    decay = {
        "polynomial": optax.polynomial_schedule(rate, 0.0, POLYNOMIAL_POWER, steps),
        "steps": optax.piecewise_constant_schedule(
            rate, {math.ceil(share * steps): 0.1 for share in DECAY_POINTS}
        ),
        "cosine": optax.cosine_decay_schedule(rate, steps),
        "constant": optax.constant_schedule(rate),
    }[settings.schedule]
    return lambda step: decay(step) * jnp.minimum((step + 1) / (warmup + 1), 1)


@functools.cache  # The step is compiled for each optimiser object, so equal ones are shared.
def build_optimizer(settings: OptimizerSettings, steps: int) -> optax.GradientTransformation:
    """Builds the optimiser. Weight decay is decoupled, as in AdamW, and skips biases and norms."""
    schedule, decay = build_schedule(settings, steps), settings.weight_decay
    if settings.method == "muon":
        descent = optax.contrib.muon(
            schedule,
            weight_decay=decay,
            muon_weight_dimension_numbers=_muon_matrices,
            consistent_rms=ADAM_STEP_SIZE,
        )
    else:
        decays = functools.partial(jax.tree.map_with_path, lambda *leaf: not _is_vector(*leaf))
        descent = optax.adamw(schedule, weight_decay=decay, mask=decays)
    clip = optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity()
    return _passing_statistics(optax.chain(clip, descent))


def _passing_statistics(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Hides the batch statistics from `optimizer`. Their update is what the step hands in."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        own = without_statistics(gradients), state, without_statistics(params)
        updates, state = optimizer.update(*own)
        return with_statistics(updates, gradients), state

    return optax.GradientTransformation(lambda x: optimizer.init(without_statistics(x)), update)


def _is_vector(path: jax.tree_util.KeyPath, array: jax.Array) -> bool:
    """Whether a parameter is a bias, a norm's scale or the like. The experts' are stacked."""
    is_stacked = jax.tree_util.keystr(path[:2], simple=True, separator="/") == "medic/experts"
    return array.ndim <= (2 if is_stacked else 1)


def _muon_matrices(params: Any) -> Any:
    """Marks the matrices, which Muon updates. Optax leaves whatever is None to Adam."""

    def mark(path: jax.tree_util.KeyPath, array: jax.Array) -> Any:
        is_matrix = array.ndim == 2 and not _is_vector(path, array)
        return optax.contrib.MuonDimensionNumbers() if is_matrix else None

    return jax.tree.map_with_path(mark, params)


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
