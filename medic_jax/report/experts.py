"""Shows what the experts learned: the paper's t-SNE (figure S.6) and slot use (figure S.7).

A slot is active above 1.25 times uniform attention. It is type-specific if it is active on at least
90% of its type's pairs, and otherwise input-specific if on at least 10%. These thresholds are ours.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import threadpoolctl

from medic_jax.report.charts import Axis
from medic_jax.text.taxonomy import Types

MIN_TSNE_PAIRS = 20
MIN_SLOT_PAIRS = 5
MAX_SLOTS_SHOWN = 2_000  # The total over all experts.

# A slot is active if its attention exceeds this multiple of uniform attention.
ACTIVE_FACTOR = 1.25
# A slot is type-specific or input-specific if active in at least this fraction of a type's pairs.
TYPE_SPECIFIC_SHARE = 0.9
INPUT_SPECIFIC_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Slot:
    """The attention that one memory slot receives, in percent of its expert's total.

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
    """Maps each row to a point in the unit square. Too few or identical rows give no points."""
    if len(embedding) < MIN_TSNE_PAIRS or not np.ptp(embedding, axis=0).any():
        return []
    from sklearn.manifold import TSNE  # Imported here: it takes a second, and tiny runs skip it.

    perplexity = min(30, (len(embedding) - 1) / 3)
    # Use one thread: on a busy machine, t-SNE's threads mostly wait for each other.
    with threadpoolctl.threadpool_limits(1):
        points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(embedding)
    points -= (points.min(0) + points.max(0)) / 2
    return (0.5 + points / (2 * np.abs(points).max())).tolist()


def slot_use(
    addresses: np.ndarray, truth: Sequence[Types], names: Sequence[str]
) -> list[ExpertSlots]:
    """Summarises slot attention `addresses` [B, T, S] for each type that has enough pairs."""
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
