"""MEDIC's losses (S.1 to S.3 and S.8 to S.11), by the name of their weight in `config.loss`.

`labels` [B, T] is multi-hot. A pair of unknown type has an all-false row and counts in no loss.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import MedicSettings, Recipe
from medic_jax.errors import UserError
from medic_jax.models.medic.outputs import ExpertOutputs, Feature
from medic_jax.models.medic.routing import OneStageRouting, Routing
from medic_jax.models.ops import Losses, binary_cross_entropy, cross_entropy, masked_mean, unit
from medic_jax.plugins import Registry
from medic_jax.text.taxonomy import Taxonomy


class LossInputs(NamedTuple):
    """The inputs of every loss in `LOSSES`. A part that an ablation removes is None."""

    routing: Routing | None
    readout: ExpertOutputs | None  # The experts' outputs for [before; after].
    reverse: ExpertOutputs | None  # Their outputs for [after; before].
    feature: Feature | None
    labels: jax.Array  # [B, T]
    counted: jax.Array  # [B]: false where the released recipe leaves out a misrouted pair.
    taxonomy: Taxonomy
    settings: MedicSettings
    recipe: Recipe


def truly_changed(labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    return labels[:, : len(taxonomy.changes)].any(-1)


def routing_losses(
    routing: Routing,
    labels: jax.Array,
    taxonomy: Taxonomy,
    counted: jax.Array,
    *,
    balanced: bool = False,
) -> Losses:
    """Returns the two terms of S.3, each only if the model has that router.

    With `balanced`, a batch's changed and unchanged pairs each make up half of the first term.
    """
    if isinstance(routing, OneStageRouting):
        errors = cross_entropy(routing.type_logits, labels.argmax(-1))
        return {"type": masked_mean(errors, labels.any(-1))}
    changed, losses = truly_changed(labels, taxonomy), {}
    if routing.change_logits is not None:
        errors = cross_entropy(routing.change_logits, changed.astype(jnp.int32))
        known = labels.any(-1)
        if balanced:
            classes = jnp.stack([changed, known & ~changed], -1)
            losses["change"] = masked_mean(errors[:, None], classes, axis=0).mean()
        else:
            losses["change"] = masked_mean(errors, known)  # S.1
    if (types := len(taxonomy.changes)) > 1:
        logits, truth = routing.type_logits, labels[:, :types]
        if routing.multi_label:
            errors = binary_cross_entropy(logits, truth).mean(-1)
        else:
            errors = cross_entropy(logits, truth.argmax(-1))
        losses["type"] = masked_mean(errors, changed & counted)  # S.2
    return losses


def paper_consistency(cosines: jax.Array, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """Computes S.8 from the `cosines` [B, T] of each expert's output for a pair and its reverse."""
    symmetric, weights = np.array([taxonomy.symmetric]), _label_weights(labels)
    return _mean(1 - cosines, weights * symmetric) + _mean(1 + cosines, weights * ~symmetric)


def released_consistency(cosines: jax.Array, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """The authors' code sums one mean for each type, where S.8 has two means in all."""
    errors = jnp.where(np.array([taxonomy.symmetric]), 1 - cosines, 1 + cosines)
    return _mean(errors, _label_weights(labels), axis=0).sum()


def disentangle_losses(
    pooled: jax.Array, groups: jax.Array, taxonomy: Taxonomy, settings: MedicSettings
) -> Losses:
    """Pushes the types' mean features apart. A type with no pair in the batch is left out.

    Args:
        pooled: [B, T, C], or [B, 1, C] if a pair has one feature for all of its groups.
        groups: [B, T], true where a pair belongs to a type's group.
    """
    centres = unit(masked_mean(pooled, groups[:, :, None], axis=0))
    cosines = centres @ centres.T
    present = groups.any(0)

    def penalty(among: np.ndarray, margin: float) -> jax.Array:
        both_present = present[:, None] & present[None, :]
        return masked_mean(nn.relu(cosines - margin) ** 2, both_present & among)

    rows, columns = np.indices(cosines.shape)
    types, terms = len(taxonomy.changes), {}
    if types > 1:
        two_changes = (rows < columns) & (columns < types)
        terms["disentangle_intra"] = penalty(two_changes, settings.intra_margin)  # S.9
    if taxonomy.has_no_change:
        change_and_none = (rows < columns) & (columns == types)
        terms["disentangle_inter"] = penalty(change_and_none, settings.inter_margin)  # S.10
    return {**terms, "disentangle": sum(terms.values(), jnp.zeros(()))}  # S.11


def released_groups(routing: Routing, labels: jax.Array, taxonomy: Taxonomy) -> jax.Array:
    """Groups pairs [B, T] as the authors' code does: the change router says which are unchanged."""
    changed = routing.changed[:, None]
    groups = labels[:, : len(taxonomy.changes)] & changed
    if not taxonomy.has_no_change:
        return groups
    return jnp.concatenate([groups, ~changed & labels.any(-1, keepdims=True)], -1)


def _label_weights(labels: jax.Array) -> jax.Array:
    """Each pair counts once, so a pair with several types is split among them (0.D.4)."""
    return labels / jnp.maximum(labels.sum(-1, keepdims=True), 1)


def _mean(x: jax.Array, weights: jax.Array, axis: int | None = None) -> jax.Array:
    total = weights.sum(axis)
    return jnp.sum(x * weights, axis) / jnp.where(total > 0, total, 1)


def _router(x: LossInputs) -> Losses:
    if not x.routing:
        return {}
    balanced = x.settings.balance_classes
    return routing_losses(x.routing, x.labels, x.taxonomy, x.counted, balanced=balanced)


def _consistency(x: LossInputs) -> jax.Array | Losses:
    if not (x.routing and x.readout and x.reverse):
        return {}
    loss = paper_consistency if x.recipe == "paper" else released_consistency
    return loss(x.readout.cosine(x.reverse), x.labels & x.counted[:, None], x.taxonomy)


def _disentangle(x: LossInputs) -> Losses:
    if not (x.routing and x.readout and x.feature):
        return {}
    if x.recipe == "paper":
        return disentangle_losses(x.readout.pooled(), x.labels, x.taxonomy, x.settings)
    groups = released_groups(x.routing, x.labels, x.taxonomy)
    return disentangle_losses(x.feature.mean()[:, None], groups, x.taxonomy, x.settings)


# A new loss returns a scalar. These three may return a dict of terms, which an ablation can empty.
_BUILT_IN: dict[str, Callable[[LossInputs], jax.Array | Losses]] = {
    "router": _router,
    "consistency": _consistency,
    "disentangle": _disentangle,
}
LOSSES = Registry("loss", _BUILT_IN)
PAPERS_LOSSES = tuple(_BUILT_IN)


def all_losses(inputs: LossInputs, extra: Collection[str] | None = None) -> Losses:
    """Computes the paper's losses and the `extra` ones, or by default all that are registered."""
    terms: Losses = {}
    for name, loss in LOSSES.items():
        if extra is not None and name not in (*PAPERS_LOSSES, *extra):
            continue
        result = loss(inputs)
        new = result if isinstance(result, dict) else {name: result}
        if taken := new.keys() & terms.keys():
            raise UserError(f"The loss {name!r} returns {min(taken)!r}, which is another's term.")
        terms |= new
    return terms
