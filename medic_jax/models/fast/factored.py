"""`ExpertOutputs` and `Feature` for experts whose output is `addresses @ values`.

At the paper's settings an output is ten times the size of its addresses. All that MEDIC needs of
it follows from the two factors, so these classes never build it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from medic_jax.models.fast.products import project
from medic_jax.models.ops import inverse_norm


class Mixture(NamedTuple):
    """Replaces `Feature`. It keeps the feature [..., C] as a weighted sum of Z = T * S vectors."""

    shares: jax.Array  # [..., Z]
    vectors: jax.Array  # [Z, C]

    def dense(self) -> jax.Array:
        return project(self.shares, self.vectors)

    def on_grid(self, height: int, width: int) -> "Mixture":
        return self._replace(shares=self.shares.reshape(len(self.shares), height, width, -1))

    def mean(self) -> jax.Array:
        return self.shares.mean((1, 2), dtype=jnp.float32) @ self.vectors

    def project(self, matrix: jax.Array) -> jax.Array:
        """With more rows than vectors, it is quicker to project the vectors."""
        if self.shares[..., 0].size < len(self.vectors):
            return project(self.dense(), matrix)
        return project(self.shares, project(self.vectors.astype(self.shares.dtype), matrix))


class Readout(NamedTuple):
    """Replaces `ExpertOutputs`, whose docstrings describe these methods."""

    addresses: jax.Array  # [T, B, N, S]
    values: jax.Array  # [T, S, C]

    def outputs(self) -> jax.Array:
        return jnp.einsum("tbns,tsc->tbnc", self.addresses, self.values)

    def mix(self, weights: jax.Array, dtype: DTypeLike = jnp.float32) -> Mixture:
        shares = (self.addresses.transpose(1, 2, 0, 3) * weights[:, None, :, None]).astype(dtype)
        return Mixture(
            shares.reshape(*shares.shape[:2], -1), self.values.reshape(-1, self.values.shape[-1])
        )

    def pooled(self) -> jax.Array:
        return jnp.einsum("tbs,tsc->btc", self.addresses.mean(2), self.values)

    def cosine(self, other: "Readout") -> jax.Array:
        """Every dot product of two outputs follows from the Gram matrix of the values."""
        gram = jnp.einsum("tsc,tzc->tsz", self.values, self.values)
        ours = jnp.einsum("tbns,tsz->tbnz", self.addresses, gram)
        theirs = jnp.einsum("tbns,tsz->tbnz", other.addresses, gram)
        cosines = (
            jnp.sum(ours * other.addresses, -1)
            * inverse_norm(jnp.sum(ours * self.addresses, -1))
            * inverse_norm(jnp.sum(theirs * other.addresses, -1))
        )
        return cosines.mean(-1).T
