"""Captions a split, and scores what was said."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from medic_jax import devices
from medic_jax.datasets.records import Record
from medic_jax.decoding.predictions import Prediction, predict
from medic_jax.evaluation.change_aware import accuracies, score_per_type
from medic_jax.evaluation.metrics import cider, score_captions
from medic_jax.inputs.batches import feature_batches
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.labeling.rules import get_labeller
from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import ChangeCaptioner


@dataclasses.dataclass(frozen=True)
class CaptionedSplit:
    spec: ModelSpec
    records: Sequence[Record]
    predictions: Sequence[Prediction]

    def to_json(self) -> list[dict[str, Any]]:
        """The predictions as the COCO caption tools read them."""
        return [{"image_id": id, **vars(prediction)} for id, prediction in self._by_id.items()]

    def quick_scores(self) -> dict[str, float]:
        """What validation reports while training."""
        scores = {"CIDEr": cider(self._captions, self._references), **self._caption_accuracies()}
        return {name: value for name, value in scores.items() if value is not None}

    def results(self) -> dict[str, Any]:
        """This split's entry in `results.json`."""
        overall = score_captions(self._captions, self._references)
        names = self.spec.taxonomy.names
        routed = {
            id: p.change_type for id, p in self._by_id.items() if p.type_probabilities is not None
        }
        routers = accuracies(routed, self._types if routed else {})
        return {
            "count": len(self.records),
            "scores": overall.scores,
            "skipped": overall.skipped,
            "per_type": score_per_type(self._captions, self._references, self._types, names),
            **self._caption_accuracies(),
            "router_change_accuracy": routers.change,
            "router_type_accuracy": routers.type,
        }

    def _caption_accuracies(self) -> dict[str, float | None]:
        labeller = get_labeller(self.spec.labeller)
        said = {id: next(iter(labeller(text)), None) for id, text in self._captions.items()}
        judged = accuracies(said, self._types)
        return {"change_accuracy": judged.change, "type_accuracy": judged.type}

    @property
    def _by_id(self) -> dict[str, Prediction]:
        return {r.id: p for r, p in zip(self.records, self.predictions, strict=True)}

    @property
    def _captions(self) -> dict[str, str]:
        return {id: prediction.caption for id, prediction in self._by_id.items()}

    @property
    def _references(self) -> dict[str, tuple[str, ...]]:
        return {record.id: record.captions for record in self.records}

    @property
    def _types(self) -> dict[str, str]:
        return {record.id: record.type for record in self.records if record.type}


def caption_split(
    model: ChangeCaptioner,
    params: Any,
    spec: ModelSpec,
    records: Sequence[Record],
    features: FeatureCache,
    *,
    batch_size: int,
    beam_size: int = 1,
) -> CaptionedSplit:
    batch_size = devices.round_up_to_devices(min(batch_size, len(records)))
    batches = feature_batches(records, features, batch_size=batch_size, sharding=devices.by_batch())
    predictions = predict(model, params, spec, batches, beam_size)
    return CaptionedSplit(spec, records, list(itertools.islice(predictions, len(records))))
