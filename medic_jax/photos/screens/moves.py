"""Tells what has moved on a page from what another change has only pushed along."""

from collections.abc import Iterator, Sequence

import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.findings import Finding
from medic_jax.photos.screens.shifts import NUDGE, Shifts

_PADDING = 40  # How far a button or a card reaches beyond its elements.
_NEAR, _CENTRED = 60, 200  # A change pushes what is this near, and lifts what is this far above.


def with_moves(changes: Sequence[Finding], kept: Shifts, least: int) -> list[Finding]:
    """Adds each block that shifted by over `least` pixels, and removes the traces that it left."""
    found = list(changes)
    for move in _blocks(kept, least):
        others = [x for x in found if not _is_trace(x, move)]
        if not any(_pushes(x, move, least) for x in others):
            found = [*others, move]
    return found


def _blocks(kept: Shifts, least: int) -> Iterator[Finding]:
    """The elements that shifted together. A drift that starts at rest, as lines' do, is none."""
    shifts, owners = np.unique(np.vstack([(0, 0), kept.shifts]), axis=0, return_inverse=True)
    is_near = abs(shifts[:, None] - shifts[None]).max(-1) <= NUDGE
    for group in boxes.clusters(len(shifts), *np.nonzero(is_near)):
        if abs(shifts[group]).max(1).min() <= least:
            continue
        is_member = np.isin(owners[1:], group)
        members, others = kept.boxes[is_member], kept.boxes[~is_member]
        parts = [np.arange(len(members))]
        if (boxes.share_inside(others, boxes.union(members)) > 0.5).any():
            parts = boxes.clusters(
                len(members), *boxes.near_pairs(boxes.grown(members, _NEAR), members)
            )
        for part in parts:
            if boxes.is_solid(members[part]).any():
                shift = np.median(kept.shifts[is_member][part], 0).astype(int)
                yield Finding("move", boxes.union(members[part]), shift)


def _is_trace(change: Finding, move: Finding) -> bool:
    """Whether a change of the background is just the moved block's own panel."""
    path = boxes.grown(boxes.union([move.box, move.old_box]), _PADDING)
    is_panel = change.type in ("color", "replace") and change.colors and not change.noun
    return bool(is_panel and boxes.share_inside(change.box, path) > 0.9)


def _pushes(change: Finding, move: Finding, least: int) -> bool:
    """Whether a change may have made room, or taken it, in the direction of a move."""
    if change.type in ("color", "move"):
        return False
    keeps_length = change.text and len(change.text.before) == len(change.text.after)
    if keeps_length and abs(change.shift - move.shift).max() <= NUDGE:
        return False  # It is a part of what moved.
    across, down = boxes.overlap(change.box, boxes.union([move.box, move.old_box]))
    is_across, is_down = abs(move.shift) > least
    if is_across:
        return bool(down > -_NEAR * is_down)
    return bool(across > -_NEAR and (change.box[1] < move.box[3] or down > -_CENTRED))
