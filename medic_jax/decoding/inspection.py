"""What happens inside a model as it captions a pair. No label can reach this."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.models.captioner import ChangeCaptioner

_CHANGE_LOGITS = ("medic", "router", "change", "logits")


class Inspection(NamedTuple):
    """Arrays for a batch of pairs. What a model does not have is None."""

    embedding: Any  # [B, C]: the experts' mixed output, or without MEDIC the paired feature.
    addresses: Any  # [B, T, S]: how much each expert read each slot, as a mean over the grid.
    change_map: Any  # [B, H, W]: the change router's log-odds; their mean is its verdict.
    attention_map: Any  # [B, H, W]: the decoder's attention, as a mean over the caption.


@functools.partial(jax.jit, static_argnames="model")
def inspect_batch(
    model: ChangeCaptioner, variables: Any, before: jax.Array, after: jax.Array, tokens: jax.Array
) -> Inspection:
    """Inspects pairs of features [B, H, W, C], whose captions are `tokens` [B, L]."""

    def is_change_logits(module: nn.Module, method: str) -> bool:
        return module.path == _CHANGE_LOGITS and method == "__call__"

    apply: Any = functools.partial(model.apply, variables)
    inspection, captured = apply(
        before, after, tokens, method=_look_inside, capture_intermediates=is_change_logits
    )
    if not (leaves := jax.tree.leaves(captured)):
        return inspection
    logits = leaves[0].astype(jnp.float32)
    return inspection._replace(change_map=logits[..., 1] - logits[..., 0])


def _look_inside(
    model: ChangeCaptioner, before: jax.Array, after: jax.Array, tokens: jax.Array
) -> Inspection:
    memory, medic = model.look(before, after)
    mixture, routing, readout = medic or (None, None, None)
    if mixture:
        feature = mixture.dense()
    else:
        encoding = model.encode(before, after, train=False)
        feature = jnp.concatenate([encoding.before, encoding.after], -1)
    addresses = None
    if routing and readout and model.backbone.settings.medic.experts == "memory":
        addresses = readout.addresses.mean(2).swapaxes(0, 1)

    # Position i writes token i + 1, so it counts only if that token is part of the caption.
    attention = model.backbone.decode(memory, tokens, train=False).attention[:, :-1]
    written = tokens[:, 1:] != model.backbone.vocabulary.specials.pad
    written = written.at[:, 0].set(True)  # Where the end id also pads, an empty caption has none.
    looked = attention.mean(1, dtype=jnp.float32, where=written[..., None])
    _, height, width, _ = feature.shape
    on_grid = looked.reshape(-1, height, width) if looked.shape[1] == height * width else None
    return Inspection(feature.mean((1, 2), dtype=jnp.float32), addresses, None, on_grid)


def heat_maps(inspection: Inspection) -> dict[str, np.ndarray]:
    """The maps [B, H, W] on a scale of 0 to 1."""
    maps = {}
    if (odds := inspection.change_map) is not None:
        # One scale for all pairs, so that a pair without evidence of change stays dark.
        strong = np.percentile(odds.max((1, 2)), 75)
        maps["router"] = np.clip(odds / max(strong, 1), 0, 1)
    if (attention := inspection.attention_map) is not None:
        excess = np.maximum(attention - attention.mean((1, 2), keepdims=True), 0)
        maps["decoder"] = excess / np.maximum(excess.max((1, 2), keepdims=True), 1e-6)
    return maps
