"""What English captions say happened, apart from what it happened to."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction import DictVectorizer

from medic_jax.text.parts_of_speech import tag
from medic_jax.text.vocabulary import split_words

# Each tag as one letter, so that a pattern can find phrases. Any other tag is a full stop.
_LETTERS = {
    **dict.fromkeys(("DT", "CD", "PRP$", "IN"), "f"),  # Function words that open a noun phrase,
    **dict.fromkeys(("TO", "CC", "PRP", "WDT", ","), "g"),  # and others.
    **dict.fromkeys(("NN", "NNS", "NNP"), "n"),
    **dict.fromkeys(("VBG", "VBN", "VBD"), "p"),
    "JJ": "a",
    "JJR": "c",
}
_OBJECT = re.compile(r"(?<=[fc])p?[an]*n")  # All of "the parked red car" but its opening word.

_LEAST_USES = 5
_MOST_DESCRIPTORS = 1000
_CLASS_DISTANCE = 0.25


def predicates(captions: Iterable[str]) -> dict[str, frozenset[str]]:
    """For each caption, its words outside noun phrases, without function words.

    A word that usually describes objects stands for its whole class. "Turned red" and "turned
    blue" thus say the same, and "turned shiny" something else.
    """
    sentences = {caption: split_words(caption) for caption in captions}
    words = sorted({word for sentence in sentences.values() for word in sentence})
    letters = {word: _LETTERS.get(t, ".") for word, t in zip(words, tag(words), strict=True)}
    # An `o` marks each word about an object.
    roles = {
        caption: _OBJECT.sub(lambda found: "o" * len(found[0]), "".join(letters[w] for w in said))
        for caption, said in sentences.items()
    }
    classes = _descriptor_classes([(sentences[caption], roles[caption]) for caption in sentences])
    return {
        caption: frozenset(
            classes.get(word, word)
            for word, role in zip(said, roles[caption], strict=True)
            if role not in "ofg"
        )
        for caption, said in sentences.items()
    }


def _descriptor_classes(sentences: Sequence[tuple[Sequence[str], str]]) -> Mapping[str, str]:
    """Words with the same neighbours in noun phrases form a class, named like `red/blue`."""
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
        for word, count in describing.most_common(_MOST_DESCRIPTORS)
        if count >= _LEAST_USES and count > uses[word] / 2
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
