"""Each word's part of speech, and the 16 classes of them that SMART predicts."""

from collections.abc import Iterable

import numpy as np

from medic_jax.text.vocabulary import SPECIAL_WORDS, UNKNOWN, Vocabulary

# The Penn Treebank tags of each class, after the four classes of the special words.
TAG_GROUPS = (
    ("VB", "VBD", "VBG", "VBN", "VBP", "VBZ"),
    ("NN", "NNP", "NNS"),
    ("JJ", "JJR", "JJS"),
    ("EX", "RB", "RBR", "RBS", "WRB"),
    ("CC",),
    ("PRP", "PRP$", "WP", "WP$", "POS"),
    ("IN", "TO"),
    ("DT", "PDT", "WDT"),
    ("MD", "RP"),
    ("CD",),
    ("SYM", ":", "``", "#", "$"),
    ("UH",),
)
CLASSES = len(SPECIAL_WORDS) + len(TAG_GROUPS)
_CLASS_OF_TAG = {
    tag: index for index, group in enumerate(TAG_GROUPS, len(SPECIAL_WORDS)) for tag in group
}


def tag(words: Iterable[str]) -> tuple[str, ...]:
    """Returns the Penn Treebank tag of each English word, from TextBlob's lexicon.

    That tagger ignores context, so a word's tag here is its tag in every caption. A word that
    the lexicon lacks is tagged by its suffix, or else as a noun.
    """
    from textblob.en import parser  # It loads NLTK, which is slow and only training needs.

    return tuple(found for _, found in parser.find_tags(list(words)))


def classes_by_id(vocabulary: Vocabulary) -> np.ndarray:
    """Returns each token id's class. A word with no tag or an unlisted one counts as unknown."""
    classes = np.full(len(vocabulary), UNKNOWN, np.int32)
    known = [*range(len(SPECIAL_WORDS)), *(_CLASS_OF_TAG.get(t, UNKNOWN) for t in vocabulary.tags)]
    classes[: len(known)] = known
    return classes
