"""Captions as text, with the routers' predictions."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.decoding.generate import generate_with_log_probs
from medic_jax.decoding.inspection import locate_changes
from medic_jax.decoding.search import Found
from medic_jax.decoding.signals import (
    Signals,
    attribute_ids,
    attribute_signals,
    likelihood_signals,
    router_signals,
)
from medic_jax.models.captioner import ChangeCaptioner
from medic_jax.models.medic import Routing
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.taxonomy import NO_CHANGE

Decisions = tuple[jax.Array, jax.Array, jax.Array]  # What `_decide` reads from a `Routing`.


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A model's prediction for one pair.

    With MEDIC, every field but the caption comes from the routers, and the caption may disagree.
    Without it there are no probabilities, and the caption gives `changed` and the type, if it can.

    Attributes:
        confidence: The probability that the caption is right, once a `Calibration` is applied.
        signals: The measurements that the calibration weighs.
    """

    caption: str
    changed: bool | None
    change_probability: float | None
    change_type: str | None
    type_probabilities: dict[str, float] | None
    _: dataclasses.KW_ONLY
    confidence: float | None = None
    signals: Signals = dataclasses.field(default_factory=dict, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "signals"}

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
    watched = attribute_ids(spec)
    for number, (before, after) in enumerate(batches):
        found, routing = generate_with_log_probs(
            model,
            variables,
            before,
            after,
            length=spec.max_length,
            beam_size=beam_size,
            noise_seed=number,
            watched=watched,
        )
        yield from to_predictions(found, routing and _decide(routing), spec)


@functools.partial(jax.jit, static_argnames=("model", "length", "beam_size", "watched"))
def search_and_locate(
    variables: Any,
    pairs: tuple[jax.Array, jax.Array],
    model: ChangeCaptioner,
    length: int,
    beam_size: int,
    watched: tuple[int, ...],
) -> tuple[Found, Decisions | None, jax.Array]:
    """Returns what `to_predictions` takes, and the batch's `Inspection.image_maps`.

    Both parts encode the pairs. In one program, the compiler does that only once.
    """
    inputs = model, variables, *pairs
    found, routing = generate_with_log_probs(*inputs, length, beam_size, watched=watched)
    # The search leaves out the end id, but the attention at that step counts in the maps.
    vocabulary, words = model.backbone.vocabulary, found.tokens[:, 1:]
    is_end = (words == vocabulary.specials.pad).cumsum(1) == 1
    tokens = found.tokens.at[:, 1:].set(jnp.where(is_end, vocabulary.encode("", 2)[1], words))
    return found, routing and _decide(routing), locate_changes(*inputs, tokens)


@jax.jit
def _decide(routing: Routing) -> Decisions:
    return routing.change_probability, routing.predicted_type, routing.probabilities


def to_predictions(
    found: Found, routing: Decisions | None, spec: ModelSpec
) -> Iterator[Prediction]:
    tokens, log_probs = devices.fetch(tuple(found))
    captions = [spec.vocabulary.decode(ids) for ids in tokens.tolist()]
    predictions = _routed(captions, routing, spec) if routing else _read(captions, spec)
    watched = attribute_ids(spec)
    for prediction, ids, rows in zip(predictions, tokens.tolist(), log_probs, strict=True):
        length = sum(id != spec.vocabulary.specials.pad for id in ids[1:])
        signals = {
            **prediction.signals,
            **likelihood_signals(rows[:, 0], length),
            **(attribute_signals(ids, rows[:, 1:], spec) if watched else {}),
            "says_no_change": float(spec.change_said(prediction.caption) is False),
        }
        yield dataclasses.replace(prediction, signals=signals)


def _read(captions: Iterable[str], spec: ModelSpec) -> Iterator[Prediction]:
    for caption in captions:
        changed = spec.change_said(caption)
        name = NO_CHANGE if changed is False else next(iter(spec.types_said(caption)), None)
        yield Prediction(caption, changed, None, name, None)


def _routed(captions: Iterable[str], routing: Decisions, spec: ModelSpec) -> Iterator[Prediction]:
    names = spec.taxonomy.names
    changes, types, probabilities = devices.fetch(routing)
    for row, caption in enumerate(captions):
        name, change = names[types[row]], float(changes[row])
        by_name = dict(zip(names, probabilities[row].tolist(), strict=True))
        signals = router_signals(caption, name, by_name, spec)
        yield Prediction(caption, name != NO_CHANGE, change, name, by_name, signals=signals)
