"""Whether a LEVIR-CC caption describes a change. Any sentence does, unless it denies one."""

from medic_jax.labeling.no_change import states_no_change
from medic_jax.labeling.sentences import merge_types, split_sentences
from medic_jax.text.taxonomy import NO_CHANGE


def label(caption: str) -> tuple[str, ...]:
    """Returns `no_change` if every sentence says so, else `change`; nothing if it is empty."""
    return merge_types(
        NO_CHANGE if states_no_change(sentence) else "change"
        for sentence in split_sentences(caption)
    )
