"""A whole run: prepare, extract, train, validate, test and report."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from medic_jax.captioning.familiarity import Familiar
from medic_jax.config.checks import flatten
from medic_jax.config.resumable import PATHS
from medic_jax.config.settings import Settings
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.datasets.records import Dataset
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import caption_split
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.evaluate import assess
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.batches import training_batches
from medic_jax.inputs.device_features import DeviceFeatures
from medic_jax.inputs.feature_cache import FeatureCache, FeatureSource
from medic_jax.inputs.placement import keep_on_device
from medic_jax.inputs.sources import open_image_reader, open_stored
from medic_jax.io.files import fingerprint
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import Batch
from medic_jax.models.spec import ModelSpec
from medic_jax.report import ScoredRun, write_report
from medic_jax.runtime import devices, hosts
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.storage.trained_pairs import record_trained_pairs
from medic_jax.training import forecast
from medic_jax.training.initial_model import InitialModel
from medic_jax.training.learner import Learner
from medic_jax.training.loop import train

logger = logging.getLogger(__name__)

# A shorter run is over too soon for a forecast to be worth its steps.
FORECAST_FROM_STEPS = 100


def run_experiment(settings: Settings, workdir: Path) -> ScoredRun:
    """Does whatever of the run in `workdir` is still to do, and scores it on the test split.

    On several hosts, all call this, and only the first one's outcome holds the scores.
    """
    # Whatever can fail quickly comes before the long work.
    run = RunFolder(workdir)
    alike = {key: value for key, value in flatten(settings).items() if key not in PATHS}
    hosts.require_same(alike, "Run the same command on every host.")
    if hosts.is_first():
        run.check_settings(settings)
    devices.warn_if_gpu_is_idle()
    devices.check_batch_size(settings.train.batch_size)
    builder = get_builder(settings.data)
    if not builder.count("test"):
        raise UserError(f"{settings.data.source} has no complete test pair to score a run on.")
    extractor = open_stored(builder.sample_feature_file(), settings) or open_image_reader(settings)
    ancestor = InitialModel.load(settings) if settings.train.start_from else None

    with run.claim():
        dataset = align_dataset(load_dataset(builder, settings.seed), settings.features)
        features = FeatureCache(extractor)
        if settings.data.discovers_types:
            from medic_jax.training.discovered_types import discover_types  # Slow to import.

            dataset = discover_types(run, dataset, features, settings.features.batch_size)
        spec = _specify(dataset, extractor, settings)
        spec = ancestor.grow(spec) if ancestor else spec
        _begin(run, settings, spec, dataset, ancestor)
        learner = Learner.build(settings, spec, ancestor)
        features.require_space(split.images for split in dataset.splits.values())
        trained_steps = hosts.from_first(run.saved_steps())
        if not trained_steps and settings.train.steps >= FORECAST_FROM_STEPS:
            _forecast(learner, settings, dataset, extractor, features)
        for name, split in dataset.splits.items():
            features.add(split.images, settings.features.batch_size, name)
        # The mean colour of a picture says too little of it.
        if hosts.is_first() and "pixels" not in spec.extractor:
            Familiar.measure(_training_images(dataset), features.read).write(run.familiar)
        on_device = trained_steps < settings.train.steps and _fits(
            learner, settings, dataset, features
        )
        hosts.meet()  # With a cache on each host, one may finish extracting long after another.
        _train(learner, settings, run, dataset, features, on_device=on_device)
        del learner  # Its frozen weights may be most of the memory.
        scored = assess(run, TrainedModel.load(workdir), dataset, features, Trial())
        if hosts.is_first():
            write_report(scored)
        return scored


def _begin(
    run: RunFolder,
    settings: Settings,
    spec: ModelSpec,
    dataset: Dataset,
    ancestor: InitialModel | None,
) -> None:
    """Records the run, and makes sure that every host has its data and sees its folder."""
    digest = ancestor.digest() if ancestor else None
    if jax.process_count() > 1:
        facts = {
            f"the {name} pairs": fingerprint([dataclasses.astuple(r) for r in split.records])
            for name, split in dataset.splits.items()
        }
        facts["the extractor or the vocabulary"] = fingerprint(spec.to_json())
        facts["the weights of train.start_from"] = digest or ""
        hosts.require_same(facts, "Give every host the same data and weights.")
    if hosts.is_first():
        run.begin(settings, spec, dataset, digest)
        record_trained_pairs(run, dataset, settings.train.start_from)
    hosts.require_shared(run.config)


def _specify(dataset: Dataset, extractor: FeatureSource, settings: Settings) -> ModelSpec:
    captions = [text for record in dataset.splits["train"].records for text in record.captions]
    vocabulary = get_backbone(settings.model.backbone).new_tokenizer(
        settings.model, captions, sentences=dataset.taxonomy.multi_change
    )
    max_length = settings.data.max_length
    if cut := sum(vocabulary.length(caption) > max_length for caption in captions):
        message = (
            "%d of %d training captions are cut to %d tokens. Raise data.max_length to keep them."
        )
        logger.warning(message, cut, len(captions), max_length - 2)
    return ModelSpec(
        vocabulary=vocabulary,
        taxonomy=dataset.taxonomy,
        labeller=dataset.labeller,
        max_length=max_length,
        feature_shape=extractor.feature_shape,
        extractor=extractor.identity,
    )


def _forecast(
    learner: Learner,
    settings: Settings,
    dataset: Dataset,
    extractor: FeatureSource,
    features: FeatureCache,
) -> None:
    logger.info("Compiling the train step, and timing it.")
    training = settings.train.steps * forecast.seconds_per_step(learner, settings.train.batch_size)
    extraction, size = 0.0, settings.features.batch_size
    if missing := sum(len(features.missing(split.images)) for split in dataset.splits.values()):
        sample = next(iter(dataset.splits["train"].images.values()))
        seconds = forecast.seconds_per_call(
            lambda: extractor(np.stack([extractor.load(sample) for _ in range(size)]))
        )
        extraction = missing / size * seconds
    logger.info(
        "Expected time: %s for features and %s%s for %d steps, plus validation.",
        forecast.in_words(extraction),
        "at most " if settings.train.patience else "",
        forecast.in_words(training),
        settings.train.steps,
    )


def _training_images(dataset: Dataset) -> list[str]:
    pairs = dataset.splits["train"].records
    return list(dict.fromkeys(digest for pair in pairs for digest in (pair.before, pair.after)))


def _fits(learner: Learner, settings: Settings, dataset: Dataset, features: FeatureCache) -> bool:
    return keep_on_device(
        settings.train.features_on_device,
        len(_training_images(dataset)) * features.row_bytes,
        lambda: forecast.trial_step(learner, settings.train.batch_size)(),
    )


def _train(
    learner: Learner,
    settings: Settings,
    run: RunFolder,
    dataset: Dataset,
    features: FeatureCache,
    *,
    on_device: bool,
) -> None:
    held_out = dataset.splits["validation"].records
    if not held_out:
        logger.warning("There are no validation pairs, so the last checkpoint will be tested.")
    source = DeviceFeatures(features, _training_images(dataset)) if on_device else features

    def batches(steps: range) -> Iterator[Batch]:
        return training_batches(
            dataset.splits["train"].records,
            source,
            learner.spec,
            steps=steps,
            batch_size=settings.train.batch_size,
            seed=settings.seed,
            sharding=devices.by_batch(),
        )

    def validate(params: Any) -> dict[str, float]:
        if not held_out:
            return {}
        size, variables = settings.eval.batch_size, {**learner.frozen, "params": params}
        return caption_split(
            learner.model, variables, learner.spec, held_out, features, batch_size=size
        ).quick_scores()

    train(learner, settings, run, batches, validate)
