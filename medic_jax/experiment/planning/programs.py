"""Traces a run's programs from shapes alone: the train step, the search and the extractor."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import LossSettings, ModelSettings, OptimizerSettings
from medic_jax.decoding.generate import generate
from medic_jax.experiment.planning import weights
from medic_jax.experiment.planning.operations import Cost, count
from medic_jax.models.backbones import get_backbone
from medic_jax.models.backbones.adapted import AdaptedBackbone
from medic_jax.models.captioner import ChangeCaptioner, build_model
from medic_jax.models.hardware import Target, compiling_for
from medic_jax.models.parameters import param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.models.tuned_extractor import TunedExtractor
from medic_jax.text.taxonomy import Taxonomy
from medic_jax.text.vocabulary import Tokenizer, Vocabulary
from medic_jax.training.learner import input_shapes
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer
from medic_jax.training.state import TrainState, init_state
from medic_jax.training.step import train_step
from medic_jax.vision.encoders import RANDOM, get_encoder


class Model(NamedTuple):
    """What a model's cost depends on. Runs that agree on it share their traces."""

    settings: ModelSettings
    optimizer: str
    words: int
    taxonomy: Taxonomy
    max_length: int
    feature_shape: tuple[int, int, int]
    target: Target
    tuned: tuple[str, str, int] | None = None  # An extractor, its weights, and its tuned blocks.


def size_of(arrays: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))


@functools.cache
def variables(model: Model) -> tuple[TrainState, dict[str, Any]]:
    """Returns the shapes of the training state and of the frozen weights."""
    plain = dataclasses.replace(model.settings, dtype="float32", remat=False)
    state, frozen = _float32_variables(model._replace(settings=plain, target=Target("cpu")))
    if isinstance(_network(model).backbone, AdaptedBackbone):  # Its weights have the compute type.
        frozen = jax.tree.map(lambda x: x.update(dtype=jnp.dtype(model.settings.dtype)), frozen)
    return state, frozen


@functools.cache
def _float32_variables(model: Model) -> tuple[TrainState, dict[str, Any]]:
    with compiling_for(model.target):
        network = _network(model)
        frozen = network.frozen_shapes()
        params = param_shapes(network, _spec(model), frozen)
        return jax.eval_shape(functools.partial(init_state, _optimizer(model)), params), frozen


@functools.cache
def step_cost(model: Model, size: int, self_critical: bool = False) -> Cost:
    """The cost of a train step on `size` pairs. Each built-in loss counts, whatever its weight."""
    batch, samples = input_shapes(_spec(model), size)
    backbone = model.settings.backbone
    with compiling_for(model.target):
        traced = train_step.trace(
            *variables(model),
            batch,
            jax.eval_shape(jax.random.key, 0),
            samples if self_critical else None,
            model=_network(model),
            objective=Objective.build(backbone, LossSettings()),
            optimizer=_optimizer(model),
        )
    return count(traced.jaxpr.jaxpr)


@functools.cache
def search_cost(model: Model, size: int, beams: int) -> Cost:
    """The cost of writing `size` captions of the greatest length."""
    (state, frozen), length = variables(model), model.max_length
    batch, _ = input_shapes(_spec(model), size)
    arguments = {**frozen, "params": state.params}, batch.before, batch.after
    with compiling_for(model.target):
        traced = generate.trace(_network(model), *arguments, length=length, beam_size=beams)
    return count(traced.jaxpr.jaxpr, trips=length - 1)


@functools.cache
def extractor_weights(name: str, source: str) -> Any:
    """Returns their shapes."""
    encoder = get_encoder(name)
    return jax.eval_shape(
        lambda params: params, encoder.prepare(encoder.read(_at_hand(name, source)))
    )


@functools.cache
def extractor_cost(name: str, source: str, image_size: tuple[int, int], target: Target) -> Cost:
    """The cost of one image."""
    encoder = get_encoder(name)
    images = jax.ShapeDtypeStruct((1, *encoder.input_size(image_size), 3), np.float32)
    with compiling_for(target):
        return count(jax.make_jaxpr(encoder)(extractor_weights(name, source), images).jaxpr)


@functools.cache
def _network(model: Model) -> ChangeCaptioner:
    settings, words = model.settings, tuple(f"word{n}" for n in range(model.words))
    vocabulary: Tokenizer = Vocabulary(words)  # A checkpoint's own may need a download.
    if not weights.adapted(settings):
        vocabulary = get_backbone(settings.backbone).new_tokenizer(settings, words, sentences=False)
    tuned = None
    if model.tuned:
        name, source, blocks = model.tuned
        tuned = TunedExtractor(get_encoder(name), _at_hand(name, source), blocks)
    return build_model(settings, LossSettings(), model.taxonomy, vocabulary, tuned)


def _at_hand(name: str, source: str) -> str:
    """Random weights stand in for an extractor's that are not on the disk."""
    return source if not source or weights.has_extractor(name, source) else RANDOM


def _optimizer(model: Model) -> Any:
    method: Any = model.optimizer
    settings = OptimizerSettings(
        method=method, learning_rate=1.0, schedule="constant", weight_decay=0.0
    )
    return build_optimizer(settings, 1)


def _spec(model: Model) -> ModelSpec:
    vocabulary = _network(model).backbone.vocabulary
    return ModelSpec(vocabulary, model.taxonomy, "", model.max_length, model.feature_shape, {})
