"""BLEU, ROUGE-L and CIDEr-D, equal to pycocoevalcap's but vectorised over the corpus."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.evaluation.tally import Tally, ratio

_ORDERS = 4
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6
_CIDER_FACTOR = 10

Idf = Callable[[tuple[str, ...]], float]  # An n-gram's log inverse document frequency.


class _Overlap(NamedTuple):
    """What the n-grams of one order give."""

    matched: np.ndarray  # For each pair, the prediction's n-grams that a reference has too.
    cosine: np.ndarray  # For each sentence, CIDEr-D's similarity to the pair's prediction.


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Tokenised captions: for each pair, one prediction and at least one reference.

    Attributes:
        idf: Weighs n-grams for CIDEr. By default, they are counted in these pairs' references.
    """

    guesses: Sequence[str]
    truths: Sequence[Sequence[str]]
    idf: Idf | None = None

    def take(self, pairs: Sequence[int]) -> "Corpus":
        return Corpus([self.guesses[i] for i in pairs], [self.truths[i] for i in pairs], self.idf)

    # Sentences are numbered with the predictions first, so pair i's prediction is sentence i.
    def sentences(self) -> Iterator[list[str]]:
        return map(str.split, itertools.chain(self.guesses, *self.truths))

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.fromiter(map(len, self.sentences()), np.int64)

    @functools.cached_property
    def pair_of(self) -> np.ndarray:
        pairs = np.arange(len(self.guesses))
        return np.concatenate([pairs, np.repeat(pairs, [len(texts) for texts in self.truths])])

    @functools.cached_property
    def overlaps(self) -> list[_Overlap]:
        return [_overlap(self, *grams) for grams in _sorted_ngrams(self)]


def count_idf(truths: Iterable[Sequence[str]]) -> Idf:
    """Counts document frequencies in each pair's tokenised references, to score other pairs by."""
    counts, pairs = collections.Counter[tuple[str, ...]](), 0
    for texts in truths:
        pairs += 1
        counts.update(
            {
                gram
                for words in map(str.split, texts)
                for n in range(1, _ORDERS + 1)
                for gram in zip(*(words[i:] for i in range(n)), strict=False)
            }
        )
    return lambda gram: math.log(pairs / counts.get(gram, 1))


def bleu(corpus: Corpus, order: int) -> Tally:
    pairs = len(corpus.guesses)
    length = corpus.lengths[:pairs]
    matched = [overlap.matched for overlap in corpus.overlaps[:order]]
    possible = [np.maximum(length - n, 0) for n in range(order)]
    # The reference nearest in length sets the brevity penalty; the shorter one on a tie.
    owner, lengths = corpus.pair_of[pairs:], corpus.lengths[pairs:]
    ranked = np.lexsort((lengths, np.abs(lengths - length[owner]), owner))
    nearest = lengths[ranked[np.searchsorted(owner, np.arange(pairs))]]
    return Tally(np.stack([*matched, *possible, length, nearest], axis=1), _bleu_formula)


def _bleu_formula(totals: np.ndarray) -> np.ndarray:
    tiny, small = 1e-15, 1e-9  # The reference scorer's guards against 0 / 0.
    matched, possible = np.split(totals[..., :-2], 2, axis=-1)
    log_precision = np.log((matched + tiny) / (possible + small)).mean(axis=-1)
    log_brevity = np.minimum(0, 1 - (totals[..., -1] + small) / (totals[..., -2] + tiny))
    return 100 * np.exp(log_precision + log_brevity)


def cider_d(corpus: Corpus) -> Tally:
    pairs = len(corpus.guesses)
    similarity = sum(overlap.cosine / _ORDERS for overlap in corpus.overlaps)
    gap = corpus.lengths - corpus.lengths[corpus.pair_of]
    similarity *= _CIDER_FACTOR * np.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))
    owner = corpus.pair_of[pairs:]
    return Tally.mean_of(np.bincount(owner, similarity[pairs:]) / np.bincount(owner))


