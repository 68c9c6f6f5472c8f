"""Finding the types of change in a set of captions, with no taxonomy."""

import collections
import dataclasses
import itertools
import logging
import random
import statistics
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import threadpoolctl
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from medic_jax.errors import UserError
from medic_jax.io.table_formats import format_table
from medic_jax.labeling.predicates import predicates
from medic_jax.text.taxonomy import NO_CHANGE

logger = logging.getLogger(__name__)

MOST_GROUPS = 12
LEAST_PAIRS = 20
CLEAR_SILHOUETTE = 0.7

_SAMPLE = 2000
_RAREST_SHARE = 0.005
_TELLING_WORDS = 3
# Two pairs with no change get the same sentence at least this often, and this much more often.
_REPEATS, _REPEATS_FACTOR = 0.05, 5


@dataclasses.dataclass(frozen=True)
class Group:
    """Pairs whose captions say that the same thing happened.

    Attributes:
        words: Those that best tell it from the other groups.
        symmetric: Whether it survives swapping the images, or None if those were not seen.
    """

    name: str
    words: Sequence[str]
    example: str
    pairs: Sequence[str]
    symmetric: bool | None = None


def find_groups(captions: Mapping[str, Sequence[str]]) -> list[Group]:
    """Groups pairs by id, the largest first. A pair that says nothing common is in no group."""
    said = predicates(itertools.chain.from_iterable(captions.values()))
    words, vectors = _vectors(
        [[w for text in texts for w in said[text]] for texts in captions.values()]
    )
    spoke = vectors.getnnz(1) > 0
    ids, vectors = list(itertools.compress(captions, spoke)), vectors[spoke]
    clusters = _cluster(vectors)
    numbers, centres, groups = clusters.predict(vectors), clusters.cluster_centers_, []
    for number, _ in collections.Counter(numbers.tolist()).most_common():
        rows = np.flatnonzero(numbers == number)
        lead = centres[number] - np.delete(centres, number, 0).mean(0)
        order = np.argsort(-lead, kind="stable")[:_TELLING_WORDS]
        telling = [words[at] for at in order if lead[at] >= lead[order[0]] / 4] or [words[order[0]]]
        typical = ids[rows[np.argmax(vectors[rows] @ centres[number])]]
        example = min(
            captions[typical], key=lambda text: (said[text].isdisjoint(telling), len(text))
        )
        groups.append(Group("", telling, example, [ids[row] for row in rows]))
    return name_groups(groups, unchanged=_most_formulaic(groups, captions))


def name_groups(groups: Sequence[Group], unchanged: int | None) -> list[Group]:
    """Names the group at the index `unchanged` as no change, and the others by their words."""
    taken, named = collections.Counter([NO_CHANGE]), []
    for at, group in enumerate(groups):
        taken[name := "_".join(group.words).replace("/", "_or_")] += 1
        name += f"_{taken[name]}" * (taken[name] > 1)
        named.append(dataclasses.replace(group, name=NO_CHANGE if at == unchanged else name))
    return named


def format_groups(groups: Sequence[Group]) -> str:
    """A table for review."""
    swapped = {True: "same type", False: "another", None: "unknown"}
    rows = [[group.name, len(group.pairs), swapped[group.symmetric]] for group in groups]
    lines = format_table(["type", "pairs", "if swapped"], rows).splitlines()
    examples = ["example", *(textwrap.shorten(group.example, 60) for group in groups)]
    return "\n".join(map("  ".join, zip(lines, examples, strict=True)))


def _vectors(documents: Sequence[Sequence[str]]) -> tuple[list[str], Any]:
    """The words that are not rare, and each pair's sparse TF-IDF vector over them."""
    least = max(2, round(_RAREST_SHARE * len(documents)))
    try:
        counts = (counter := CountVectorizer(analyzer=list, min_df=least)).fit_transform(documents)
    except ValueError as error:
        raise _too_little() from error
    weighted = counts.multiply(np.log(len(documents) / counts.getnnz(0))).tocsr()
    weighted.eliminate_zeros()
    return counter.get_feature_names_out().tolist(), normalize(weighted)


def _cluster(vectors: Any) -> KMeans:
    """K-means, with the number of groups that has the best silhouette."""
    count = vectors.shape[0]
    sample = vectors[random.Random(0).sample(range(count), min(count, _SAMPLE))].toarray()
    most = min(MOST_GROUPS, len(np.unique(sample.round(6), axis=0)), count // 2)
    if count < LEAST_PAIRS or most < 2:
        raise _too_little()
    with threadpoolctl.threadpool_limits(1):  # Threads would sum in an order of their own.
        fits = [KMeans(k, n_init=4, random_state=0).fit(sample) for k in range(2, most + 1)]
        scores = [silhouette_score(sample, fit.labels_, metric="cosine") for fit in fits]
    if (best := max(scores)) < CLEAR_SILHOUETTE:
        logger.warning(
            "The captions fall into no clear groups (silhouette %.2f, where %.1f is clear). "
            "Review them: several captions of each change give better ones.",
            best,
            CLEAR_SILHOUETTE,
        )
    return fits[scores.index(best)]


def _most_formulaic(groups: Sequence[Group], captions: Mapping[str, Sequence[str]]) -> int | None:
    """The index of the no-change group. With no object to name, its sentences repeat themselves."""
    repeats = []
    for group in groups:
        counts = collections.Counter(text for id in group.pairs for text in set(captions[id]))
        total = counts.total()
        repeats.append(sum(n * (n - 1) for n in counts.values()) / max(total * (total - 1), 1))
    *others, most = sorted(repeats)
    clear = others and most >= max(_REPEATS, _REPEATS_FACTOR * statistics.median(others))
    return repeats.index(most) if clear else None


def _too_little() -> UserError:
    return UserError(
        f"Discovering types takes at least {LEAST_PAIRS} pairs whose English captions say that "
        "different things happened. Give more pairs, or give their types."
    )
