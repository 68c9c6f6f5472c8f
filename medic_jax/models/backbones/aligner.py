"""Our own backbone, not the paper's: each cell is compared with its match in the other image.

The published encoders learn from captions alone where to look in the other image. This one looks
for the most similar cell from its first step, so it learns under a moving camera far sooner.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.models.backbones.dirl_decoder import DirlDecoder, norm
from medic_jax.models.backbones.interface import Encoding
from medic_jax.models.kernels import Kernels
from medic_jax.models.layers.attention import sinusoids
from medic_jax.models.layers.linear import FeedForward, Linear
from medic_jax.models.medic import Feature, FeatureProjection
from medic_jax.models.ops import unit

# The initial values of two learned parameters. The reach is a fraction of the image's longer side.
SHARPNESS, REACH = 10.0, 0.125


def squared_distances(height: int, width: int) -> jax.Array:
    """Returns the squared distances [N, N] between cells, in units of the grid's longer side."""
    rows, columns = jnp.divmod(jnp.arange(height * width), width)
    squares = sum((axis[:, None] - axis[None, :]) ** 2 for axis in (rows, columns))
    return jnp.asarray(squares) / max(height, width) ** 2


def position_codes(height: int, width: int, channels: int) -> jax.Array:
    """Returns sinusoidal encodings [N, channels] of each cell's row and column."""
    places = np.indices((height, width)).reshape(2, -1).T
    codes = sinusoids(jnp.asarray(places), channels)  # [N, 2, channels]
    return jnp.concatenate([codes[:, 0, : channels // 2], codes[:, 1, : channels // 2]], -1)


class Unmatched(nn.Module):
    """Subtracts from each cell of [B, 2, H, W, D] its soft match in the other image.

    It returns two residuals: from a match nearby, and from a match anywhere. An object that
    changed leaves both, and one that moved only the first.
    """

    @nn.compact
    def __call__(self, grids: jax.Array) -> tuple[jax.Array, jax.Array]:
        batch, _, height, width, channels = grids.shape
        sharpness = SHARPNESS * jnp.exp(self.param("sharpness", nn.initializers.zeros, ()))
        reach = REACH * jnp.exp(self.param("reach", nn.initializers.zeros, ()))
        cells = grids.reshape(batch, 2, -1, channels)
        directions = unit(cells)
        anywhere = sharpness * jnp.einsum("bnd,bmd->bnm", directions[:, 0], directions[:, 1])
        nearby = anywhere - squared_distances(height, width)[None] / (2 * reach**2)

        def residual(scores: jax.Array) -> jax.Array:
            weights = nn.softmax(jnp.stack([scores, scores.swapaxes(1, 2)], 1))
            return grids - (weights.astype(cells.dtype) @ cells[:, ::-1]).reshape(grids.shape)

        return residual(nearby), residual(anywhere)


class Perceptron(nn.Module):
    """A two-layer MLP whose hidden width is twice `features`."""

    features: int
    dtype: DTypeLike
    kernels: Kernels

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.relu(Linear(2 * self.features, self.dtype, self.kernels, name="hidden")(x))
        return Linear(self.features, self.dtype, self.kernels, name="out")(hidden)


class Aligner(DirlDecoder):
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.width": 96,
        "model.heads": 2,
        "model.encoder_layers": 1,
        "model.decoder_layers": 2,
        "model.word_width": 64,
        "model.dropout": 0.0,
        "model.coordinates": False,
        "optimizer.learning_rate": 1.5e-3,
        "optimizer.schedule": "polynomial",
        "optimizer.weight_decay": 0.1,
    }
    loss_weights: ClassVar[Mapping[str, float]] = {}

    def setup(self) -> None:
        super().setup()
        settings, dtype, kernels = self.settings, self.dtype, self.kernels
        self.embedder = Perceptron(settings.width, dtype, kernels)
        self.unmatched = Unmatched()
        self.comparer = Perceptron(settings.width, dtype, kernels)
        self.encoder = [
            FeedForward(settings.dropout, dtype, kernels)
            for _ in range(settings.encoder_layers - 1)
        ]
        self.memory_projection = FeatureProjection(settings.width, dtype, kernels)
        self.memory_norm = norm(dtype)

    def encode(self, before: jax.Array, after: jax.Array, *, train: bool) -> Encoding:
        features = jnp.stack([before, after], 1).astype(jnp.float32)
        # The mean makes up most of a feature's norm. Removing it lets cosines tell cells apart.
        embedded = self.embedder(features - features.mean((1, 2, 3), keepdims=True))
        compared = jnp.concatenate([embedded, *self.unmatched(embedded)], -1)
        x = self.comparer(self.drop(compared, train=train))
        for layer in self.encoder:
            x += layer(x, train=train)
        return Encoding(x[:, 0], x[:, 1])

    def memory(
        self, encoding: Encoding, medic_feature: Feature | None, *, train: bool
    ) -> jax.Array:
        paired = jnp.concatenate([encoding.before, encoding.after], -1)
        x = self.memory_projection(paired, medic_feature)
        batch, height, width, channels = x.shape
        positions = position_codes(height, width, channels).astype(x.dtype)
        x = self.memory_norm(x.reshape(batch, -1, channels) + positions[None])
        return self.drop(x, train=train)
