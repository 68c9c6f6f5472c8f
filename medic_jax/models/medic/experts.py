"""The key-value memory experts (S.4 to S.6), and the MLPs that table S.4 compares them with."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import MedicSettings
from medic_jax.models.layers import fan_in_uniform, xavier
from medic_jax.models.ops import inverse_norm, unit


class Readout(NamedTuple):
    """What the experts retrieve, kept as two factors whose product is `outputs`.

    An expert's output is ten times the size of its addresses at the paper's settings. Whatever
    MEDIC needs of it follows from the factors, so training never builds it.
    """

    addresses: jax.Array  # [T, B, N, S]
    values: jax.Array  # [T, S, C]

    def outputs(self) -> jax.Array:
        """Every expert's output [T, B, N, C] (S.6)."""
        return jnp.einsum("tbns,tsc->tbnc", self.addresses, self.values)

    def mix(self, weights: jax.Array, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """The sum of the outputs [B, N, C], under `weights` [B, T]."""
        weighted = self.addresses * weights.T[:, :, None, None]
        return jnp.einsum("tbns,tsc->bnc", weighted.astype(dtype), self.values.astype(dtype))

    def pooled(self) -> jax.Array:
        """Each output's mean over the grid [B, T, C]."""
        return jnp.einsum("tbs,tsc->btc", self.addresses.mean(2), self.values)

    def cosine(self, other: "Readout") -> jax.Array:
        """Token by token, the cosine with the same experts' outputs in `other`; its mean [B, T]."""
        gram = jnp.einsum("tsc,tzc->tsz", self.values, self.values)
        ours = jnp.einsum("tbns,tsz->tbnz", self.addresses, gram)
        theirs = jnp.einsum("tbns,tsz->tbnz", other.addresses, gram)
        cosines = (
            jnp.sum(ours * other.addresses, -1)
            * inverse_norm(jnp.sum(ours * self.addresses, -1))
            * inverse_norm(jnp.sum(theirs * other.addresses, -1))
        )
        return cosines.mean(-1).T


class MemoryExpert(nn.Module):
    """One expert. Each token of [B, N, C] addresses the slots by its cosine with their keys."""

    settings: MedicSettings

    @nn.compact
    def __call__(self, tokens: jax.Array) -> Readout:
        keys = self.param("keys", xavier, (self.settings.slots, tokens.shape[-1]))
        values = self.param("values", xavier, (self.settings.slots, tokens.shape[-1]))
        cosines = jnp.einsum("bnc,sc->bns", unit(tokens), unit(keys))
        return Readout(nn.softmax(cosines / self.settings.temperature), values)


class MlpExpert(nn.Module):
    """Two layers with a ReLU between. A hidden unit for each slot makes it as large as a memory."""

    settings: MedicSettings

    @nn.compact
    def __call__(self, tokens: jax.Array) -> Readout:
        hidden, width = self.settings.slots, tokens.shape[-1]
        keys = self.param("keys", xavier, (hidden, width))
        key_bias = self.param("key_bias", fan_in_uniform(width), (hidden,))
        values = self.param("values", xavier, (hidden, width))
        value_bias = self.param("value_bias", fan_in_uniform(hidden), (width,))
        units = nn.relu(jnp.einsum("bnc,sc->bns", tokens, keys) + key_bias[None, None])
        # The second bias is the value of one more unit, which is always 1.
        always = jnp.ones((*units.shape[:-1], 1))
        return Readout(jnp.concatenate([units, always], -1), jnp.vstack([values, value_bias]))


def stacked_experts(count: int, settings: MedicSettings) -> nn.Module:
    """`count` experts that read the same tokens, with their parameters stacked on axis 0."""
    stacked = nn.vmap(
        MlpExpert if settings.experts == "mlp" else MemoryExpert,
        in_axes=None,
        axis_size=count,
        variable_axes={"params": 0},
        split_rngs={"params": True},
    )
    return stacked(settings)
