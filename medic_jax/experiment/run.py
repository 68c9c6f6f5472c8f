"""A whole run: prepare, extract, train, validate, test and report.

`run_experiment` names the stages, and their functions follow it in the same order.
"""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from medic_jax.captioning.familiarity import Familiar
from medic_jax.config.checks import flatten
from medic_jax.config.settings import ModelSettings, Role, Settings, TrainSettings, keys_with
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.records import SWAPPED, Dataset
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import caption_split
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.evaluate import assess, calibrate
from medic_jax.experiment.planning import hours
from medic_jax.experiment.run_data import RunData, open_data
from medic_jax.inputs.batches import training_batches, training_order
from medic_jax.inputs.device_features import DeviceFeatures
from medic_jax.inputs.pixel_store import FeatureStore
from medic_jax.inputs.placement import keep_on_device
from medic_jax.inputs.sources import open_image_reader, open_stored
from medic_jax.io.files import fingerprint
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
    builder = get_builder(settings.data)
    if not builder.count("test"):
        raise UserError(f"{settings.data.source} has no complete test pair to score a run on.")
    stored = open_stored(builder.sample_feature_file(), settings.features, settings.model)
    extractor = stored or open_image_reader(settings.features, settings.model)
    initial = InitialModel.load(settings) if settings.train.start_from else None

    with run.claim():
        # Prepare the data.
        resumed = run.read_spec(settings.model) if run.saved_steps() else None
        ancestor = initial.spec if initial else None
        data = open_data(builder, extractor, settings.features, settings.seed, resumed, ancestor)
        if builder.unreadable and not data.records("test"):
            raise UserError("No test pair is left to score a run on. Replace the images above.")
        if settings.data.discovers_types:
            from medic_jax.training.discovered_types import discover_types  # scikit-learn is slow.

            relabelled = discover_types(run, data.dataset, data.features, data.batch_size)
            data = dataclasses.replace(data, dataset=relabelled)

        # Fit the model's vocabulary and types to the data, and train it.
        spec = _model_spec(data, settings.model, settings.data.max_length, initial, resumed)
        _record_run(run, settings, spec, data.dataset, initial)
        _train(run, settings, spec, data, initial, callback)

        # Calibrate and test the best checkpoint, and write the report.
        trained = calibrate(TrainedModel.read(run), data)
        scored = assess(run, trained, data, Trial())
        if hosts.is_first():
            write_report(scored)
        return scored


def check_settings(run: RunFolder, settings: Settings) -> None:
    """Refuses settings that differ between hosts, or that the folder or the devices cannot take."""
    paths = ("plugins", *keys_with(Role.PATH, Role.WEIGHTS))
    shared = {key: value for key, value in flatten(settings).items() if key not in paths}
    shared |= {f"the code of {name}": x.code.digest for (_, name), x in settings.origins().items()}
    hosts.require_same(shared, "Run the same command on every host.")
    if hosts.is_first():
        run.check_settings(settings)
    devices.warn_if_gpu_is_idle()
    devices.check_batch_size(settings.train.batch_size, jax.device_count())


def _model_spec(
    data: RunData,
    model: ModelSettings,
    max_length: int,
    initial: InitialModel | None,
    resumed: ModelSpec | None,
) -> ModelSpec:
    """Returns all that the data decides about the model."""
    captions = [text for record in data.records("train") for text in record.captions]
    vocabulary = get_backbone(model.backbone).new_tokenizer(
        model, captions, sentences=data.dataset.taxonomy.multi_change
    )
    if truncated := sum(vocabulary.length(caption) > max_length for caption in captions):
        message = (
            "%d of %d training captions are cut to %d tokens. Raise data.max_length to keep them."
        )
        logger.warning(message, truncated, len(captions), max_length - 2)
    spec = ModelSpec(
        vocabulary=vocabulary,
        taxonomy=data.dataset.taxonomy,
        labeller=data.dataset.labeller,
        max_length=max_length,
        feature_shape=data.features.feature_shape,
        extractor=data.features.extractor.identity,
        scaling=data.scaling.to_json(),
    )
    if initial:
        spec = initial.grow(spec)
    # A resumed run keeps its asymmetric types, even if a new run would infer others.
    if resumed and resumed.taxonomy.names == spec.taxonomy.names:
        spec = dataclasses.replace(spec, taxonomy=resumed.taxonomy)
    # A resumed run splits captions as it always has, even if a new run would clean them.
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


def _train(
    run: RunFolder,
    settings: Settings,
    spec: ModelSpec,
    data: RunData,
    initial: InitialModel | None,
    callback: Callback | None,
) -> None:
    """Extracts the features and trains. Returning frees the device's memory for testing."""
    train, learner = settings.train, Learner.build(settings, spec, initial)
    trained_steps = hosts.from_first(run.saved_steps())
    if not trained_steps and train.steps >= FORECAST_FROM_STEPS:
        hours.announce(learner, train, data)

    data.extract(list(data.dataset.splits))
    # A model that reads pixels has no features to measure familiarity on.
    if hosts.is_first() and not spec.pixels:
        Familiar.measure(data.training_pairs(), data.features.read).write(run.familiar)
    hosts.meet()  # With a cache on each host, one may finish extracting long after another.
    source = _place_features(learner, data, train) if trained_steps < train.steps else data.features

    def batches(steps: range) -> Iterator[Batch]:
        return training_batches(
            data.records("train"),
            source,
            spec,
            steps=steps,
            batch_size=train.batch_size,
            seed=settings.seed,
            sharding=devices.by_batch(),
            swapped=data.records(SWAPPED),
        )

    def validate(params: Any) -> dict[str, float]:
        if not (records := data.records("validation")):
            return {}
        variables, size = {**learner.frozen, "params": params}, settings.eval.batch_size
        return caption_split(
            learner.model, variables, spec, records, data.features, batch_size=size
        ).quick_scores()

    if not data.records("validation"):
        logger.warning("There are no validation pairs, so the last checkpoint will be tested.")
    critic = None
    if train.self_critical_steps:
        order = training_order(data.records("train"), train.batch_size, settings.seed)
        critic = Critic(learner, data.records("train"), order)
    schedule = build_schedule(settings.optimizer, train.steps)
    train_loop(learner, train, schedule, run, batches, validate, callback, critic)


def _place_features(
    learner: Learner, data: RunData, settings: TrainSettings
) -> FeatureStore | DeviceFeatures:
    """Copies the training features to the device, if they fit there beside a train step."""
    images = list(dict.fromkeys(digest for pair in data.training_pairs() for digest in pair))
    fits = keep_on_device(
        settings.features_on_device,
        len(images) * data.features.row_bytes,
        lambda: (
            learner.step_bytes(settings.batch_size, self_critical=settings.self_critical_steps > 0)
            or learner.trial_step(settings.batch_size)()
        ),
    )
    return DeviceFeatures(data.features, images) if fits else data.features
