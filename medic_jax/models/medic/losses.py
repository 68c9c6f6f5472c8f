"""MEDIC's routing, consistency and disentangle losses, as published and as released.

`labels` [B, T] is true at each of a pair's types. A pair of unknown type has a row with nothing
true, and counts in none of these losses.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import MedicSettings
from medic_jax.models.medic.routing import OneStageRouting, Routing
from medic_jax.models.ops import Losses, binary_cross_entropy, cross_entropy, masked_mean, unit
from medic_jax.text.taxonomy import Taxonomy


def truly_changed(labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """[B]"""
    return labels[:, : len(taxonomy.changes)].any(-1)


def routing_losses(
    routing: Routing, labels: jax.Array, taxonomy: Taxonomy, counted: jax.Array
) -> Losses:
    """S.1 over the labelled pairs, and S.2 over the changed ones among `counted` [B]."""
    if isinstance(routing, OneStageRouting):
        errors = cross_entropy(routing.type_logits, labels.argmax(-1))
        return {"type": masked_mean(errors, labels.any(-1))}
    changed, losses = truly_changed(labels, taxonomy), {}
    if routing.change_logits is not None:
        errors = cross_entropy(routing.change_logits, changed.astype(jnp.int32))
        losses["change"] = masked_mean(errors, labels.any(-1))
    if (types := len(taxonomy.changes)) > 1:
        logits, truth = routing.type_logits, labels[:, :types]
        if routing.multi_label:
            errors = binary_cross_entropy(logits, truth).mean(-1)
        else:
            errors = cross_entropy(logits, truth.argmax(-1))
        losses["type"] = masked_mean(errors, changed & counted)
    return losses


def paper_consistency(cosines: jax.Array, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """S.8: the mean over symmetric pairs plus the mean over asymmetric ones.

    Args:
        cosines: [B, T], between each expert's outputs for a pair and for its reverse.
    """
    symmetric = np.array([taxonomy.symmetric])
    shares = _shares(labels)
    return _mean(1 - cosines, shares * symmetric) + _mean(1 + cosines, shares * ~symmetric)


def released_consistency(cosines: jax.Array, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """The authors' code sums one mean for each type."""
    errors = jnp.where(np.array([taxonomy.symmetric]), 1 - cosines, 1 + cosines)
    return _mean(errors, _shares(labels), axis=0).sum()


def _shares(labels: jax.Array) -> jax.Array:
    """Each pair counts once, so one with several types gives the mean over them (0.D.4)."""
    return labels / jnp.maximum(labels.sum(-1, keepdims=True), 1)


def _mean(x: jax.Array, weights: jax.Array, axis: int | None = None) -> jax.Array:
    total = weights.sum(axis)
    return jnp.sum(x * weights, axis) / jnp.where(total > 0, total, 1)


def released_groups(routing: Routing, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """The authors' disentangle groups [B, T], where the change router decides who is unchanged."""
    changed = routing.changed[:, None]
    groups = labels[:, : len(taxonomy.changes)] & changed
    if not taxonomy.has_no_change:
        return groups
    return jnp.concatenate([groups, ~changed & labels.any(-1, keepdims=True)], -1)


def disentangle_losses(
    pooled: jax.Array, groups: jax.Array, taxonomy: Taxonomy, settings: MedicSettings
) -> Losses:
    """S.9 to S.11. A type with no pair in the batch drops out of the means.

    Args:
        pooled: [B, T, C], or [B, 1, C] if a pair shows every group the same feature.
        groups: [B, T], true where a pair belongs to a type's group.
    """
    centres = unit(masked_mean(pooled, groups[:, :, None], axis=0))
    cosines = centres @ centres.T
    present = groups.any(0)
    both_present = present[:, None] & present[None, :]

    def penalty(among: np.ndarray, margin: float) -> jax.Array:
        return masked_mean(nn.relu(cosines - margin) ** 2, both_present & among)

    rows, columns = np.indices(cosines.shape)
    types, terms = len(taxonomy.changes), {}
    if types > 1:
        among = (rows < columns) & (columns < types)
        terms["disentangle_intra"] = penalty(among, settings.intra_margin)
    if taxonomy.has_no_change:
        among = (rows < columns) & (columns == types)
        terms["disentangle_inter"] = penalty(among, settings.inter_margin)
    return {**terms, "disentangle": sum(terms.values(), jnp.zeros(()))}
