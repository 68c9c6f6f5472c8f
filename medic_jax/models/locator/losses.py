"""The truth about a batch, on a grid of two by two subcells for each cell, and the map's losses."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.models.ops import Losses, binary_cross_entropy, cross_entropy, masked_mean
from medic_jax.text.taxonomy import PHOTOS

LOSS_WEIGHTS = {
    "mask": 8.0,
    "peak": 0.5,
    "region_type": 1.0,
    "kind": 0.3,
    "side": 0.3,
    "looks": 4.0,
}


class Maps(NamedTuple):
    """The network's logits. The maps have two by two subcells for each cell."""

    change: jax.Array  # [B, 2H, 2W]
    types: jax.Array  # [B, 2H, 2W, types of change]
    kinds: jax.Array  # [B, 2H, 2W, KINDS]
    sides: jax.Array  # [B, 2H, 2W, 2]: whether the before and the after picture show the object.
    looks: jax.Array  # [B, 2, LOOKS]


class Targets(NamedTuple):
    """R is one more than the most regions of a pair. Region 0 is the unchanged rest."""

    regions: jax.Array  # [B, 2H, 2W]: each subcell's region, or -1 on an edge, where it is unclear.
    sides: jax.Array  # [B, 2H, 2W, 2]
    types: jax.Array  # [B, R]
    kinds: jax.Array  # [B, R]
    looks: jax.Array  # [B, 2, LOOKS]

    def cell_labels(self) -> jax.Array:
        """MEDIC's labels [B * H * W, T]. A cell has the type of any change that it holds."""
        region = nn.max_pool(self.regions[..., None], (2, 2), (2, 2)).reshape(len(self.types), -1)
        is_clear = nn.max_pool(-self.regions[..., None], (2, 2), (2, 2)).reshape(region.shape) <= 0
        unchanged = jnp.where(is_clear, len(PHOTOS.changes), -1)
        types = jnp.where(region > 0, jnp.take_along_axis(self.types, region, 1), unchanged)
        return types.reshape(-1, 1) == jnp.arange(len(PHOTOS.names))[None]


def map_losses(maps: Maps, truth: Targets) -> Losses:
    """Every region counts alike in all terms but `mask`, whether it is a speck or half the view."""
    members = truth.regions[..., None] == jnp.arange(1, truth.types.shape[1])[None, None, None]
    areas = members.sum((1, 2))
    present = areas > 0
    # The many regions of a crowd share some of their weight.
    weights = present / jnp.sqrt(jnp.maximum(present.sum(1, keepdims=True), 1))

    def over_regions(errors: jax.Array) -> jax.Array:
        means = jnp.einsum("bhw,bhwr->br", errors, members) / jnp.maximum(areas, 1)
        return jnp.sum(means * weights) / jnp.maximum(weights.sum(), 1)

    def of_subcells(values: jax.Array) -> jax.Array:
        return jax.vmap(lambda row, index: row[index])(values, truth.regions.clip(0))

    errors = binary_cross_entropy(maps.change, truth.regions > 0)
    # A region is reported if its highest subcell passes 50%, so the highest ones are trained: of
    # each true region, and of all that is well away from one.
    peaks = jnp.where(members, maps.change[..., None], -30).max((1, 2))
    is_near = nn.max_pool(abs(truth.regions)[..., None], (3, 3), padding="SAME")[..., 0] > 0
    false_peak = nn.logsumexp(2 * jnp.where(is_near, -30, maps.change), (1, 2)) / 2
    return {
        "mask": masked_mean(errors, truth.regions >= 0) + 0.03 * over_regions(errors),
        "peak": jnp.mean(jnp.sum(weights * nn.softplus(-peaks), 1) + nn.softplus(false_peak)),
        "region_type": over_regions(cross_entropy(maps.types, of_subcells(truth.types))),
        "kind": over_regions(cross_entropy(maps.kinds, of_subcells(truth.kinds))),
        "side": over_regions(binary_cross_entropy(maps.sides, truth.sides).sum(-1)),
        "looks": binary_cross_entropy(maps.looks, truth.looks).mean(),
    }
