"""The key-value memory experts (S.4 to S.6), and the MLPs that table S.4 compares them with."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.config.settings import MedicSettings
from medic_jax.models.layers import fan_in_uniform, xavier
from medic_jax.models.ops import inverse_norm, unit
from medic_jax.models.products import Mixture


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

    def mix(self, weights: jax.Array, dtype: DTypeLike = jnp.float32) -> Mixture:
        """The sum of the outputs [B, N, C], under `weights` [B, T]."""
        shares = (self.addresses.transpose(1, 2, 0, 3) * weights[:, None, :, None]).astype(dtype)
        return Mixture(
            shares.reshape(*shares.shape[:2], -1), self.values.reshape(-1, self.values.shape[-1])
        )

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


def both_orders(before: jax.Array, after: jax.Array, keys: jax.Array) -> list[jax.Array]:
    """The products [B, N, S] of `keys` [S, 2D] with [before; after] and with [after; before].

    Swapping the images only negates their difference, so the two cost as much as one.
    """
    first, second = jnp.split(keys / 2, 2, -1)
    even = jnp.einsum("bnd,sd->bns", before + after, first + second)
    odd = jnp.einsum("bnd,sd->bns", before - after, first - second)
    return [even + odd, even - odd]


class MemoryExpert(nn.Module):
    """One expert. Each paired token addresses the slots by its cosine with their keys.

    It reads two images' tokens [B, N, D], and gives a readout for the pair and for its reverse.
    """

    settings: MedicSettings

    @nn.compact
    def __call__(self, before: jax.Array, after: jax.Array) -> list[Readout]:
        shape = (self.settings.slots, 2 * before.shape[-1])
        keys, values = self.param("keys", xavier, shape), self.param("values", xavier, shape)
        lengths = jnp.sum(before**2 + after**2, -1, keepdims=True)
        scale = inverse_norm(lengths) / self.settings.temperature
        products = both_orders(before, after, unit(keys))
        return [Readout(nn.softmax(scale * product), values) for product in products]


class MlpExpert(nn.Module):
    """Two layers with a ReLU between. A hidden unit for each slot makes it as large as a memory."""

    settings: MedicSettings

    @nn.compact
    def __call__(self, before: jax.Array, after: jax.Array) -> list[Readout]:
        hidden, width = self.settings.slots, 2 * before.shape[-1]
        keys = self.param("keys", xavier, (hidden, width))
        key_bias = self.param("key_bias", fan_in_uniform(width), (hidden,))
        values = self.param("values", xavier, (hidden, width))
        value_bias = self.param("value_bias", fan_in_uniform(hidden), (width,))
        # The second bias is the value of one more unit, which is always 1.
        values, always = jnp.vstack([values, value_bias]), jnp.ones((*before.shape[:-1], 1))
        units = [nn.relu(x + key_bias[None, None]) for x in both_orders(before, after, keys)]
        return [Readout(jnp.concatenate([x, always], -1), values) for x in units]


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
