"""Extracts the words of English captions that say what happened, ignoring the objects."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction import DictVectorizer

from medic_jax.text.parts_of_speech import tag
from medic_jax.text.vocabulary import split_words

# Each tag is one letter, so that a regex can find phrases. Any other tag becomes ".".
_LETTERS = {
    **dict.fromkeys(("DT", "CD", "PRP$", "IN"), "f"),  # Function words that open a noun phrase,
    **dict.fromkeys(("TO", "CC", "PRP", "WDT", ","), "g"),  # and others.
    **dict.fromkeys(("NN", "NNS", "NNP"), "n"),
    **dict.fromkeys(("VBG", "VBN", "VBD"), "p"),
    "JJ": "a",
    "JJR": "c",
}
_OBJECT = re.compile(r"(?<=[fc])p?[an]*n")  # All of "the parked red car" but its opening word.

_MIN_USES = 5
_MAX_DESCRIPTORS = 1000
_CLASS_DISTANCE = 0.25


def predicates(captions: Iterable[str]) -> dict[str, frozenset[str]]:
    """Returns each caption's words that are neither in a noun phrase nor function words.

    A word that usually describes objects is replaced by its class, so "turned red" and "turned
    blue" give the same words, and "turned shiny" different ones.
    """
    sentences = {caption: split_words(caption) for caption in captions}
    words = sorted({word for sentence in sentences.values() for word in sentence})
    letters = {word: _LETTERS.get(t, ".") for word, t in zip(words, tag(words), strict=True)}
    # An `o` marks each word about an object.
    roles = {
        caption: _OBJECT.sub(lambda found: "o" * len(found[0]), "".join(letters[w] for w in tokens))
        for caption, tokens in sentences.items()
    }
    classes = _descriptor_classes([(sentences[caption], roles[caption]) for caption in sentences])
    return {
        caption: frozenset(
            classes.get(word, word)
            for word, role in zip(tokens, roles[caption], strict=True)
            if role not in "ofg"
        )
        for caption, tokens in sentences.items()
    }


def _descriptor_classes(sentences: Sequence[tuple[Sequence[str], str]]) -> Mapping[str, str]:
    """Clusters words by their neighbours in noun phrases, into classes named like `red/blue`."""
    uses, describing = collections.Counter[str](), collections.Counter[str]()
    neighbours = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for words, roles in sentences:
        uses.update(words)
        for left, word, right, role in zip(
            ["", *words], words, [*words[1:], ""], roles, strict=False
        ):
            if role == "o":
                describing[word] += 1
                neighbours[word].update((f"<{left}", f">{right}"))
    descriptors = [
        word
        for word, count in describing.most_common(_MAX_DESCRIPTORS)
        if count >= _MIN_USES and count > uses[word] / 2
    ]
    if len(descriptors) < 2:
        return {}
    contexts = DictVectorizer(sparse=False).fit_transform(map(neighbours.get, descriptors)) ** 0.5
    clustering = AgglomerativeClustering(
        None, metric="cosine", linkage="average", distance_threshold=_CLASS_DISTANCE
    )
    classes = collections.defaultdict(list)
    for word, number in zip(descriptors, clustering.fit_predict(contexts), strict=True):
        classes[number].append(word)
    return {word: "/".join(members[:2]) for members in classes.values() for word in members}