def rouge_l(corpus: Corpus) -> Tally:
    return Tally.mean_of(list(map(_rouge_l, corpus.guesses, corpus.truths)))


def _rouge_l(guess: str, truths: Sequence[str]) -> float:
    if not guess:
        return 0.0  # The reference scorer would give it full marks against an empty reference.
    words = guess.split(" ")
    places: dict[str, int] = {}
    for index, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << index
    precision = recall = 0.0
    for truth in truths:
        # The longest common subsequence, with a row of its table in the bits of one integer.
        others, row = truth.split(" "), -1
        for word in others:
            matches = row & places.get(word, 0)
            row = (row + matches) | (row - matches)
        common = (~row).bit_count()
        precision, recall = max(precision, common / len(words)), max(recall, common / len(others))
    if not precision:
        return 0.0
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _sorted_ngrams(corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yields, for each order, every n-gram's sentence and an id that equal n-grams share.

    They are sorted by id, then by pair, then by sentence. This is a radix sort: each order extends
    the last one's n-grams to the left, and sorts them stably by that word.
    The third item is each id's weight, if the corpus has an `idf` of its own.
    """
    numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    flat = itertools.chain.from_iterable(corpus.sentences())
    word = np.fromiter(map(numbers.__getitem__, flat), np.int32)
    word, spellings = word.astype(np.min_scalar_type(len(numbers))), list(numbers)
    sentence = np.repeat(np.arange(len(corpus.lengths), dtype=np.int32), corpus.lengths)
    is_first = _starts(sentence)
    start = np.argsort(corpus.pair_of[sentence], kind="stable").astype(np.int32)
    gram = np.zeros_like(start)
    for n in range(1, _ORDERS + 1):
        order = np.argsort(first := word[start], kind="stable")
        start, is_new = start[order], _starts(first[order]) | _starts(gram[order])
        gram, idf = np.cumsum(is_new, dtype=np.int32) - 1, None
        del order
        if corpus.idf:
            grams = word[start[is_new, None] + np.arange(n)].tolist()
            idf = np.array([corpus.idf(tuple(map(spellings.__getitem__, x))) for x in grams])
        yield sentence[start], gram, idf
        fits = ~is_first[start]
        start, gram = start[fits] - 1, gram[fits]


def _overlap(
    corpus: Corpus, sentence: np.ndarray, gram: np.ndarray, idf: np.ndarray | None
) -> _Overlap:
    pairs, sentences = len(corpus.guesses), len(corpus.lengths)
    # An entry is one n-gram of one sentence, and a slot is one n-gram of one pair.
    entries = np.flatnonzero(_starts(gram) | _starts(sentence))
    count = np.diff(entries, append=len(gram)).astype(np.int32)
    sentence, gram = sentence[entries], gram[entries]
    del entries
    opens = _starts(gram) | _starts(corpus.pair_of[sentence])
    slot, predicted = np.cumsum(opens, dtype=np.int32) - 1, sentence < pairs
    in_prediction = (count * predicted)[opens]  # A prediction comes before its references.
    in_reference = np.zeros_like(in_prediction)
    np.maximum.at(in_reference, slot, count * ~predicted)
    if idf is None:
        idf = np.log(pairs / np.maximum(1, np.bincount(gram[opens], in_reference > 0)))

    matches = np.minimum(count[predicted], in_reference[slot[predicted]])
    weight = count * (idf := idf[gram])
    norm = np.sqrt(np.bincount(sentence, weight**2, sentences))
    product = np.bincount(
        sentence, np.minimum(count, in_prediction[slot]) * idf * weight, sentences
    )
    cosine = ratio(product, norm * norm[corpus.pair_of])
    return _Overlap(np.bincount(sentence[predicted], matches, pairs), cosine)


def _starts(values: np.ndarray) -> np.ndarray:
    """Marks the first of each run of equal values."""
    marks = np.ones(len(values), bool)
    marks[1:] = values[1:] != values[:-1]
    return marks
