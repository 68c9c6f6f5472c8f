"""The COCO caption metrics, computed by pycocoevalcap's scorers and put on the paper's scale."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from medic_jax.errors import UserError, abridge
from medic_jax.evaluation.tokenizer import tokenize

_BLEU = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
METRICS = (*_BLEU, "METEOR", "ROUGE-L", "CIDEr", "SPICE")

_SCALE = 100

# Tokenised captions by id, as the scorers take them. A prediction is a list of one.
_Corpus = dict[str, list[str]]


@dataclasses.dataclass(frozen=True)
class Scores:
    """The scores of a set of captions.

    Attributes:
        scores: Each of `METRICS` times 100, or None if it was not computed.
        skipped: The reason for each None.
    """

    scores: dict[str, float | None]
    skipped: dict[str, str]


def score_captions(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> Scores:
    """Scores one predicted caption per id against that id's references. CIDEr is CIDEr-D."""
    guesses, truths = _tokenized(predictions, references)
    if not _has_words(truths):
        reason = "Every reference is empty." if truths else "There are no captions to score."
        return Scores(dict.fromkeys(METRICS), dict.fromkeys(METRICS, reason))
    bleu, _ = Bleu(len(_BLEU)).compute_score(truths, guesses, verbose=0)
    computed = {name: _SCALE * float(value) for name, value in zip(_BLEU, bleu, strict=True)}
    computed["ROUGE-L"] = _rouge(guesses, truths)
    computed["CIDEr"] = _cider(guesses, truths)
    return Scores(
        scores={name: computed.get(name) for name in METRICS},
        skipped={
            name: f"This version does not compute {name}."
            for name in METRICS
            if name not in computed
        },
    )


def cider(predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> float:
    """CIDEr alone, for choosing checkpoints. Always finite: 0 if there is nothing to match."""
    guesses, truths = _tokenized(predictions, references)
    return _cider(guesses, truths) if _has_words(truths) else 0.0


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


def _tokenized(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> tuple[_Corpus, _Corpus]:
    check_same_ids(predictions, references)
    guesses = {key: [tokenize(predictions[key])] for key in references}
    truths = {key: [tokenize(text) for text in texts] or [""] for key, texts in references.items()}
    return guesses, truths


def _has_words(corpus: _Corpus) -> bool:
    return any(any(texts) for texts in corpus.values())


def _rouge(guesses: _Corpus, truths: _Corpus) -> float:
    # Left to itself, the scorer gives an empty prediction full marks against an empty reference.
    scorer = Rouge()
    return _SCALE * statistics.fmean(
        scorer.calc_score(guess, truths[key]) if any(guess) else 0.0
        for key, guess in guesses.items()
    )


def _cider(guesses: _Corpus, truths: _Corpus) -> float:
    score, _ = Cider().compute_score(truths, guesses)
    return _SCALE * float(score)
