"""A run of the model for photographs: generate, extract, train, calibrate and test."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from medic_jax.captioning.interface import Options, Pictures
from medic_jax.captioning.result import Result
from medic_jax.config.settings import Settings
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.datasets.photos.builder import read_pair
from medic_jax.evaluation.confidence import confidence_measures
from medic_jax.experiment.run import check_settings
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.io import files
from medic_jax.models.locator import Batch, Locator
from medic_jax.models.parameters import count_parameters
from medic_jax.models.spec import ModelSpec
from medic_jax.photos.examples import Batches, Examples, PairFeatures
from medic_jax.photos.judging import CRITERION, Judge, Verdict, summarise
from medic_jax.photos.model import PhotoModel
from medic_jax.runtime import hosts
from medic_jax.runtime.progress import progress_bar
from medic_jax.storage.calibration import Calibration
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import MovedFiles, TrainedLocator
from medic_jax.text.taxonomy import PHOTOS
from medic_jax.text.vocabulary import Vocabulary
from medic_jax.training.learner import Learner
from medic_jax.training.loop import train_loop
from medic_jax.training.metrics_log import Callback
from medic_jax.training.optimizer import build_schedule
from medic_jax.vision.extractor import Extractor


def run_photos(
    settings: Settings, workdir: Path, callback: Callback | None = None
) -> dict[str, Any]:
    """Starts or resumes the run in `workdir`. The first host returns its `results.json`."""
    run = RunFolder(workdir)
    check_settings(run, settings)
    builder = get_builder(settings.data)
    with run.claim():
        train_photos(settings, run, builder, callback)
        return _calibrate_and_test(run, builder) if hosts.is_first() else {}


def train_photos(
    settings: Settings, run: RunFolder, builder: PairBuilder, callback: Callback | None = None
) -> None:
    """Generates the pairs and extracts their features, unless they are cached, and trains."""
    wanted = settings.features
    source = PairFeatures(Extractor(wanted.extractor, wanted.weights, wanted.image_size))
    dataset = load_dataset(builder)
    spec = ModelSpec(Vocabulary(()), PHOTOS, "", 0, source.feature_shape, source.identity)
    if hosts.is_first():
        run.begin(settings, spec, dataset)
    features, batches = FeatureCache(source), {}
    for name in ("train", "validation"):
        examples = Examples(builder.as_data_source(name), dataset.splits[name].records)
        features.add(examples, wanted.batch_size, name)
        batches[name] = Batches(examples, features, settings.train.batch_size, settings.seed)
    hosts.meet()
    learner = Learner.build(settings, spec)
    schedule = build_schedule(settings.optimizer, settings.train.steps)
    validate = _validator(learner, batches["validation"])
    train_loop(learner, settings.train, schedule, run, batches["train"], validate, callback)


def evaluate_photos(workdir: Path, split: str, moved: MovedFiles) -> dict[str, Any]:
    """Scores a finished run on one split of its generated pairs."""
    run = RunFolder(workdir)
    trained = TrainedLocator.read(run, moved)
    builder = get_builder(trained.settings.data)
    run.check_pairs(split, load_dataset(builder).splits[split])
    return _score(run, trained, builder, split)


def _validator(learner: Learner, batches: Batches) -> Callable[[Any], dict[str, float]]:
    def validate(params: Any) -> dict[str, float]:
        terms = [_losses(learner.model, params, batch) for batch in batches.in_order()]
        return {"loss": float(np.mean([learner.objective(x) for x in terms]))}

    return validate


@functools.partial(jax.jit, static_argnums=0)
def _losses(model: Locator, params: Any, batch: Batch) -> Any:
    result: Any = model.apply({"params": params}, batch, train=False)
    return result.losses


def _calibrate_and_test(run: RunFolder, builder: PairBuilder) -> dict[str, Any]:
    trained = TrainedLocator.read(run)
    if not trained.calibration:
        results, verdicts = _caption(trained, builder, "validation")
        right = [verdict.sentence_accuracy[0] for verdict in verdicts]
        calibration = Calibration.fit([x.signals for x in results], right, CRITERION, trained.step)
        calibration.write(run.calibration)
        trained = dataclasses.replace(trained, calibration=calibration)
    stored = run.read_results(trained.step)
    return stored if "test" in stored else _score(run, trained, builder, "test")


def _score(
    run: RunFolder, trained: TrainedLocator, builder: PairBuilder, split: str
) -> dict[str, Any]:
    results, verdicts = _caption(trained, builder, split)
    scores = summarise(verdicts)
    if trained.calibration:
        right = [verdict.sentence_accuracy[0] for verdict in verdicts]
        scores["confidence"] = confidence_measures([x.confidence or 0 for x in results], right)
    records = [{"image_id": f"{split}_{n}", **x.to_json()} for n, x in enumerate(results)]
    files.write_json(run.predictions(split), records)
    facts = {"parameters": count_parameters(trained.params), "step": trained.step}
    stored = {**run.read_results(trained.step), **facts, split: scores}
    files.write_json(run.results, stored)
    return stored


def _caption(
    trained: TrainedLocator, builder: PairBuilder, split: str
) -> tuple[list[Result], list[Verdict]]:
    """Captions the pairs just as a user's are, so with no help from their homography."""
    model, judge, results, verdicts = PhotoModel(trained), Judge(), [], []
    with progress_bar(f"Captioning {split}", builder.count(split), "pair") as bar:
        for pair in map(read_pair, builder.as_data_source(split)):
            before, after = map(Image.fromarray, pair.pictures)
            results.append(model(Pictures(before, after), Options()))
            verdicts.append(judge(pair, results[-1]))
            bar.update()
    return results, verdicts
