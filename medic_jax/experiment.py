"""A whole run: prepare, extract, train, validate and test."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax import devices, files
from medic_jax.config.settings import FeatureSettings, Settings
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.datasets.records import Dataset, Record
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import CaptionedSplit, caption_split
from medic_jax.inputs.batches import training_batches
from medic_jax.inputs.feature_cache import FeatureCache, FeatureSource
from medic_jax.inputs.stored_features import StoredFeatures
from medic_jax.model_spec import ModelSpec
from medic_jax.models.captioner import Batch, build_model, count_parameters
from medic_jax.text import Vocabulary, split_words
from medic_jax.training.loop import train
from medic_jax.training.run_folder import RunFolder
from medic_jax.training.trained_model import TrainedModel
from medic_jax.vision.extractor import Extractor

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One scored split of a run.

    Attributes:
        name: Its key in `results`, and the stem of its predictions file.
        results: All that `results.json` now holds.
    """

    name: str
    captioned: CaptionedSplit
    results: dict[str, Any]


def run_experiment(settings: Settings, workdir: Path) -> Outcome:
    """Does whatever of the run in `workdir` is still to do, and scores it on the test split."""
    # Whatever can fail quickly comes before the long work.
    run = RunFolder(workdir)
    run.check_settings(settings)
    devices.warn_if_gpu_is_idle()
    devices.check_batch_size(settings.train.batch_size)
    builder = get_builder(settings.data)
    if not builder.count("test"):
        raise UserError(f"{settings.data.source} has no complete test pair to score a run on.")
    wanted = settings.features
    extractor = _stored_features(builder, wanted) or Extractor(
        wanted.extractor, wanted.weights, wanted.image_size
    )

    with run.claim():
        dataset = load_dataset(builder)
        spec = _specify(dataset, extractor, settings.data.max_length)
        training = [
            (r.captions, r.type, r.before, r.after) for r in dataset.splits["train"].records
        ]
        run.begin(settings, spec, files.fingerprint(training))
        features = FeatureCache(extractor)
        for name, split in dataset.splits.items():
            features.add(split.images, wanted.batch_size, f"Extracting {name} features")
        _train(settings, run, dataset, features, spec)
        trained, records = TrainedModel.load(workdir), dataset.splits["test"].records
        return _score(run, trained, "test", records, features, settings.eval.beam_size)


def evaluate_run(
    workdir: Path, split: str = "test", beam_size: int | None = None, source: str | None = None
) -> Outcome:
    """Scores a run's best checkpoint on `split`.

    Args:
        beam_size: One other than the run's own gets its own entry, such as `test_beam3`.
        source: Where the dataset now lies, if it has moved.
    """
    run, trained = RunFolder(workdir), TrainedModel.load(workdir)
    settings = trained.settings
    devices.warn_if_gpu_is_idle()
    builder = get_builder(dataclasses.replace(settings.data, source=source or settings.data.source))
    if not builder.count(split):
        raise UserError(f"The {split} split has no pairs. Choose another with --split.")
    features = FeatureCache(
        _stored_features(builder, settings.features) or trained.load_extractor()
    )
    beam_size = beam_size or settings.eval.beam_size
    name = split if beam_size == settings.eval.beam_size else f"{split}_beam{beam_size}"
    with run.claim():
        chosen = load_dataset(builder).splits[split]
        features.add(chosen.images, settings.features.batch_size, f"Extracting {split} features")
        return _score(run, trained, name, chosen.records, features, beam_size)


def _stored_features(builder: PairBuilder, settings: FeatureSettings) -> StoredFeatures | None:
    if (sample := builder.sample_feature_file()) is None:
        return None
    stored = StoredFeatures(settings)
    stored.read(sample)  # A shape that does not fit fails here, before the long work.
    return stored


def _specify(dataset: Dataset, extractor: FeatureSource, max_length: int) -> ModelSpec:
    captions = [text for record in dataset.splits["train"].records for text in record.captions]
    if cut := sum(len(split_words(text)) > max_length - 2 for text in captions):
        message = (
            "%d of %d training captions are cut to %d words. Raise data.max_length to keep them."
        )
        logger.warning(message, cut, len(captions), max_length - 2)
    return ModelSpec(
        vocabulary=Vocabulary.from_captions(captions),
        taxonomy=dataset.taxonomy,
        labeller=dataset.labeller,
        max_length=max_length,
        feature_shape=extractor.feature_shape,
        extractor=extractor.identity,
    )


def _train(
    settings: Settings, run: RunFolder, dataset: Dataset, features: FeatureCache, spec: ModelSpec
) -> None:
    model = build_model(settings.model, settings.loss, spec.taxonomy, len(spec.vocabulary))
    held_out = dataset.splits["validation"].records
    if not held_out:
        logger.warning("There are no validation pairs, so the last checkpoint will be tested.")

    def batches(steps: range) -> Iterator[Batch]:
        return training_batches(
            dataset.splits["train"].records,
            features,
            spec,
            steps=steps,
            batch_size=settings.train.batch_size,
            seed=settings.seed,
            sharding=devices.by_batch(),
        )

    def validate(params: Any) -> dict[str, float]:
        if not held_out:
            return {}
        size = settings.eval.batch_size
        return caption_split(
            model, params, spec, held_out, features, batch_size=size
        ).quick_scores()

    train(model, spec, settings, run, batches, validate)


def _score(
    run: RunFolder,
    trained: TrainedModel,
    name: str,
    records: Sequence[Record],
    features: FeatureCache,
    beam_size: int,
) -> Outcome:
    logger.info("Captioning %d pairs with the checkpoint of step %d.", len(records), trained.step)
    captioned = caption_split(
        trained.model,
        trained.params,
        trained.spec,
        records,
        features,
        batch_size=trained.settings.eval.batch_size,
        beam_size=beam_size,
    )
    files.write_json(run.predictions(name), captioned.to_json())
    results = {
        **(files.read_json(run.results) if run.results.exists() else {}),
        "parameters": count_parameters(trained.params),
        "vocabulary_size": len(trained.spec.vocabulary),
        "step": trained.step,
        name: captioned.results(),
    }
    files.write_json(run.results, results)
    return Outcome(name, captioned, results)
