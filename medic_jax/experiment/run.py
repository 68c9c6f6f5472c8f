"""A whole run: prepare, extract, train, validate, test and report."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from medic_jax.captioning.familiarity import Familiar
from medic_jax.config.checks import flatten
from medic_jax.config.settings import ModelSettings, Role, Settings, TrainSettings, keys_with
from medic_jax.datasets.loading import get_builder, load_dataset, with_swapped_pairs
from medic_jax.datasets.records import SWAPPED, Dataset, Record
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import caption_split
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.calibrate import BestValidation
from medic_jax.experiment.evaluate import assess, calibrate
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.batches import training_batches, training_order
from medic_jax.inputs.device_features import DeviceFeatures
from medic_jax.inputs.feature_cache import FeatureCache, FeatureSource
from medic_jax.inputs.placement import keep_on_device
from medic_jax.inputs.scaled import choose_scaling, scale_dataset
from medic_jax.inputs.sources import open_image_reader, open_stored
from medic_jax.io.files import fingerprint
from medic_jax.io.scaling import Scaling
from medic_jax.models.backbones import get_backbone
from medic_jax.models.captioner import Batch
from medic_jax.models.spec import ModelSpec
from medic_jax.report import ScoredRun, write_report
from medic_jax.runtime import devices, hosts
from medic_jax.runtime.allocator import return_compiler_memory
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.storage.trained_pairs import record_trained_pairs
from medic_jax.text.vocabulary import Vocabulary
from medic_jax.training import forecast
from medic_jax.training.initial_model import InitialModel
from medic_jax.training.learner import Learner
from medic_jax.training.loop import train_loop
from medic_jax.training.metrics_log import Callback
from medic_jax.training.optimizer import build_schedule
from medic_jax.training.self_critical import Critic

logger = logging.getLogger(__name__)

# A shorter run gets no time estimate, which costs a few extra train steps.
FORECAST_FROM_STEPS = 100


def run_experiment(
    settings: Settings, workdir: Path, callback: Callback | None = None
) -> ScoredRun:
    """Starts or resumes the run in `workdir`, and scores it on the test split.

    On several hosts, all call this, and only the first one's result holds the scores.
    The first host calls `callback(step, metrics)` for each line that it adds to `metrics.jsonl`.
    """
    return_compiler_memory()
    # Check and open whatever can fail quickly.
    run = RunFolder(workdir)
    check_settings(run, settings)
    wanted = Scaling().override(settings.features.bands, settings.features.value_range)
    builder = get_builder(settings.data)
    if not builder.count("test"):
        raise UserError(f"{settings.data.source} has no complete test pair to score a run on.")
    extractor = open_stored(builder.sample_feature_file(), settings) or open_image_reader(settings)
    initial = InitialModel.load(settings) if settings.train.start_from else None

    with run.claim():
        # Prepare the data.
        dataset = with_swapped_pairs(load_dataset(builder, settings.seed), builder)
        if builder.unreadable and not dataset.splits["test"].records:
            raise UserError("No test pair is left to score a run on. Replace the images above.")
        resumed = run.read_spec(settings.model) if run.saved_steps() else None
        scaling = _scaling(dataset, wanted, resumed, initial)
        dataset = align_dataset(scale_dataset(dataset, scaling), settings.features)
        features = FeatureCache(extractor)
        if settings.data.discovers_types:
            from medic_jax.training.discovered_types import discover_types  # scikit-learn is slow.

            dataset = discover_types(run, dataset, features, settings.features.batch_size)

        # Build the model.
        spec = _model_spec(dataset, extractor, settings.model, settings.data.max_length)
        spec = dataclasses.replace(spec, scaling=scaling.to_json())
        spec = _with_stored_vocabulary(initial.grow(spec) if initial else spec, resumed)
        _record_run(run, settings, spec, dataset, initial)
        learner = Learner.build(settings, spec, initial)

        # Extract the features.
        features.require_space(split.images for split in dataset.splits.values())
        trained_steps = hosts.from_first(run.saved_steps())
        if not trained_steps and settings.train.steps >= FORECAST_FROM_STEPS:
            extraction = _extraction_seconds(
                dataset, extractor, features, settings.features.batch_size
            )
            forecast.announce(learner, settings.train, extraction)
        _extract_features(run, dataset, features, spec, settings.features.batch_size)

        # Train, and validate at each checkpoint.
        source: FeatureCache | DeviceFeatures = features
        if trained_steps < settings.train.steps:
            source = _place_features(learner, dataset, features, settings.train)
        best = BestValidation()
        train_loop(
            learner,
            settings.train,
            build_schedule(settings.optimizer, settings.train.steps),
            run,
            _batches(dataset, source, spec, settings.train.batch_size, settings.seed),
            _validator(learner, dataset, features, settings.eval.batch_size, best),
            callback,
            _critic(learner, dataset, settings),
        )
        del learner, source  # Frozen weights and features may fill most of the device's memory.

        # Calibrate and test the best checkpoint, and write the report.
        trained = calibrate(TrainedModel.load(workdir), dataset, features, best)
        scored = assess(run, trained, dataset, features, Trial())
        if hosts.is_first():
            write_report(scored)
        return scored


def check_settings(run: RunFolder, settings: Settings) -> None:
    shared = {
        key: value
        for key, value in flatten(settings).items()
        if key not in keys_with(Role.PATH, Role.WEIGHTS)
    }
    hosts.require_same(shared, "Run the same command on every host.")
    if hosts.is_first():
        run.check_settings(settings)
    devices.warn_if_gpu_is_idle()
    devices.check_batch_size(settings.train.batch_size)


def _scaling(
    dataset: Dataset, wanted: Scaling, resumed: ModelSpec | None, initial: InitialModel | None
) -> Scaling:
    """Chooses how scientific images become 8-bit ones. A resumed run keeps its choice."""
    if resumed:
        return Scaling.from_json(resumed.scaling)
    return choose_scaling(
        dataset, wanted, Scaling.from_json(initial.spec.scaling if initial else {})
    )


def _model_spec(
    dataset: Dataset, extractor: FeatureSource, model: ModelSettings, max_length: int
) -> ModelSpec:
    captions = [text for record in dataset.splits["train"].records for text in record.captions]
    vocabulary = get_backbone(model.backbone).new_tokenizer(
        model, captions, sentences=dataset.taxonomy.multi_change
    )
    if truncated := sum(vocabulary.length(caption) > max_length for caption in captions):
        message = (
            "%d of %d training captions are cut to %d tokens. Raise data.max_length to keep them."
        )
        logger.warning(message, truncated, len(captions), max_length - 2)
    return ModelSpec(
        vocabulary=vocabulary,
        taxonomy=dataset.taxonomy,
        labeller=dataset.labeller,
        max_length=max_length,
        feature_shape=extractor.feature_shape,
        extractor=extractor.identity,
    )


def _with_stored_vocabulary(spec: ModelSpec, resumed: ModelSpec | None) -> ModelSpec:
    """A resumed run splits captions as it always has, even if a new run would clean them."""
    if resumed and isinstance(spec.vocabulary, Vocabulary) and spec.vocabulary.cleans:
        return dataclasses.replace(spec, vocabulary=resumed.vocabulary)
    return spec


def _record_run(
    run: RunFolder,
    settings: Settings,
    spec: ModelSpec,
    dataset: Dataset,
    initial: InitialModel | None,
) -> None:
    """Checks that every host has the same data, and then writes the run's config and model."""
    digest = initial.digest() if initial else None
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


