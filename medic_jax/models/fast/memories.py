"""All the memory experts as one wide matrix, for a GPU, whose time goes into moving arrays.

Under `vmap` the experts' axis comes first, and every product then needs a transposed and padded
copy of the addresses. Here they stay [B * N, T * S] and in the compute type from start to end.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models import hardware
from medic_jax.models.fast.factored import Mixture, Readout
from medic_jax.models.ops import contract, inverse_norm, unit

_MOST_SLOTS = 2048  # In all experts together. The work of `cosine` grows with its square.


def read_memories(
    tokens: jax.Array, keys: jax.Array, values: jax.Array, temperature: float
) -> Readout | None:
    """Computes S.4 to S.6 for `tokens` [B, N, C], and `keys` and `values` [T, S, C]."""
    count, slots, _ = keys.shape
    if hardware.is_cpu() or count * slots > _MOST_SLOTS:
        return None
    rows, keys = (unit(x).astype(tokens.dtype).reshape(-1, x.shape[-1]) for x in (tokens, keys))
    similarity = contract("rc,zc->rz", rows, keys).reshape(len(rows), count, -1)
    addresses = _softmax(similarity / temperature, tokens.dtype)
    return WideReadout(addresses.swapaxes(0, 1).reshape(count, *tokens.shape[:2], -1), values)


class WideReadout(Readout):
    def rows(self) -> jax.Array:
        """The addresses as [B * N, T, S]. This cancels the transpose that made `addresses`."""
        return jax.lax.collapse(self.addresses, 1, 3).swapaxes(0, 1)

    def mix(self, weights: jax.Array, dtype: DTypeLike = jnp.float32) -> Mixture:
        _, pairs, cells, _ = self.addresses.shape
        shares = (self.rows() * jnp.repeat(weights, cells, 0)[..., None]).astype(dtype)
        return Mixture(shares.reshape(pairs, cells, -1), jax.lax.collapse(self.values, 0, 2))

    def pooled(self) -> jax.Array:
        count, pairs, cells, _ = self.addresses.shape
        means = self.rows().reshape(pairs, cells, -1).mean(1, dtype=jnp.float32)
        # Without the barrier, this small product would dictate the layout of the addresses.
        means = jax.lax.optimization_barrier(means).reshape(pairs, count, -1)
        return jnp.einsum("bts,tsc->btc", means, self.values)

    def cosine(self, other: Readout) -> jax.Array:
        gram = jnp.einsum("tsc,tzc->tsz", self.values, self.values).astype(self.addresses.dtype)
        first, second = self.rows(), WideReadout(*other).rows()
        between, *squares = _output_products(first, second, jax.scipy.linalg.block_diag(*gram))
        cosines = between * inverse_norm(squares[0]) * inverse_norm(squares[1])
        return cosines.reshape(*self.addresses.shape[1:3], -1).mean(1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(logits: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Its gradient reads the rounded result, so that the float32 logits need not be kept."""
    weights = nn.softmax(logits).astype(dtype)
    return jax.lax.optimization_barrier(weights.reshape(len(weights), -1)).reshape(weights.shape)


@_softmax.defjvp
def _softmax_tangent(dtype: DTypeLike, inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    weights = _softmax(*inputs, dtype)
    return weights, (weights * (tangents[0] - _dot(tangents[0], weights)[..., None])).astype(dtype)


@jax.custom_jvp
def _output_products(a: jax.Array, b: jax.Array, gram: jax.Array) -> tuple[jax.Array, ...]:
    """The dot products [B * N, T] of two outputs, given their addresses: a · b, a · a and b · b."""
    a_gram, b_gram = _times_gram(a, b, gram)
    return _dot(a_gram, b), _dot(a_gram, a), _dot(b_gram, b)


@_output_products.defjvp
def _products_tangent(inputs: Any, tangents: Any) -> tuple[Any, Any]:
    """The Gram matrix is symmetric, so the addresses' gradients need no further matrix product."""
    (a, b, gram), (da, db, d_gram) = inputs, tangents
    (a_gram, b_gram), a_more, b_more = _times_gram(a, b, gram), _times(a, d_gram), _times(b, d_gram)
    return _output_products(*inputs), (
        _dot(b_gram, da) + _dot(a_gram, db) + _dot(a_more, b),
        2 * _dot(a_gram, da) + _dot(a_more, a),
        2 * _dot(b_gram, db) + _dot(b_more, b),
    )


def _times_gram(a: jax.Array, b: jax.Array, gram: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The barrier keeps the compiler from copying `a` and `b` into one array for one product."""
    return _times(a, gram), _times(b, jax.lax.optimization_barrier(gram))


def _times(addresses: jax.Array, matrix: jax.Array) -> jax.Array:
    return (addresses.reshape(-1, len(matrix)) @ matrix).reshape(addresses.shape)


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum(x.astype(jnp.float32) * y, -1)
