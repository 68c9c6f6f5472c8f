"""Lowers the product's own jitted functions at the paper's size, from shapes alone."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from medic_jax.config.checks import freeze, replace_settings
from medic_jax.decoding.generate import generate
from medic_jax.experiment.planning.weights import without_download
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import Batch, build_model
from medic_jax.models.hardware import compute_dtype
from medic_jax.models.locator import CUES
from medic_jax.models.parameters import param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.models.tuned_extractor import TunedExtractor
from medic_jax.photos import networks
from medic_jax.pretrained.layers import Tuning
from medic_jax.pretrained.packing import narrowed
from medic_jax.storage.locating import BUNDLED_PHOTOS
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import CLEVR
from medic_jax.text.vocabulary import SPECIAL_WORDS, Vocabulary
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step
from medic_jax.vision.encoders import RANDOM, get_encoder
from medic_jax.vision.extractor import _extract

VOCABULARY = Vocabulary(tuple(map(str, range(87 - len(SPECIAL_WORDS)))))  # CLEVR-DC's size.
FEATURES = (14, 14, 1024)


def lower(program: str, overrides: Mapping[str, Any], mesh: Mesh) -> jax.stages.Lowered:
    """Lowers `train`, `search`, `extract` or `photos/...` with the defaults and `overrides`."""

    def place(tree: Any, *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        shapes = jax.eval_shape(lambda x: x, tree)
        return jax.tree.map(lambda x: x.update(sharding=sharding), shapes)

    def batch_of(size: int, shape: tuple[int, ...], dtype: Any) -> Any:
        return place(jax.ShapeDtypeStruct((size, *shape), dtype), "data")

    if program.startswith("photos/"):
        return _photos(program.removeprefix("photos/"), place)

    kind = get_backbone(overrides.get("model.backbone", "dirl"))
    settings = replace_settings(freeze({}, kind.defaults), overrides)
    if program == "extract":
        encoder, features = get_encoder(settings.features.extractor), settings.features
        pixels = batch_of(features.batch_size, (*encoder.input_size(features.image_size), 3), "u1")
        return _extract.lower(place(encoder.prepare(encoder.read(RANDOM))), pixels, encoder)

    chosen, features, tuned = without_download(settings.model), settings.features, None
    size, length = kind.pixels(chosen), settings.data.max_length
    if features.tuned_blocks:
        tuned = TunedExtractor(get_encoder(features.extractor), RANDOM, features.tuned_blocks)
        size = tuned.encoder.input_size(features.image_size)
    model: Any = build_model(chosen, settings.loss, CLEVR, VOCABULARY, tuned)
    spec = ModelSpec(VOCABULARY, CLEVR, "", length, (*size, 3) if size else FEATURES, {})
    frozen = model.frozen_shapes()
    params = param_shapes(model, spec, frozen)

    if program == "search":
        pairs = batch_of(settings.eval.batch_size, spec.feature_shape, np.float16)
        variables, beams = place({**frozen, "params": params}), settings.eval.beam_size
        return generate.lower(model, variables, pairs, pairs, length=length, beam_size=beams)

    optimizer = build_optimizer(settings.optimizer, settings.train.steps)
    rows = functools.partial(batch_of, settings.train.batch_size)
    pairs = rows(spec.feature_shape, np.float16)
    return train_step.lower(
        place(jax.eval_shape(functools.partial(init_state, optimizer), params)),
        place(frozen),
        Batch(pairs, pairs, rows((length,), np.int32), rows((len(CLEVR.names),), bool)),
        place(jax.random.key(0)),
        model=model,
        objective=Objective.build(settings.model.backbone, settings.loss),
        optimizer=optimizer,
        micro_batches=settings.train.micro_batches,
    )


def _photos(name: str, place: Callable[[Any], Any]) -> jax.stages.Lowered:
    """Lowers a network of `photos` for a batch of tiles or of crops."""
    tuning, tiles = Tuning(dtype=compute_dtype("auto")), networks.TILES_AT_ONCE
    if name == "locate":
        trained = TrainedLocator.load(BUNDLED_PHOTOS)
        grids, cues = (np.zeros((tiles, *x), "f2") for x in ((14, 14, 384), (2, 14, 14, 4 * CUES)))
        return networks.locate.lower(*place((trained.params, grids, grids, cues)), trained.model)
    encoder = get_encoder("siglip" if name == "embed" else "dinov2_small")
    weights = place(narrowed(encoder.read(RANDOM)))
    if name == "embed":
        crops = np.zeros((networks.CROPS_AT_ONCE, 224, 224, 3), "u1")
        return networks.embed.lower(weights, place(crops), tuning)
    pictures = np.zeros((tiles, 196, 196, 3), "u1")
    return networks.extract.lower(weights, place(pictures), encoder, tuning)
