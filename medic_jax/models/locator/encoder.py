"""Compares each cell with the other picture. Axis 1 of every array is (before, after).

The two pictures share all weights, so swapping them swaps the outputs.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.models.backbones.aligner import Unmatched
from medic_jax.models.dropout import Dropout
from medic_jax.models.layers.linear import Linear
from medic_jax.models.ops import unit

_RADII = (0, 1, 2, 4)  # In cells. The best match within each is a cue.
_FEATURE_SCALE = 0.5  # It brings DINOv2's features near a variance of 1.


def layer_norm(x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-5)


class Block(nn.Module):
    """A residual layer that mixes a cell with its neighbours, its twin and the whole pair."""

    dilation: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        own, other = jnp.split(Linear(width, name="narrow")(layer_norm(x)), 2, -1)
        context = Linear(width // 2, name="context")(layer_norm(x.mean((1, 2, 3), keepdims=True)))
        y = nn.relu(own + other[:, ::-1] + context)
        y = nn.relu(nn.Conv(width, (3, 3), kernel_dilation=self.dilation, name="convolution")(y))
        return x + Linear(width, kernel_init=nn.initializers.normal(0.02), name="widen")(y)


class Partner(nn.Module):
    """Attends to like cells that changed anywhere in the other picture, as a moved object's do."""

    @nn.compact
    def __call__(self, x: jax.Array, cosines: jax.Array) -> jax.Array:
        cells = layer_norm(x).reshape(*cosines.shape[:3], -1)
        sharpness = 12 * jnp.exp(self.param("sharpness", nn.initializers.zeros, ()))
        appeal = 3 * Linear(1, name="appeal")(cells)[:, ::-1].swapaxes(2, 3)
        weights = nn.softmax(sharpness * cosines + appeal)
        values = weights @ Linear(x.shape[-1] // 2, name="values")(cells)[:, ::-1]
        likeness = 4 * jnp.sum(weights * cosines, -1, keepdims=True) - 2
        y = nn.relu(
            Linear(x.shape[-1], name="hidden")(jnp.concatenate([cells, values, likeness], -1))
        )
        y *= Linear(x.shape[-1], name="gate")(likeness) + 1
        return x + Linear(x.shape[-1], name="out")(y).reshape(x.shape)


class Encoder(nn.Module):
    """Maps frozen features [B, 2, H, W, C] and encoded pixel cues to [B, 2, H, W, width]."""

    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(self, features: jax.Array, pixels: jax.Array, *, train: bool) -> jax.Array:
        directions = unit(features).reshape(*features.shape[:2], -1, features.shape[-1])
        cosines = jnp.einsum("bnc,bmc->bnm", directions[:, 0], directions[:, 1])
        cosines = jnp.stack([cosines, cosines.swapaxes(1, 2)], 1)
        # A whole pair loses the same channels, which makes its scene harder to memorise.
        kept = Dropout(self.dropout)(jnp.ones_like(features[:, :1, :1, :1]), train=train)
        embedded = Linear(self.width * 2 // 3, name="embed")(_FEATURE_SCALE * kept * features)
        centred = embedded - embedded.mean((1, 2, 3), keepdims=True)
        residual, _ = Unmatched(name="unmatched")(centred)
        size = jnp.log1p(jnp.mean(residual**2, -1, keepdims=True))
        matches = jnp.concatenate([_match_cues(features, cosines), size], -1)
        matches = jnp.concatenate([matches, matches - matches.mean((2, 3), keepdims=True)], -1)
        matches = nn.relu(Linear(self.width // 2, name="matches")(matches))
        x = jnp.concatenate([0.5 * embedded, 0.5 * abs(residual), matches, pixels], -1)
        x = Linear(self.width, name="combine")(x)
        for layer in range(self.layers):
            if layer == self.layers // 2:
                x = Partner(name="partner")(x, cosines)
            x = Block((1, 2, 1, 3)[layer % 4], name=f"block_{layer}")(x)
        return layer_norm(x)


def _match_cues(features: jax.Array, cosines: jax.Array) -> jax.Array:
    """How well each cell matches within each radius and anywhere, and how far its best match is."""
    grid = features.shape[:4]
    places = np.indices(grid[2:]).reshape(2, -1).T
    distances = jnp.abs(jnp.asarray(places)[:, None] - places[None]).max(-1)[None, None]
    best = [jnp.where(distances <= radius, cosines, -1).max(-1) for radius in _RADII]
    best.append(cosines.max(-1))
    misses = jnp.log(1.02 - jnp.stack(best, -1)).reshape(*grid, -1) + 1.5
    weights = nn.softmax(40 * cosines - 0.15 * distances)
    shifts = (weights @ places.astype(np.float32) - places[None, None]).reshape(*grid, 2)
    # A cell that is unlike the rest of its own picture is more likely an object than background.
    ordinary = jnp.sum(unit(features) * unit(features.mean((2, 3), keepdims=True)), -1)
    more = 4 * ordinary - 2, jnp.log1p(jnp.linalg.norm(shifts, axis=-1))
    return jnp.concatenate([misses, jnp.tanh(shifts / 2), jnp.stack(more, -1)], -1)
