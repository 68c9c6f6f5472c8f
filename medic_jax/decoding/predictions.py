"""Captions as text, with the routers' predictions."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from medic_jax.decoding.generate import Generated, generate
from medic_jax.models.captioner import ChangeCaptioner
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.taxonomy import NO_CHANGE


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A model's prediction for one pair.

    With MEDIC, every field but the caption comes from the routers, and the caption may disagree.
    Without it there are no probabilities, and the type is read from the caption, if it can be.
    """

    caption: str
    changed: bool | None
    change_probability: float | None
    change_type: str | None
    type_probabilities: dict[str, float] | None

    @classmethod
    def unrouted(cls, caption: str, change_type: str | None) -> "Prediction":
        changed = change_type != NO_CHANGE if change_type else None
        return cls(caption, changed, None, change_type, None)


def predict(
    model: ChangeCaptioner,
    variables: Any,
    spec: ModelSpec,
    batches: Iterable[tuple[Any, Any]],
    beam_size: int = 1,
) -> Iterator[Prediction]:
    """Captions batches of before and after features. It takes no labels."""
    for number, (before, after) in enumerate(batches):
        generated = generate(
            model,
            variables,
            before,
            after,
            length=spec.max_length,
            beam_size=beam_size,
            noise_seed=number,
        )
        yield from _to_predictions(generated, spec)


def _to_predictions(generated: Generated, spec: ModelSpec) -> Iterator[Prediction]:
    captions = [spec.vocabulary.decode(ids) for ids in devices.fetch(generated.tokens).tolist()]
    if (routing := generated.routing) is None:
        yield from (Prediction.unrouted(caption, spec.type_said(caption)) for caption in captions)
        return
    names = spec.taxonomy.names
    changes, types, probabilities = devices.fetch(
        (routing.change_probability, routing.predicted_type, routing.probabilities)
    )
    for row, caption in enumerate(captions):
        name = names[types[row]]
        by_name = dict(zip(names, probabilities[row].tolist(), strict=True))
        yield Prediction(caption, name != NO_CHANGE, float(changes[row]), name, by_name)