def _extraction_seconds(
    dataset: Dataset, extractor: FeatureSource, features: FeatureCache, batch_size: int
) -> float:
    missing = len(features.missing(x for split in dataset.splits.values() for x in split.images))
    if not missing:
        return 0.0
    sample = next(iter(dataset.splits["train"].images.values()))
    seconds = forecast.seconds_per_call(
        lambda: extractor(np.stack([extractor.load(sample) for _ in range(batch_size)]))
    )
    return missing / batch_size * seconds


def _extract_features(
    run: RunFolder, dataset: Dataset, features: FeatureCache, spec: ModelSpec, batch_size: int
) -> None:
    for name, split in dataset.splits.items():
        features.add(split.images, batch_size, name)
    # A backbone that reads pixels has no features to measure familiarity on.
    if hosts.is_first() and "pixels" not in spec.extractor:
        Familiar.measure(_training_pairs(dataset), features.read).write(run.familiar)
    hosts.meet()  # With a cache on each host, one may finish extracting long after another.


def _place_features(
    learner: Learner, dataset: Dataset, features: FeatureCache, settings: TrainSettings
) -> FeatureCache | DeviceFeatures:
    """Copies the training features to the device, if they fit there beside a train step."""
    images, size = _training_images(dataset), settings.batch_size
    fits = keep_on_device(
        settings.features_on_device,
        len(images) * features.row_bytes,
        lambda: (
            learner.step_bytes(size, self_critical=settings.self_critical_steps > 0)
            or forecast.trial_step(learner, size)()
        ),
    )
    return DeviceFeatures(features, images) if fits else features


def _training_pairs(dataset: Dataset) -> list[tuple[str, str]]:
    return [(x.before, x.after) for x in (*dataset.splits["train"].records, *_swapped(dataset))]


def _training_images(dataset: Dataset) -> list[str]:
    return list(dict.fromkeys(digest for pair in _training_pairs(dataset) for digest in pair))


def _swapped(dataset: Dataset) -> tuple[Record, ...]:
    return dataset.splits[SWAPPED].records if SWAPPED in dataset.splits else ()


def _batches(
    dataset: Dataset, source: FeatureCache | DeviceFeatures, spec: ModelSpec, size: int, seed: int
) -> Callable[[range], Iterator[Batch]]:
    records, sharding = dataset.splits["train"].records, devices.by_batch()
    return lambda steps: training_batches(
        records,
        source,
        spec,
        steps=steps,
        batch_size=size,
        seed=seed,
        sharding=sharding,
        swapped=_swapped(dataset),
    )


def _critic(learner: Learner, dataset: Dataset, settings: Settings) -> Critic | None:
    if not settings.train.self_critical_steps:
        return None
    records = dataset.splits["train"].records
    order = training_order(records, settings.train.batch_size, settings.seed)
    return Critic(learner, records, order)


def _validator(
    learner: Learner,
    dataset: Dataset,
    features: FeatureCache,
    batch_size: int,
    best: BestValidation,
) -> Callable[[Any], dict[str, float]]:
    if not (records := dataset.splits["validation"].records):
        logger.warning("There are no validation pairs, so the last checkpoint will be tested.")
        return lambda params: {}

    def validate(params: Any) -> dict[str, float]:
        variables = {**learner.frozen, "params": params}
        captioned = caption_split(
            learner.model, variables, learner.spec, records, features, batch_size=batch_size
        )
        scores = captioned.quick_scores()
        best.offer(params, captioned, scores["CIDEr"])
        return scores

    return validate
