"""METEOR 1.5. The jar aligns the words, and its per-caption counts are aggregated here."""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np

from medic_jax.evaluation.java import MetricUnavailable, bundled_jar, find_java, run_java
from medic_jax.evaluation.overlap import Corpus
from medic_jax.evaluation.paraphrases import write_paraphrases
from medic_jax.evaluation.tally import Tally, ratio

logger = logging.getLogger(__name__)

START_SECONDS = 300
PARAPHRASES = "meteor/data/paraphrase-en.gz"

# In a run this short, Java's optimising compiler costs more time than it saves.
_JAVA_FLAGS = "-Xmx2G", "-XX:TieredStopAtLevel=1"
_PLAIN = re.compile(r"(?:[a-z0-9 \n]++|SCORE|\|\|\|)*+")

# The jar's settings for English. The weights are for exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# The columns of the jar's output. All but the chunks alternate prediction and reference.
_WORDS, _FUNCTION_WORDS, _MATCHES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHED_WORDS = 20, slice(21, 23)
_ANSWER = re.compile(r"^(?:\d+\.\d+ ){22}\d+\.\d+ *$", re.MULTILINE)


def meteor(corpus: Corpus) -> Tally:
    """Scores a corpus in one Java run. Tokenised text holds no line break and no `|||`."""
    java = find_java("java", "Install it, as with `apt install default-jre-headless`.")
    jar = bundled_jar("meteor/meteor-1.5.jar")
    requests = [
        " ||| ".join(["SCORE", *truths, guess]) + "\n"
        for guess, truths in zip(corpus.guesses, corpus.truths, strict=True)
    ]
    distinct = list(dict.fromkeys(requests))
    logger.info("Computing METEOR, which takes a few seconds.")
    with tempfile.TemporaryDirectory() as folder:
        table, text = Path(folder, "paraphrases.gz"), "".join(distinct)
        write_paraphrases(bundled_jar(PARAPHRASES), text, table)
        flags = ["-stdio", "-l", "en", "-a", str(table)]
        if not _PLAIN.fullmatch(text):  # Normalising is slow, and leaves plain words as they are.
            flags.append("-norm")
        output = run_java(
            java,
            [*_JAVA_FLAGS, "-jar", str(jar), "-", "-", *flags],
            stdin=text,
            seconds=START_SECONDS + len(distinct) / 4,
        )
    if len(lines := _ANSWER.findall(output)) != len(distinct):
        raise MetricUnavailable(
            f"Java answered for {len(lines):,} of {len(distinct):,} captions. "
            f"Check that {java} is a working Java."
        )
    answers = dict(zip(distinct, lines, strict=True))
    rows = np.array([answers[request].split() for request in requests], dtype=np.float64)
    # A caption that matches fully and in order is one chunk, but has no fragmentation penalty.
    whole = (rows[:, _MATCHED_WORDS] == rows[:, _WORDS]).all(axis=1) & (rows[:, _CHUNKS] == 1)
    rows[whole, _CHUNKS] = 0
    return Tally(rows, _formula)


def _formula(totals: np.ndarray) -> np.ndarray:
    function_words = totals[..., _FUNCTION_WORDS]
    words = _DELTA * (totals[..., _WORDS] - function_words) + (1 - _DELTA) * function_words
    # The axes are the kind of match, content or function word, and prediction or reference.
    matches = totals[..., _MATCHES].reshape(*totals.shape[:-1], 4, 2, 2)
    matched = np.einsum("...mcs,m,c->...s", matches, _MATCH_WEIGHTS, [_DELTA, 1 - _DELTA])
    precision, recall = np.moveaxis(ratio(matched, words), -1, 0)
    mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(totals[..., _CHUNKS], totals[..., _MATCHED_WORDS].mean(axis=-1))
    return 100 * mean * (1 - _GAMMA * fragmentation**_BETA)
