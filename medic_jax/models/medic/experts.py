"""The experts, by the name that `model.medic.experts` gives.

An expert is any Flax module from paired tokens [B, N, 2D] to tokens of the same shape. If its
`__call__` or `factors` has a parameter `train`, that says whether this is a training pass.
"""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.config.settings import MedicSettings
from medic_jax.errors import UserError, unknown_choice
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.linear import fan_in_uniform, xavier
from medic_jax.models.medic.outputs import ExpertOutputs
from medic_jax.models.ops import unit
from medic_jax.models.statistics import STATISTICS
from medic_jax.plugins import Registry


class FactoredExpert(nn.Module):
    """An expert whose output at each token is a weighted sum of S learned values."""

    settings: MedicSettings

    def __call__(self, tokens: jax.Array, *, train: bool = False) -> jax.Array:
        addresses, values = _call(self.factors, tokens, train)
        return addresses @ values  # S.6

    def factors(self, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns each token's slot weights, or addresses [B, N, S], and the values [S, 2D]."""
        raise NotImplementedError


class MemoryExpert(FactoredExpert):
    """The paper's key-value memory. A token addresses each slot by its cosine with the key."""

    @nn.compact
    def factors(self, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape = (self.settings.slots, tokens.shape[-1])
        keys, values = self.param("keys", xavier, shape), self.param("values", xavier, shape)
        similarity = unit(tokens) @ unit(keys).T  # S.4
        addresses = nn.softmax(similarity / self.settings.temperature)  # S.5
        return addresses, values


class MlpExpert(FactoredExpert):
    """The two-layer MLP of table S.4. One hidden unit per slot makes it as large as a memory."""

    @nn.compact
    def factors(self, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        hidden, width = self.settings.slots, tokens.shape[-1]
        keys = self.param("keys", xavier, (hidden, width))
        key_bias = self.param("key_bias", fan_in_uniform(width), (hidden,))
        values = self.param("values", xavier, (hidden, width))
        value_bias = self.param("value_bias", fan_in_uniform(hidden), (width,))
        units = nn.relu(tokens @ keys.T + key_bias[None, None])
        # The second bias is the value of one more unit, which is always 1.
        bias_unit = jnp.ones_like(units[..., :1])
        return jnp.concatenate([units, bias_unit], -1), jnp.vstack([values, value_bias])


_BUILT_IN: dict[str, Callable[[MedicSettings], nn.Module]] = {
    "memory": MemoryExpert,
    "mlp": MlpExpert,
}
EXPERTS = Registry("model.medic.experts", _BUILT_IN)


def get_expert(name: str) -> Callable[[MedicSettings], nn.Module] | None:
    """Looks up an expert. The name `none` stands for a MEDIC with routers alone."""
    if name not in (choices := [*EXPERTS, "none"]):
        raise unknown_choice("model.medic.experts", name, choices)
    return EXPERTS.get(name)


def run_experts(
    expert: nn.Module, count: int, tokens: jax.Array, kernels: Kernels, train: bool
) -> ExpertOutputs:
    """Runs `count` copies of `expert` on the same tokens. Their parameters stack on axis 0."""
    is_initialised = not expert.is_mutable_collection("params")
    if kernels.read_memories and type(expert) is MemoryExpert and is_initialised:
        keys, values = (expert.variables["params"][name] for name in ("keys", "values"))
        if readout := kernels.read_memories(tokens, keys, values, expert.settings.temperature):
            return readout

    def run(expert: nn.Module) -> tuple[jax.Array, ...]:
        # The factors describe the output only if a subclass has left `__call__` as it is.
        is_factored = type(expert).__call__ is FactoredExpert.__call__
        factors = _call(expert.factors, tokens, train) if is_factored else ()
        output = factors[0] @ factors[1] if factors else _call(expert.__call__, tokens, train)
        if output.shape != tokens.shape:
            raise UserError(
                f"An expert must return the shape that it is given, {tokens.shape}, and "
                f"{type(expert).__name__} returns {output.shape}."
            )
        return output, *factors

    stacked = nn.vmap(
        run,
        in_axes=None,
        axis_size=count,
        variable_axes={"params": 0, STATISTICS: 0},
        split_rngs={"params": True, "dropout": True},
    )
    outputs, *factors = stacked(expert)
    if factors and kernels.factored_outputs:
        return kernels.factored_outputs(*factors)  # The compiler drops the unused `outputs`.
    return ExpertOutputs(outputs, *factors)


def _call(method: Callable[..., Any], tokens: jax.Array, train: bool) -> Any:
    takes_train = "train" in inspect.signature(method).parameters
    return method(tokens, train=train) if takes_train else method(tokens)
