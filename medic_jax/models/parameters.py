"""A model's trainable parameters: their initial values, their shapes and their number."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.models.captioner import Batch, ChangeCaptioner
from medic_jax.models.locator import Locator
from medic_jax.models.spec import ModelSpec
from medic_jax.models.statistics import STATISTICS, with_statistics, without_statistics

Model = ChangeCaptioner | Locator


def init_params(model: Model, spec: ModelSpec, frozen: Mapping[str, Any], key: jax.Array) -> Any:
    """Initialises the parameters. Under `jax.eval_shape`, `frozen` may hold only shapes."""
    if isinstance(model, Locator):
        inputs = jnp.zeros((1, 2, 4, 4, spec.feature_shape[-1]))  # Any grid gives the same shapes.
        variables = model.init(key, inputs, method="locate")
        return with_statistics(variables["params"], variables)
    features = jnp.zeros((1, *spec.feature_shape))
    tokens = jnp.zeros((1, spec.max_length), jnp.int32)
    batch = Batch(features, features, tokens, jnp.zeros((1, len(spec.taxonomy.names)), bool))
    created = ["params", STATISTICS]
    _, variables = model.apply(frozen, batch, train=False, rngs={"params": key}, mutable=created)
    return with_statistics(variables["params"], variables)


def param_shapes(model: Model, spec: ModelSpec, frozen: Mapping[str, Any]) -> Any:
    return jax.eval_shape(functools.partial(init_params, model, spec), frozen, jax.random.key(0))


def count_parameters(params: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(without_statistics(params)))
