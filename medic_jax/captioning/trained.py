"""Captions a batch of pairs with a trained model, and finds where its changes are."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from medic_jax.captioning import regions
from medic_jax.captioning.familiarity import Familiar
from medic_jax.captioning.interface import Options, ReadPair
from medic_jax.captioning.result import NOTHING, Result
from medic_jax.decoding import inspection
from medic_jax.decoding.predictions import Prediction, search_and_locate, to_predictions
from medic_jax.decoding.signals import attribute_ids
from medic_jax.inputs.sources import ImageReader
from medic_jax.runtime.programs import stored
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import NO_CHANGE
from medic_jax.vision import alignment
from medic_jax.vision.extractor import Extractor

_SURE = 0.9  # The probability that a change needs at low sensitivity.


class Pixels(NamedTuple):
    """A pair of decoded images, ready to be batched."""

    images: np.ndarray  # [2, H, W, 3], as the extractor takes them.
    size: tuple[int, int]  # The after image's own width and height.


class TrainedCaptioner:
    """The `PairCaptioner` for a run or an export. `name` is its results' `model`."""

    def __init__(self, trained: TrainedModel, familiar: Familiar | None, name: str) -> None:
        self._trained, self._familiar = trained, familiar
        self._reader: ImageReader | None = None
        self._lock = threading.Lock()
        # Without MEDIC, the caption alone may say that nothing changed.
        more = () if trained.settings.model.use_medic else (NO_CHANGE,)
        self.names = (name,)
        self.types = tuple(dict.fromkeys((*trained.spec.taxonomy.names, *more)))

    def open(self) -> ImageReader:
        """Returns the extractor, which is read when a pair first needs it."""
        with self._lock:
            if self._reader is None:
                self._reader = self._trained.load_extractor()
                if isinstance(self._reader, Extractor):
                    self._reader.store_programs()
        return self._reader

    def load(self, read: ReadPair) -> Pixels:
        old, new, ignored, _ = read()
        if self._trained.settings.features.align:
            old = alignment.align(old, new)
        if ignored is not None:
            mask = Image.fromarray(ignored).resize(old.size)
            old = Image.composite(new.resize(old.size), old, mask)
        return Pixels(np.stack([self.open().load(image) for image in (old, new)]), new.size)

    def __call__(self, pairs: Sequence[Pixels], options: Options) -> Iterator[Result]:
        return filter(None, self._caption(pairs, options, skip_unfamiliar=False))

    def caption_familiar(self, pairs: Sequence[Pixels], options: Options) -> list[Result | None]:
        """Returns each pair's result, or None for an unfamiliar pair."""
        return self._caption(pairs, options, skip_unfamiliar=True)

    def _search(self, beam_size: int) -> Callable[..., Any]:
        trained, spec = self._trained, self._trained.spec
        static = {"length": spec.max_length, "beam_size": beam_size, "watched": attribute_ids(spec)}
        # A pretrained network's sizes come from files that may change.
        identity = None if trained.frozen else [repr(trained.settings), spec.to_json(), static]
        return stored(search_and_locate, identity, model=trained.model, **static)

    def _with_confidence(
        self, prediction: Prediction, features: np.ndarray, novelty: float
    ) -> Prediction:
        """Validation says nothing about unfamiliar pairs, so their confidence is scaled down."""
        if not (calibration := self._trained.calibration):
            return prediction
        confidence = calibration.confidence(prediction, features) / max(novelty, 1) ** 2
        return dataclasses.replace(prediction, confidence=confidence)

    def _caption(
        self, pairs: Sequence[Pixels], options: Options, *, skip_unfamiliar: bool
    ) -> list[Result | None]:
        batch_size, beam_size, heat_maps, sensitivity = options
        if not pairs:
            return []
        # Every batch has one shape, so nothing is compiled twice.
        images, padding = [pair.images for pair in pairs], batch_size - len(pairs)
        if skip_unfamiliar:  # It may get only a few of a batch's pairs.
            extracted = [*map(self.open(), images)]
            features = np.concatenate(extracted + extracted[-1:] * padding)
        else:
            features = self.open()(np.concatenate(images + images[-1:] * padding))
        unfamiliar, novelty = [None] * batch_size, np.zeros(batch_size)
        if self._familiar:
            novelty = self._familiar.novelty(features)
            unfamiliar = (novelty > 1).tolist()
        results: list[Result | None] = [None] * len(pairs)
        rows = [row for row in range(len(pairs)) if not (skip_unfamiliar and unfamiliar[row])]
        if not rows:
            return results

        model, variables, spec = self._trained.model, self._trained.variables, self._trained.spec
        grids = features[::2], features[1::2]
        found, routing, located = self._search(beam_size)(variables, grids)
        predictions, image_maps = [*to_predictions(found, routing, spec)], np.asarray(located)
        if heat_maps:
            ids = [spec.vocabulary.encode(p.caption, spec.max_length) for p in predictions]
            inputs = *grids, np.stack(ids)
            inspected = jax.device_get(inspection.inspect_batch(model, variables, *inputs))
            maps = inspection.heat_maps(inspected)
        for row in rows:
            pair = features[2 * row : 2 * row + 2]
            prediction = self._with_confidence(predictions[row], pair, float(novelty[row]))
            prediction = _if_sure(prediction) if sensitivity == "low" else prediction
            types = spec.changes_found(prediction.caption, prediction.change_type)
            results[row] = Result(
                **vars(prediction),
                unfamiliar=unfamiliar[row],
                heat_maps={name: x[row] for name, x in maps.items()} if heat_maps else None,
                model=self.names[0],
                regions=regions.from_maps(image_maps[row], types, pairs[row].size),
                image_maps=tuple(image_maps[row]) if heat_maps else None,
                word_maps=(
                    inspection.word_maps(inspected, row, predictions[row].caption, spec.vocabulary)
                    if heat_maps
                    else None
                ),
            )
        return results


def _if_sure(prediction: Prediction) -> Prediction:
    """Withdraws a change that the change router doubts."""
    if not prediction.changed or (prediction.change_probability or 1) >= _SURE:
        return prediction
    return dataclasses.replace(
        prediction, caption=NOTHING, changed=False, change_type=NO_CHANGE, confidence=None
    )
