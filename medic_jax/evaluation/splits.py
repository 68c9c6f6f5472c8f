"""Captions a dataset split, and scores the captions."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from medic_jax.datasets.judge import Judge
from medic_jax.datasets.records import Record
from medic_jax.decoding.predictions import Prediction, predict
from medic_jax.evaluation.change_aware import accuracies, score_with_types
from medic_jax.evaluation.confidence import confidence_measures
from medic_jax.evaluation.metrics import cider, measure, score_captions
from medic_jax.evaluation.overlap import Corpus, rouge_l
from medic_jax.evaluation.routing import routed_types, routing_measures
from medic_jax.evaluation.sentences import exact_matches, few_and_alike, sentence_scores
from medic_jax.inputs.batches import feature_batches
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.models.captioner import ChangeCaptioner
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.taxonomy import Types

_SIMILAR = 50  # The ROUGE-L of a caption that counts as saying what a reference says.


@dataclasses.dataclass(frozen=True)
class CaptionedSplit:
    """A split's pairs with a model's predictions. A dataset may supply a `judge` of them."""

    spec: ModelSpec
    records: Sequence[Record]
    predictions: Sequence[Prediction]
    uses_labels: bool = False  # Only the audit in `leak.py` sets it.
    judge: Judge | None = None

    @property
    def pairs(self) -> list[tuple[Record, Prediction]]:
        return list(zip(self.records, self.predictions, strict=True))

    @functools.cached_property
    def sentence_right(self) -> dict[str, bool]:
        """Whether each caption is true of its pair, by id. It is empty without a judge."""
        if self.judge is None:
            return {}
        return {r.id: self.judge.is_right(r, p.caption) for r, p in self.pairs}

    @functools.cached_property
    def verdicts(self) -> tuple[str, list[bool]]:
        """The best test of a right caption that this data allows, by name, and who passes it."""
        if self.judge:
            return self.judge.criterion, list(self.sentence_right.values())
        corpus, said = self._corpus, self.spec.change_said
        if few_and_alike(corpus):
            criterion, passed = "exact_match", exact_matches(corpus)
        else:
            criterion = "similar_to_reference"
            passed = (rouge_l(corpus).per_pair() >= _SIMILAR).tolist()
        for row, (record, prediction) in enumerate(self.pairs):
            changed, truths = said(prediction.caption), set(map(said, record.captions))
            if changed is False or truths == {False}:  # All wordings of no change mean the same.
                passed[row] = changed in truths
            elif criterion != "exact_match" and self.spec.labeller and record.types:
                stated = self.spec.types_said(prediction.caption)
                passed[row] &= bool(stated) and set(stated) <= set(record.types)
        return criterion, passed

    @functools.cached_property
    def truth(self) -> list[Types]:
        """The ground-truth types of each pair."""
        return [record.true_types(self.spec.taxonomy) for record in self.records]

    @property
    def type_names(self) -> Types:
        """The model's types, and then any that only these pairs have."""
        return self.spec.taxonomy.names_with(self.truth)

    def to_json(self) -> list[dict[str, Any]]:
        """Returns the predictions in the format of the COCO caption tools."""
        right = {id: {"sentence_right": x} for id, x in self.sentence_right.items()}
        return [
            {"image_id": id, **p.to_json(), **right.get(id, {}), **self._leak_flag}
            for id, p in self._by_id.items()
        ]

    def references_json(self) -> dict[str, Any]:
        """Returns the references as COCO annotations, with each pair's `type` or `types`."""
        field = "types" if self.spec.taxonomy.multi_change else "type"
        captions = [(record.id, text) for record in self.records for text in record.captions]
        return {
            "info": {},
            "images": [{"id": record.id, field: getattr(record, field)} for record in self.records],
            "annotations": [
                {"image_id": id, "id": number, "caption": text}
                for number, (id, text) in enumerate(captions)
            ],
        }

    def quick_scores(self) -> dict[str, float]:
        """Returns the validation scores that are logged during training."""
        scores = {"CIDEr": cider(self._captions, self._references), **self._caption_accuracies()}
        return {name: value for name, value in scores.items() if value is not None}

    def overall(self) -> dict[str, Any]:
        scored = score_captions(self._captions, self._references)
        corpus, right = self._corpus, list(self.sentence_right.values())
        return {
            **vars(scored),
            **sentence_scores(corpus, right, few_and_alike(corpus)),
            **self._caption_accuracies(),
        }

    def results(self, metrics: Collection[str]) -> dict[str, Any]:
        """Returns this split's entry in `results.json`."""
        taxonomy = self.spec.taxonomy
        routed = {id: routed_types(prediction, taxonomy) for id, prediction in self._by_id.items()}
        routers = accuracies(routed, self._types if any(routed.values()) else {})
        return {
            **self._leak_flag,
            **score_with_types(
                self._captions,
                self._references,
                self._types,
                taxonomy.names,
                metrics,
                right=self.sentence_right,
            ),
            **self._caption_accuracies(),
            "router_change_accuracy": routers.change,
            "router_type_accuracy": routers.type,
            "routing": routing_measures(self.predictions, self.truth, taxonomy),
            "confidence": self._confidence_measures(),
        }

    def _confidence_measures(self) -> dict[str, Any] | None:
        confidences = [p.confidence for p in self.predictions if p.confidence is not None]
        if not confidences:
            return None
        criterion, right = self.verdicts
        return {"criterion": criterion, **confidence_measures(confidences, right)}

    def _caption_accuracies(self) -> dict[str, float | None]:
        stated = {id: self.spec.types_said(text) for id, text in self._captions.items()}
        judged = accuracies(stated, self._types if self.spec.labeller else {})
        return {"change_accuracy": judged.change, "type_accuracy": judged.type}

    @property
    def _leak_flag(self) -> dict[str, bool]:
        return {"uses_labels": True} if self.uses_labels else {}

    @functools.cached_property
    def _by_id(self) -> dict[str, Prediction]:
        return {record.id: prediction for record, prediction in self.pairs}

    @functools.cached_property
    def _corpus(self) -> Corpus:
        return measure([self._captions], self._references, metrics=())[0].corpus

    @functools.cached_property
    def _captions(self) -> dict[str, str]:
        return {id: prediction.caption for id, prediction in self._by_id.items()}

    @functools.cached_property
    def _references(self) -> dict[str, tuple[str, ...]]:
        return {record.id: record.captions for record in self.records}

    @functools.cached_property
    def _types(self) -> dict[str, Types]:
        return {r.id: types for r, types in zip(self.records, self.truth, strict=True) if types}


def copy_captions(
    spec: ModelSpec, records: Sequence[Record], sources: Sequence[Record]
) -> CaptionedSplit:
    """Captions each record with the first caption of its counterpart in `sources`."""
    copies = [Prediction.unrouted(source.captions[0], source.type) for source in sources]
    return CaptionedSplit(spec, records, copies)


def caption_split(
    model: ChangeCaptioner,
    variables: Any,
    spec: ModelSpec,
    records: Sequence[Record],
    features: FeatureStore,
    *,
    batch_size: int,
    beam_size: int = 1,
) -> CaptionedSplit:
    batch_size = devices.round_up_to_devices(min(batch_size, len(records)))
    batches = feature_batches(records, features, batch_size=batch_size, sharding=devices.by_batch())
    predictions = predict(model, variables, spec, batches, beam_size)
    return CaptionedSplit(spec, records, list(itertools.islice(predictions, len(records))))
