"""What the experts have learned: the t-SNE of figure S.6 and the slots of figure S.7."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import threadpoolctl

from medic_jax.report.charts import Axis
from medic_jax.text.taxonomy import Types

MIN_TSNE_PAIRS = 20
MIN_SLOT_PAIRS = 5
MAX_SLOTS_SHOWN = 2_000  # Of all experts together.

# A slot is active if it is read this many times more than an even share would give it.
ACTIVE_FACTOR = 1.25
# The shares of a type's pairs in which a type-specific and an input-specific slot are active.
TYPE_SPECIFIC_SHARE = 0.9
INPUT_SPECIFIC_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Slot:
    """How much one slot is read, in percent of its expert's attention.

    Attributes:
        kind: `type-specific`, `input-specific` or `quiet`.
        low, median, high: The 10th, 50th and 90th percentiles over pairs of the expert's type.
        elsewhere: The median over pairs of the other types, if there are any.
    """

    number: int
    kind: str
    low: float
    median: float
    high: float
    elsewhere: float | None


@dataclasses.dataclass(frozen=True)
class ExpertSlots:
    name: str
    pairs: int
    slots: list[Slot]
    axis: Axis


def tsne(embedding: np.ndarray) -> list[list[float]]:
    """A place in the unit square for each row. None of them, if t-SNE could show nothing."""
    if len(embedding) < MIN_TSNE_PAIRS or not np.ptp(embedding, axis=0).any():
        return []
    from sklearn.manifold import TSNE  # Takes a second, which a tiny run need not pay.

    perplexity = min(30, (len(embedding) - 1) / 3)
    # On a busy machine, its threads spend far longer waiting for each other than working.
    with threadpoolctl.threadpool_limits(1):
        places = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(embedding)
    places -= (places.min(0) + places.max(0)) / 2
    return (0.5 + places / (2 * np.abs(places).max())).tolist()


def slot_use(
    addresses: np.ndarray, truth: Sequence[Types], names: Sequence[str]
) -> list[ExpertSlots]:
    """How each expert of `addresses` [B, T, S] reads its slots, if its type has enough pairs."""
    experts = []
    for index, name in enumerate(names):
        own = 100 * addresses[[name in types for types in truth], index]
        others = 100 * addresses[[bool(types) and name not in types for types in truth], index]
        if len(own) >= MIN_SLOT_PAIRS:
            busiest = np.argsort(-own.mean(0))[: MAX_SLOTS_SHOWN // len(names)]
            slots = [_slot(own, others, slot) for slot in sorted(busiest.tolist())]
            axis = Axis.covering([max(slot.high, slot.elsewhere or 0) for slot in slots])
            experts.append(ExpertSlots(name, len(own), slots, axis))
    return experts


def _slot(own: np.ndarray, others: np.ndarray, slot: int) -> Slot:
    low, median, high = np.percentile(own[:, slot], [10, 50, 90]).tolist()
    elsewhere = float(np.median(others[:, slot])) if len(others) else None
    active = np.mean(own[:, slot] > ACTIVE_FACTOR * 100 / own.shape[1])
    if active >= TYPE_SPECIFIC_SHARE:
        kind = "type-specific"
    else:
        kind = "input-specific" if active >= INPUT_SPECIFIC_SHARE else "quiet"
    return Slot(slot + 1, kind, low, median, high, elsewhere)
