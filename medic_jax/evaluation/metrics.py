"""The COCO caption metrics, on the paper's scale. CIDEr is CIDEr-D, as in pycocoevalcap."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.java import MetricUnavailable
from medic_jax.evaluation.meteor import meteor
from medic_jax.evaluation.overlap import Corpus, bleu, cider_d, rouge_l
from medic_jax.evaluation.spice import SpiceSetup, spice
from medic_jax.evaluation.tally import Tally
from medic_jax.evaluation.tokenizer import tokenize
from medic_jax.text.cleaning import ascii_punctuation, drop_markers
from medic_jax.text.vocabulary import space_out

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "SPICE")

_IN_PYTHON: dict[str, Callable[[Corpus], Tally]] = {
    **{f"BLEU-{order}": functools.partial(bleu, order=order) for order in (1, 2, 3, 4)},
    "ROUGE-L": rouge_l,
    "CIDEr": cider_d,
}
WITHOUT_JAVA = tuple(_IN_PYTHON)

_MIN_PAIRS = 50


@dataclasses.dataclass(frozen=True)
class Scores:
    """The scores of a set of captions."""

    scores: dict[str, float | None]  # Each of `METRICS` times 100, or None if not computed.
    skipped: dict[str, str]  # The reason for each None.


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One system's metrics, pair by pair in the order of `ids`."""

    ids: Sequence[str]
    corpus: Corpus
    tallies: dict[str, Tally]
    skipped: dict[str, str]

    def scores(self) -> Scores:
        computed = {name: tally.score() for name, tally in self.tallies.items()}
        return Scores({name: computed.get(name) for name in METRICS}, self.skipped)

    def subset(self, ids: Collection[str]) -> "Measurement":
        """Returns the measurement of these pairs alone, without starting Java again."""
        wanted = set(ids)
        pairs = [index for index, key in enumerate(self.ids) if key in wanted]
        kept, corpus = [self.ids[index] for index in pairs], self.corpus.take(pairs)
        if skipped := _skip_if_empty(corpus.truths):
            return Measurement(kept, corpus, {}, skipped)
        tallies = {name: tally.take(pairs) for name, tally in self.tallies.items()}
        if "CIDEr" in tallies:  # It weighs each word by its rarity in the corpus.
            tallies["CIDEr"] = cider_d(corpus)
        return Measurement(kept, corpus, tallies, self.skipped)


def measure(
    systems: Sequence[Mapping[str, str]],
    references: Mapping[str, Sequence[str]],
    metrics: Collection[str] = WITHOUT_JAVA,
    spice_setup: SpiceSetup | None = None,
) -> list[Measurement]:
    """Measures each system's captions, one per id, against that id's references.

    METEOR and SPICE start Java once each, however many systems there are. If one of them cannot
    run, it is skipped with the reason and the other metrics are still computed.
    """
    ids = list(references)
    tokens = functools.cache(_tokens)
    for predictions in systems:
        check_same_ids(predictions, references)
    truths = [[tokens(text) for text in references[key]] or [""] for key in ids]
    corpora = [Corpus([tokens(system[key]) for key in ids], truths) for system in systems]
    if skipped := _skip_if_empty(truths):
        return [Measurement(ids, corpus, {}, skipped) for corpus in corpora]

    tallies: dict[str, list[Tally]] = {}
    for name in METRICS:
        if name not in metrics:
            skipped[name] = "It was not asked for."
        elif name in _IN_PYTHON:
            tallies[name] = [_IN_PYTHON[name](corpus) for corpus in corpora]
        else:
            try:
                tallies[name] = _run_java_metric(name, corpora, spice_setup or SpiceSetup())
            except MetricUnavailable as error:
                skipped[name] = str(error)
    return [
        Measurement(ids, corpus, {name: each[index] for name, each in tallies.items()}, skipped)
        for index, corpus in enumerate(corpora)
    ]


def score_captions(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    metrics: Collection[str] = WITHOUT_JAVA,
) -> Scores:
    """Scores one predicted caption per id. With `metrics=METRICS`, it uses Java if available."""
    return measure([predictions], references, metrics)[0].scores()


def cider(predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> float:
    """Computes CIDEr alone, for choosing checkpoints. It is 0 if there is nothing to match."""
    return score_captions(predictions, references, ["CIDEr"]).scores["CIDEr"] or 0.0


def cider_per_item(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Computes each id's CIDEr within this corpus. Their mean is `cider`."""
    tally = measure([predictions], references, ["CIDEr"])[0].tallies.get("CIDEr")
    if tally is None:
        return dict.fromkeys(references, 0.0)
    return dict(zip(references, tally.per_pair().tolist(), strict=True))


def small_corpus_warnings(counts: Mapping[str, int]) -> list[str]:
    """Returns a warning if any of these named sets of pairs is too small for CIDEr."""
    small = [f"{name} ({count})" for name, count in counts.items() if count < _MIN_PAIRS]
    if not small:
        return []
    return [
        f"CIDEr is unreliable on under {_MIN_PAIRS} pairs, and always 0 on one, since it learns "
        f"its word weights from the references. Too few pairs: {abridge(small, limit=8)}."
    ]


def check_same_ids(predictions: Mapping[str, object], references: Mapping[str, object]) -> None:
    """Raises a `UserError` that lists the ids found on one side only."""
    unmatched = {
        "No prediction for": [key for key in references if key not in predictions],
        "No reference for": [key for key in predictions if key not in references],
    }
    if problems := [f"{what}: {abridge(keys)}." for what, keys in unmatched.items() if keys]:
        raise UserError(
            f"The predictions and references have different ids. {' '.join(problems)} "
            "Check that both come from the same split."
        )


def marker_warnings(captions: Mapping[str, Iterable[str]]) -> list[str]:
    """Returns a note for each of these named sets of captions that holds markers such as <END>."""
    counts = {name: sum(drop_markers(x) != x for x in texts) for name, texts in captions.items()}
    return [
        f"{count:,} captions of {name} hold markers such as <START>, <END> or <PAD>. The markers "
        "are dropped before scoring."
        for name, count in counts.items()
        if count
    ]


def _tokens(caption: str) -> str:
    text = drop_markers(unicodedata.normalize("NFC", caption))
    return tokenize(space_out(ascii_punctuation(text)))


def _skip_if_empty(truths: Sequence[Sequence[str]]) -> dict[str, str]:
    """Returns a reason to skip each metric if all references are empty, and otherwise {}."""
    if any(map(any, truths)):
        return {}
    reason = "Every reference is empty." if truths else "There are no captions to score."
    return dict.fromkeys(METRICS, reason)


def _run_java_metric(name: str, corpora: Sequence[Corpus], spice_setup: SpiceSetup) -> list[Tally]:
    joined = Corpus(
        [guess for corpus in corpora for guess in corpus.guesses],
        [truths for corpus in corpora for truths in corpus.truths],
    )
    tally = meteor(joined) if name == "METEOR" else spice(joined, spice_setup)
    size = len(corpora[0].guesses)
    return [tally.take(range(start, start + size)) for start in range(0, len(tally.rows), size)]
