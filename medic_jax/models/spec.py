"""The properties of a model that come from its data, such as the vocabulary and the taxonomy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from medic_jax.labeling.no_change import states_change
from medic_jax.labeling.rules import get_labeller
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy, Types
from medic_jax.text.vocabulary import Tokenizer

_NO_CHANGE_WORDS = (
    *("nothing", "unchanged", "identical", "the same"),
    *("no change", "no changes", "no difference", "no differences"),
)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """Everything that captioning needs apart from the settings and the weights.

    Attributes:
        labeller: The name of the rules that infer a change type from a caption, or empty if none.
        extractor: The identity of the extractor whose features the model was trained on.
        scaling: The bands and value range of its images, or None if it predates them.
    """

    vocabulary: Tokenizer
    taxonomy: Taxonomy
    labeller: str
    max_length: int
    feature_shape: tuple[int, int, int]
    extractor: Mapping[str, Any]
    scaling: Mapping[str, Any] | None = dataclasses.field(default_factory=dict)

    @property
    def pixels(self) -> tuple[int, int] | None:
        """The height and width of its input if that is pixels, or None if it is features."""
        return self.feature_shape[:2] if "pixels" in self.extractor else None

    def types_said(self, caption: str) -> Types:
        """The types that a caption states: all in a multi-change taxonomy, or else the first."""
        stated = get_labeller(self.labeller)(caption) if self.labeller else ()
        return stated if self.taxonomy.multi_change else stated[:1]

    def change_said(self, caption: str) -> bool | None:
        """Whether a caption says that something changed, if the rules or plain English can tell."""
        if stated := self.types_said(caption):
            return NO_CHANGE not in stated
        # If the training captions have a way to deny a change, any other caption reports one.
        words = self.vocabulary
        can_deny = any(words.decode(words.encode(text, 8)) == text for text in _NO_CHANGE_WORDS)
        return states_change(caption, by_default=(can_deny and not self.labeller) or None)

    def changes_found(self, caption: str, change_type: str | None) -> tuple[str | None, ...]:
        """The type of each change that a prediction reports; None for one of no known type."""
        if change_type == NO_CHANGE:
            return ()
        said = self.types_said(caption) if self.taxonomy.multi_change else ()
        return (change_type, *(name for name in said if name not in (change_type, NO_CHANGE)))

    def to_json(self) -> dict[str, Any]:
        taxonomy = dataclasses.asdict(self.taxonomy)
        if not self.taxonomy.multi_change:
            del taxonomy["multi_change"]
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return {**fields, "vocabulary": self.vocabulary.to_json(), "taxonomy": taxonomy}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], vocabulary: Tokenizer) -> "ModelSpec":
        taxonomy = stored["taxonomy"]
        return cls(
            vocabulary=vocabulary,
            taxonomy=Taxonomy(
                tuple(taxonomy["changes"]),
                tuple(taxonomy["asymmetric"]),
                taxonomy["has_no_change"],
                taxonomy.get("multi_change", False),
            ),
            labeller=stored["labeller"],
            max_length=stored["max_length"],
            feature_shape=tuple(stored["feature_shape"]),
            extractor=stored["extractor"],
            scaling=stored.get("scaling"),
        )
