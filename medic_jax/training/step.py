"""The one jitted step that advances the training state."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax

from medic_jax.models.captioner import Batch, ChangeCaptioner
from medic_jax.training.objective import Objective
from medic_jax.training.state import TrainState

Metrics = dict[str, jax.Array]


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
        micro_batches: The number of parts for gradient accumulation.
    """

    def loss(params: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, Metrics]:
        variables = {**frozen, "params": params}
        result: Any = model.apply(variables, batch, train=True, rngs={"dropout": key})
        return objective(result.losses), result.losses

    differentiate = functools.partial(jax.value_and_grad(loss, has_aux=True), state.params)
    key = jax.random.fold_in(key, state.step)
    (total, terms), gradients = _accumulate(differentiate, batch, key, micro_batches)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
    metrics = {
        "loss": total,
        **{f"loss_{name}": value for name, value in terms.items()},
        "gradient_norm": optax.tree.norm(gradients),
    }
    params = optax.apply_updates(state.params, updates)
    return TrainState(state.step + 1, params, optimizer_state), metrics


def _accumulate(
    function: Callable[[Batch, jax.Array], Any], batch: Batch, key: jax.Array, count: int
) -> Any:
    if count == 1:
        return function(batch, key)

    def add(total: Any, part: tuple[Batch, jax.Array]) -> tuple[Any, None]:
        return jax.tree.map(lambda a, b: a + b / count, total, function(*part)), None

    # A part takes every `count`th pair, so that it stays spread over all the devices.
    parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], parts), key)
    zeros = optax.tree.zeros_like(shapes)
    return jax.lax.scan(add, zeros, (parts, jax.random.split(key, count)))[0]
