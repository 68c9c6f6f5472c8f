"""What a checkpoint holds, and how it starts."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import Batch, ChangeCaptioner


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
