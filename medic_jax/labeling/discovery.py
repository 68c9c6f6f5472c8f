"""Discovers change types by clustering captions, without a taxonomy.

1. TextBlob's part-of-speech tags remove the noun phrases, leaving the words that say what happened.
   Words of one kind, such as colours, are merged, so "turned red" equals "turned blue".
2. K-means clusters the pairs' TF-IDF vectors. The best silhouette score sets the number of groups,
   and a score below 0.7 gives a warning.
3. Each group is named after its most distinctive words, such as `disappeared_longer_there`.
4. The group whose captions repeat most becomes `no_change`. Two captions drawn at random from it
   must be identical with a probability of at least 5%, and at least five times the median for the
   other groups. In training, it must also be the group whose before and after features differ
   least.
5. In training, a type is asymmetric if a linear probe on pooled features can tell its pairs from
   the swapped pairs, with a held-out accuracy above 70%.
"""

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

_SAMPLE_SIZE = 2000
_MIN_WORD_SHARE = 0.005
_MAX_KEYWORDS = 3
# In the no-change group, two pairs share a sentence with at least this probability, which is
# also this many times the other groups' median.
_MIN_REPEAT_RATE, _MIN_REPEAT_RATIO = 0.05, 5


@dataclasses.dataclass(frozen=True)
class Group:
    """A cluster of pairs whose captions describe the same kind of change."""

    name: str
    words: Sequence[str]  # The words that best distinguish it from the other groups.
    example: str
    pairs: Sequence[str]
    symmetric: bool | None = None  # Whether swapping the images keeps the type; None if unknown.


def find_groups(captions: Mapping[str, Sequence[str]]) -> list[Group]:
    """Clusters the pairs, largest group first. A pair with only rare words is in no group."""
    words_of = predicates(itertools.chain.from_iterable(captions.values()))
    words, vectors = _tfidf_vectors(
        [[w for text in texts for w in words_of[text]] for texts in captions.values()]
    )
    has_words = vectors.getnnz(1) > 0
    ids, vectors = list(itertools.compress(captions, has_words)), vectors[has_words]
    clusters = _cluster(vectors)
    numbers, centres, groups = clusters.predict(vectors), clusters.cluster_centers_, []
    for number, _ in collections.Counter(numbers.tolist()).most_common():
        rows = np.flatnonzero(numbers == number)
        gap = centres[number] - np.delete(centres, number, 0).mean(0)
        order = np.argsort(-gap, kind="stable")[:_MAX_KEYWORDS]
        keywords = [words[i] for i in order if gap[i] >= gap[order[0]] / 4] or [words[order[0]]]
        typical = ids[rows[np.argmax(vectors[rows] @ centres[number])]]
        example = min(
            captions[typical], key=lambda text: (words_of[text].isdisjoint(keywords), len(text))
        )
        groups.append(Group("", keywords, example, [ids[row] for row in rows]))
    return name_groups(groups, unchanged=_no_change_group(groups, captions))


def name_groups(groups: Sequence[Group], unchanged: int | None) -> list[Group]:
    """Names the group at the index `unchanged` as no change, and the others by their words."""
    taken, named = collections.Counter([NO_CHANGE]), []
    for i, group in enumerate(groups):
        taken[name := "_".join(group.words).replace("/", "_or_")] += 1
        name += f"_{taken[name]}" * (taken[name] > 1)
        named.append(dataclasses.replace(group, name=NO_CHANGE if i == unchanged else name))
    return named


def format_groups(groups: Sequence[Group]) -> str:
    """Formats the groups as a table for review."""
    swapped = {True: "same type", False: "another", None: "unknown"}
    rows = [[group.name, len(group.pairs), swapped[group.symmetric]] for group in groups]
    lines = format_table(["type", "pairs", "if swapped"], rows).splitlines()
    examples = ["example", *(textwrap.shorten(group.example, 60) for group in groups)]
    return "\n".join(map("  ".join, zip(lines, examples, strict=True)))


def _tfidf_vectors(documents: Sequence[Sequence[str]]) -> tuple[list[str], Any]:
    """Returns the words that are not rare, and each pair's sparse TF-IDF vector over them."""
    least = max(2, round(_MIN_WORD_SHARE * len(documents)))
    try:
        counts = (counter := CountVectorizer(analyzer=list, min_df=least)).fit_transform(documents)
    except ValueError as error:
        raise _too_few_pairs_error() from error
    weighted = counts.multiply(np.log(len(documents) / counts.getnnz(0))).tocsr()
    weighted.eliminate_zeros()
    return counter.get_feature_names_out().tolist(), normalize(weighted)


def _cluster(vectors: Any) -> KMeans:
    """Runs k-means, with the number of clusters that has the best silhouette score."""
    count = vectors.shape[0]
    sample = vectors[random.Random(0).sample(range(count), min(count, _SAMPLE_SIZE))].toarray()
    most = min(MOST_GROUPS, len(np.unique(sample.round(6), axis=0)), count // 2)
    if count < LEAST_PAIRS or most < 2:
        raise _too_few_pairs_error()
    with threadpoolctl.threadpool_limits(1):  # Several threads would not sum deterministically.
        fits = [KMeans(k, n_init=4, random_state=0).fit(sample) for k in range(2, most + 1)]
        scores = [silhouette_score(sample, fit.labels_, metric="cosine") for fit in fits]
    if (best := max(scores)) < CLEAR_SILHOUETTE:
        logger.warning(
            "The captions fall into no clear groups (silhouette %.2f, where %.1f is clear). "
            "Review the groups. Several captions of each change give clearer ones.",
            best,
            CLEAR_SILHOUETTE,
        )
    return fits[scores.index(best)]


def _no_change_group(groups: Sequence[Group], captions: Mapping[str, Sequence[str]]) -> int | None:
    """Finds the no-change group, if any: with no object to name, its sentences repeat the most."""
    repeats = []
    for group in groups:
        counts = collections.Counter(text for id in group.pairs for text in set(captions[id]))
        total = counts.total()
        repeats.append(sum(n * (n - 1) for n in counts.values()) / max(total * (total - 1), 1))
    *others, most = sorted(repeats)
    clear = others and most >= max(_MIN_REPEAT_RATE, _MIN_REPEAT_RATIO * statistics.median(others))
    return repeats.index(most) if clear else None


def _too_few_pairs_error() -> UserError:
    return UserError(
        f"Discovering types takes at least {LEAST_PAIRS} pairs whose English captions say that "
        "different things happened. Give more pairs, or give their types."
    )
