"""Pixel stem and encoder → MEDIC, for each cell → a decoder of maps."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.config.settings import LossSettings, ModelSettings
from medic_jax.models.layers.linear import Linear
from medic_jax.models.locator.encoder import Encoder
from medic_jax.models.locator.losses import Maps, Targets, map_losses
from medic_jax.models.medic import Feature, Medic
from medic_jax.models.ops import Losses
from medic_jax.models.statistics import WholeModel
from medic_jax.text.taxonomy import KINDS, LOOKS, PHOTOS

CUES = 32  # How many measures of the pixels each subcell has.
_DETAIL_WIDTH = 32
_PRIOR_LOGIT = -3.0  # Few subcells change, and few pictures have a given look.


class Batch(NamedTuple):
    """A cell's channels are its frozen features, and then the cues of its four subcells."""

    inputs: jax.Array  # [B, 2, H, W, C + 4 * CUES]
    targets: Targets


class TrainingPass(NamedTuple):
    maps: Maps
    losses: Losses


def _to_subcells(cells: jax.Array) -> jax.Array:
    """Reshapes [B, H, W, 4 * C] to [B, 2H, 2W, C]."""
    batch, height, width, _ = cells.shape
    parts = cells.reshape(batch, height, width, 2, 2, -1)
    return parts.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, -1)


class Decoder(nn.Module):
    """Reads the encoded pair and the MEDIC feature, and sharpens them with the pixel stem."""

    width: int

    @nn.compact
    def __call__(
        self, encoded: jax.Array, feature: jax.Array | None, detail: jax.Array, cues: jax.Array
    ) -> Maps:
        parts = [encoded[:, 0], encoded[:, 1]] + ([] if feature is None else [feature])
        x = nn.relu(Linear(self.width, name="read")(jnp.concatenate(parts, -1)))
        x += nn.relu(nn.Conv(self.width, (3, 3), name="cells")(x))
        both = jnp.concatenate([_to_subcells(detail[:, 0]), _to_subcells(detail[:, 1])], -1)
        y = _to_subcells(Linear(4 * _DETAIL_WIDTH, name="upsample")(x))
        y = nn.relu(y + Linear(_DETAIL_WIDTH, name="detail")(both))
        y += nn.relu(nn.Conv(_DETAIL_WIDTH, (3, 3), name="subcells")(y))
        ends = [1, 1 + len(PHOTOS.changes), 1 + len(PHOTOS.changes) + len(KINDS)]
        change, types, kinds, sides = jnp.split(Linear(ends[-1] + 2, name="maps")(y), ends, -1)

        means = jnp.concatenate([x.mean((2, 3)) for x in (encoded, detail, cues)], -1)
        whole = jnp.concatenate([means, 2 * (means - means[:, ::-1])], -1)
        looks = Linear(len(LOOKS), name="looks")(nn.relu(Linear(self.width, name="whole")(whole)))
        return Maps(change[..., 0] + _PRIOR_LOGIT, types, kinds, sides, looks + _PRIOR_LOGIT)


class Locator(WholeModel):
    """Only `__call__`, the training pass, sees labels. `locate` takes a pair of any size."""

    settings: ModelSettings
    medic: Medic | None

    @classmethod
    def build(cls, settings: ModelSettings, loss: LossSettings) -> "Locator":
        medic = Medic.build(PHOTOS, settings, loss, per_cell=True)
        return cls(settings, medic if settings.use_medic else None)

    def setup(self) -> None:
        settings = self.settings
        self.stem = nn.Sequential([Linear(48), nn.relu, Linear(_DETAIL_WIDTH), nn.relu])
        self.encoder = Encoder(settings.width, settings.encoder_layers, settings.feature_dropout)
        self.to_medic = Linear(settings.width // 2)
        self.decoder = Decoder(settings.width)

    def __call__(self, batch: Batch, *, train: bool) -> TrainingPass:
        encoded, detail, cues = self._encode(batch.inputs, train=train)
        mixture, losses = None, Losses()
        if self.medic:
            labels = batch.targets.cell_labels()
            output, losses = self.medic.supervise(*self._medic_inputs(encoded), labels, train=train)
            mixture = output.mixture
        maps = self._decode(encoded, mixture, detail, cues)
        return TrainingPass(maps, losses | map_losses(maps, batch.targets))

    def locate(self, inputs: jax.Array, *, both_ways: bool = False) -> Maps:
        """With `both_ways`, the pairs are followed by the same pairs in the other order."""
        encoded, detail, cues = self._encode(inputs, train=False)
        if both_ways:  # The encoder need not run again, since it treats both pictures alike.
            encoded, detail, cues = (
                jnp.concatenate([x, x[:, ::-1]]) for x in (encoded, detail, cues)
            )
        mixture = self.medic(*self._medic_inputs(encoded)).mixture if self.medic else None
        return self._decode(encoded, mixture, detail, cues)

    def _encode(self, inputs: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
        features, cues = jnp.split(inputs.astype(jnp.float32), [inputs.shape[-1] - 4 * CUES], -1)
        grid = cues.shape[:-1]
        detail = self.stem(cues.reshape(-1, CUES)).reshape(*grid, -1)
        return self.encoder(features, detail, train=train), detail, cues

    def _medic_inputs(self, encoded: jax.Array) -> tuple[jax.Array, jax.Array]:
        narrow = self.to_medic(encoded)
        return narrow[:, 0], narrow[:, 1]

    def _decode(
        self, encoded: jax.Array, mixture: Feature | None, detail: jax.Array, cues: jax.Array
    ) -> Maps:
        feature = mixture.dense().reshape(*encoded[:, 0].shape[:3], -1) if mixture else None
        return self.decoder(encoded, feature, detail, cues)
