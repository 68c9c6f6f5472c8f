"""Measures what makes a caption likely to be right. A `Calibration` weighs the measurements.

Every model has the caption's likelihood and length, and whether it says that nothing changed. MEDIC
adds the routers' probability of the type that the caption states. CLEVR's grammar adds the
likelihood of the object's attributes. With at least 100 synthetic validation pairs, a linear probe
on the frozen features also looks for the caption's objects. None of these needs a label.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from medic_jax.datasets.synthetic.facts import ATTRIBUTES, MEANINGS
from medic_jax.models.spec import ModelSpec
from medic_jax.text.taxonomy import NO_CHANGE
from medic_jax.text.vocabulary import SPECIAL_WORDS, Vocabulary

Signals = Mapping[str, float]
"""Named measurements of one caption. One that is absent counts as 0.

A name that starts with `log_` is a log-probability or log-odds, so more is never worse.
"""

_MIN_PROBABILITY = 1e-4  # Below this, one outlier would dominate a fit.
_ATTRIBUTE_OF = {value: name for name, values in ATTRIBUTES.items() for value in values}


def log(probability: float) -> float:
    return math.log(max(probability, _MIN_PROBABILITY))


def likelihood_signals(log_probs: np.ndarray, words: int) -> Signals:
    """Returns the log-odds of the whole caption, from each token's log-probability."""
    total = float(log_probs.sum())
    return {"log_likelihood_odds": total - log(-math.expm1(total)), "length": words / 10}


def router_signals(
    caption: str, routed: str, probabilities: Mapping[str, float], spec: ModelSpec
) -> Signals:
    """Returns the routers' probability of what the caption states.

    If no rules can read the caption's type, that is their likeliest type which does not contradict
    the caption about whether anything changed.
    """
    stated = spec.types_said(caption)
    if stated and all(name in probabilities for name in stated):
        others = [p for name, p in probabilities.items() if name not in (*stated, NO_CHANGE)]
        omitted = sum(log(1 - p) for p in others) if spec.taxonomy.multi_change else 0
        return {"log_routers": sum(log(probabilities[name]) for name in stated) + omitted}
    if (changed := spec.change_said(caption)) is None or not spec.taxonomy.has_no_change:
        return {"log_routers": log(probabilities[routed])}
    fitting = (p for name, p in probabilities.items() if (name != NO_CHANGE) == changed)
    return {"log_routers": log(max(fitting))}


def attribute_ids(spec: ModelSpec) -> tuple[int, ...]:
    """The ids of the words for sizes, colours, materials and shapes, if the grammar is CLEVR's."""
    meanings = _meanings(spec) if spec.labeller == "clevr" else []
    return tuple(id for id, meaning in enumerate(meanings) if meaning in _ATTRIBUTE_OF)


def attribute_signals(tokens: Sequence[int], log_probs: np.ndarray, spec: ModelSpec) -> Signals:
    """Returns the likelihood of the changed object's attributes, whatever their wording.

    Most of a caption's improbability comes from its choice among true wordings. Here "tiny" counts
    together with "small", and only against the other sizes. Landmarks are left out, as there are
    many true ones.

    Args:
        log_probs: At each of `tokens`, the log-probabilities [L, N] of the `attribute_ids`.
    """
    meanings, total, in_landmark = _meanings(spec), 0.0, False
    values = np.array([meanings[id] for id in attribute_ids(spec)])
    attributes = np.array([_ATTRIBUTE_OF[value] for value in values])
    for token, row in zip(tokens, log_probs, strict=True):
        attribute = _ATTRIBUTE_OF.get(meaning := meanings[token])
        if attribute and not in_landmark:
            own, every = (
                np.logaddexp.reduce(row[x]) for x in (values == meaning, attributes == attribute)
            )
            total += log(math.exp(own - every))
        is_noun = attribute == "shape" or meaning == "anything"
        in_landmark = meaning in ("of", "behind") or (in_landmark and not is_noun)
    return {"log_attributes": total}


def _meanings(spec: ModelSpec) -> list[str]:
    """The meaning of each token id. There are none for a tokeniser that splits words."""
    if not isinstance(spec.vocabulary, Vocabulary):
        return []
    return [MEANINGS.get(word, word) for word in (*SPECIAL_WORDS, *spec.vocabulary.words)]
