"""Whether a LEVIR-CC caption describes a change.

The dataset's unchanged pairs share five stock sentences, so any other sentence states a change.
"""

from medic_jax.labeling.sentences import merge_types, split_sentences
from medic_jax.text.taxonomy import NO_CHANGE

_STOCK_SENTENCES = (
    "almost nothing has changed",
    "no change has occurred",
    "the scene is the same as before",
    "the two scenes seem identical",
    "there is no difference",
)
# A model may splice or shorten those.
_VARIANTS = ("no change", "nothing has changed", "there is no change", "the scene is the same")


def label(caption: str) -> tuple[str, ...]:
    """Returns `no_change` if every sentence says so, else `change`; nothing if it is empty."""
    return merge_types(
        NO_CHANGE if sentence in _STOCK_SENTENCES + _VARIANTS else "change"
        for sentence in split_sentences(caption)
    )
