"""The training state, and the one jitted step that advances it."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import Batch, ChangeCaptioner, Objective

Metrics = dict[str, jax.Array]


class TrainState(NamedTuple):
    step: jax.Array
    params: Any
    optimizer: optax.OptState


def init_params(
    model: ChangeCaptioner, spec: ModelSpec, frozen: Mapping[str, Any], key: jax.Array
) -> Any:
    """Fresh weights. For their shapes alone, `frozen` may be shapes too."""
    features = jnp.zeros((1, *spec.feature_shape))
    tokens = jnp.zeros((1, spec.max_length), jnp.int32)
    batch = Batch(features, features, tokens, jnp.zeros((1, len(spec.taxonomy.names)), bool))
    _, made = model.apply(frozen, batch, train=False, rngs={"params": key}, mutable="params")
    return made["params"]


def param_shapes(model: ChangeCaptioner, spec: ModelSpec, frozen: Mapping[str, Any]) -> Any:
    return jax.eval_shape(functools.partial(init_params, model, spec), frozen, jax.random.key(0))


def init_state(optimizer: optax.GradientTransformation, params: Any) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimizer.init(params))


@functools.partial(
    jax.jit, static_argnames=("model", "objective", "optimizer"), donate_argnames="state"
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
) -> tuple[TrainState, Metrics]:
    """One update. It runs wherever its arguments lie, on one device or sharded over many.

    Args:
        state: Donated, so do not use it again.
        frozen: Flax collections of weights that are neither trained nor checkpointed.
        key: The run's dropout key. The step number is folded into it.
    """

    def loss(params: Any) -> tuple[jax.Array, Metrics]:
        rngs = {"dropout": jax.random.fold_in(key, state.step)}
        result: Any = model.apply({**frozen, "params": params}, batch, train=True, rngs=rngs)
        return objective(result.losses), result.losses

    (total, terms), gradients = jax.value_and_grad(loss, has_aux=True)(state.params)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
    metrics = {
        "loss": total,
        **{f"loss_{name}": value for name, value in terms.items()},
        "gradient_norm": optax.tree.norm(gradients),
    }
    params = optax.apply_updates(state.params, updates)
    return TrainState(state.step + 1, params, optimizer_state), metrics
