"""The one jitted step that advances the training state."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax

from medic_jax.models.captioner import Batch, ChangeCaptioner
from medic_jax.models.statistics import STATISTICS, with_statistics, without_statistics
from medic_jax.training.averaging import training_weights
from medic_jax.training.objective import Objective
from medic_jax.training.state import TrainState

Metrics = dict[str, jax.Array]

SAMPLES = 5  # The captions that a self-critical step draws for each pair.


class Samples(NamedTuple):
    """Captions that the model drew for a batch, for self-critical training."""

    tokens: jax.Array  # [B, K, L]
    rewards: jax.Array  # [B, K]

    def loss(self, log_likelihood: jax.Array) -> jax.Array:
        """The policy-gradient loss. A caption's baseline is the other captions' mean reward."""
        count = self.rewards.shape[1]
        others = (self.rewards.sum(1, keepdims=True) - self.rewards) / (count - 1)
        return -((self.rewards - others) * log_likelihood).mean()


@functools.partial(
    jax.jit,
    static_argnames=("model", "objective", "optimizer", "micro_batches"),
    donate_argnames="state",
)
def train_step(
    state: TrainState,
    frozen: Mapping[str, Any],
    batch: Batch,
    key: jax.Array,
    samples: Samples | None = None,
    *,
    model: ChangeCaptioner,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    micro_batches: int = 1,
) -> tuple[TrainState, Metrics]:
    """Makes one update, on one device or sharded over many as its arguments are.

    Args:
        state: Donated, so do not use it again.
        frozen: Flax collections of weights that are neither trained nor checkpointed.
        key: The run's dropout key. The step number is folded into it.
        samples: If given, their policy-gradient loss is added to the objective.
        optimizer: For batch statistics, it gets their change in place of a gradient, and must
            pass that on, as `build_optimizer`'s does.
        micro_batches: The number of parts for gradient accumulation.
    """

    def loss(params: Any, inputs: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        variables, (batch, drawn) = {**frozen, "params": params}, inputs
        result, updated = model.apply(
            variables, batch, train=True, rngs={"dropout": key}, mutable=STATISTICS
        )
        total, terms = objective(result.losses), result.losses
        if drawn is None:
            return total, (terms, updated)
        term = drawn.loss(
            model.apply(variables, result.memory, drawn.tokens, method="log_likelihood")
        )
        return total + term, ({**terms, "self_critical": term}, updated)

    weights = training_weights(state)
    differentiate = functools.partial(jax.value_and_grad(loss, has_aux=True), weights)
    key = jax.random.fold_in(key, state.step)
    (total, (terms, updated)), gradients = _accumulate(
        differentiate, (batch, samples), key, micro_batches
    )
    changes = {name: optax.tree.sub(new, weights[name]) for name, new in updated.items() if new}
    gradients = with_statistics(gradients, changes)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
    metrics = {
        "loss": total,
        **{f"loss_{name}": value for name, value in terms.items()},
        "gradient_norm": optax.tree.norm(without_statistics(gradients)),
    }
    if samples is not None:
        metrics["reward"] = samples.rewards.mean()
    params = optax.apply_updates(state.params, updates)
    return TrainState(state.step + 1, params, optimizer_state), metrics


def _accumulate(
    function: Callable[[Any, jax.Array], Any], batch: Any, key: jax.Array, count: int
) -> Any:
    if count == 1:
        return function(batch, key)

    def add(total: Any, part: tuple[Any, jax.Array]) -> tuple[Any, None]:
        return jax.tree.map(lambda a, b: a + b / count, total, function(*part)), None

    # A part takes every `count`th pair, so that it stays spread over all the devices.
    parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], parts), key)
    zeros = optax.tree.zeros_like(shapes)
    return jax.lax.scan(add, zeros, (parts, jax.random.split(key, count)))[0]
