"""Scores a trained run on one split, and writes the predictions and results into its folder."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.datasets.records import Dataset
from medic_jax.datasets.synthetic.builder import recover_changes
from medic_jax.errors import UserError
from medic_jax.evaluation import leak
from medic_jax.evaluation.baseline import nearest_records
from medic_jax.evaluation.metrics import WITHOUT_JAVA
from medic_jax.evaluation.splits import CaptionedSplit, caption_split, copy_captions
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.calibrate import BestValidation, fit_calibration, with_confidence
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.inputs.scaled import scale_dataset
from medic_jax.inputs.sources import open_stored
from medic_jax.io import files
from medic_jax.io.scaling import Scaling
from medic_jax.models.parameters import count_parameters
from medic_jax.report import ScoredRun
from medic_jax.runtime import devices, hosts
from medic_jax.storage import upgrade
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import MovedFiles, TrainedModel

logger = logging.getLogger(__name__)


def evaluate_run(workdir: Path, trial: Trial, moved: MovedFiles = MovedFiles()) -> ScoredRun:
    """Scores a run's best checkpoint."""
    run = RunFolder(workdir)
    trained = TrainedModel.read(run, moved)
    if trial.router_noise and trained.model.medic is None:
        raise UserError(f"{workdir} has no MEDIC, and so no router to add noise to.")
    if trial.label_leak:
        leak.check_auditable(trained.settings.model, trained.spec.taxonomy)
    with run.claim():
        return assess(run, trained, *_open_data(run, trained, trial.split), trial)


def reopen_run(workdir: Path, split: str = "test", moved: MovedFiles = MovedFiles()) -> ScoredRun:
    """Captions `split` with a run's best checkpoint, and scores it unless stored scores hold."""
    run = RunFolder(workdir)
    trained = TrainedModel.read(run, moved)
    dataset, features = _open_data(run, trained, split)
    results = run.read_results(trained.step)
    is_scored = split in results and run.references(split).exists()
    # An imported model's scores may be of any pairs.
    if not is_scored or run.is_imported() or _edited_splits(run, trained, dataset, split):
        with run.claim():
            return assess(run, trained, dataset, features, Trial(split))
    captioned = _caption(trained, dataset, features, Trial(split))
    captioned = with_confidence(captioned, trained.calibration, features)
    results[split] = upgrade.results(results[split], captioned.results(metrics=()))
    images = dataset.splits[split].images
    return ScoredRun(run, trained, captioned, images, features, results, split)


def _open_data(run: RunFolder, trained: TrainedModel, split: str) -> tuple[Dataset, FeatureCache]:
    """Loads a run's dataset, and extracts the features that scoring `split` needs."""
    settings = trained.settings
    devices.warn_if_gpu_is_idle()
    builder = _find_data(settings.data)
    if not builder.count(split):
        raise UserError(f"The {split} split has no pairs. Choose another with --split.")
    stored = open_stored(builder.sample_feature_file(), settings)
    if stored and not trained.spec.extractor.get("stored"):
        raise UserError(
            f"{builder.settings.source} holds .npy features, but the run was trained on images, "
            "whose features need not be the same. Give the images with --source."
        )
    if stored:
        trained.check_features(stored.feature_shape)
    features = FeatureCache(stored or trained.load_extractor())
    scaling = Scaling.from_json(trained.spec.scaling)
    dataset = scale_dataset(load_dataset(builder, settings.seed), scaling)
    dataset = align_dataset(dataset, settings.features)
    if not dataset.splits[split].records:
        cause = "data.leave_out empties" if settings.data.leave_out else "Unreadable images empty"
        raise UserError(f"{cause} the {split} split. Choose another with --split.")
    run.check_pairs(split, dataset.splits[split])
    needed = (split, "train") if settings.eval.baseline and hosts.is_first() else (split,)
    features.require_space(dataset.splits[name].images for name in needed)
    for name in needed:
        features.add(dataset.splits[name].images, settings.features.batch_size, name)
    hosts.meet()
    return dataset, features


def _find_data(settings: DataSettings) -> PairBuilder:
    """Opens a run's source. If that fails, the error names the flag for files that have moved."""
    remedy = "If it has moved, give its new path to `medic eval` or `medic report` with"
    if settings.types_file and not Path(settings.types_file).exists():
        raise UserError(f"The run's type file, {settings.types}, is not there. {remedy} --types.")
    try:
        return get_builder(settings)
    except UserError as error:
        if not settings.source:
            raise
        is_there = Path(settings.source).exists()
        cause = f"cannot be used: {error}\n" if is_there else "is not there. "
        raise UserError(f"The run's data, {settings.source}, {cause}{remedy} --source.") from error


def _references(
    run: RunFolder, trained: TrainedModel, dataset: Dataset, split: str
) -> dict[str, Any]:
    records = dataset.splits[split].records
    references = CaptionedSplit(trained.spec, records, []).references_json()
    if run.is_imported():  # A trained run's `model.json` identifies its images instead.
        references["info"] = {"images": files.fingerprint([(r.before, r.after) for r in records])}
    return references


def _edited_splits(
    run: RunFolder, trained: TrainedModel, dataset: Dataset, split: str
) -> list[str]:
    """Returns the splits whose captions or types are not those that they were scored against."""
    names = {split} if run.is_imported() else set(dataset.splits)
    if trained.settings.data.discovers_types and split != "train":
        names.discard("train")  # Training relabels it, and `eval` does not.

    def is_edited(name: str) -> bool:
        try:
            stored = files.read_json(run.references(name))
        except UserError:
            return run.references(name).exists()
        current = _references(run, trained, dataset, name)
        return files.fingerprint(upgrade.references(stored, current)) != files.fingerprint(current)

    return sorted(filter(is_edited, names))


def calibrate(
    trained: TrainedModel, dataset: Dataset, features: FeatureCache, best: BestValidation
) -> TrainedModel:
    """Calibrates a model that is not yet, if there are validation pairs. `assess` stores it."""
    if hosts.from_first(bool(trained.calibration)) or not dataset.splits["validation"].records:
        return trained
    is_greedy = trained.settings.eval.beam_size == 1  # As validation is during training.
    if is_greedy and (reused := best.captions_of(trained.params)):
        captioned = _with_scenes(reused, trained.settings.data, "validation")
    else:
        captioned = _caption(trained, dataset, features, Trial("validation"))
    return _calibrated(trained, captioned, features)


def _calibrated(
    trained: TrainedModel, captioned: CaptionedSplit, features: FeatureCache
) -> TrainedModel:
    if not hosts.is_first():
        return trained
    return dataclasses.replace(
        trained, calibration=fit_calibration(captioned, features, trained.step)
    )


def assess(
    run: RunFolder, trained: TrainedModel, dataset: Dataset, features: FeatureCache, trial: Trial
) -> ScoredRun:
    """Captions and scores a split. Scoring the validation split also calibrates the confidence."""
    settings, split = trained.settings, dataset.splits[trial.split]
    if trial.beam_size == settings.eval.beam_size:
        trial = dataclasses.replace(trial, beam_size=0)
    name = trial.name

    captioned = _caption(trained, dataset, features, trial)
    if not hosts.is_first():  # The first host has every caption, and scores them alone.
        return ScoredRun(run, trained, captioned, split.images, features, {}, name)
    if trial == Trial("validation"):
        trained = _calibrated(trained, captioned, features)
    captioned = with_confidence(captioned, trained.calibration, features)
    if not trained.is_fallback:  # A fallback must not overwrite the best checkpoint's scores.
        if run.results.exists() and not run.read_results(trained.step):
            run.clear_scores()
        if trained.calibration:
            trained.calibration.write(run.calibration)
        for edited in _edited_splits(run, trained, dataset, trial.split):
            run.drop_scores(edited)
        references = _references(run, trained, dataset, trial.split)
        files.write_json(run.predictions(name), captioned.to_json())
        files.write_json(run.references(trial.split), references)
    scored = captioned.results((*WITHOUT_JAVA, "METEOR") if settings.eval.meteor else WITHOUT_JAVA)
    scored["skipped"] |= {"SPICE": "Only `medic score --spice_jars=DIR` computes it."}
    if not settings.eval.meteor:
        scored["skipped"] |= {"METEOR": "eval.meteor is off."}
    unnamed_types = run.is_imported() and set(trained.spec.taxonomy.changes).isdisjoint(
        dataset.taxonomy.names
    )
    if unnamed_types or settings.data.discovers_types:
        scored["router_type_accuracy"] = None  # Its experts do not have the true types' names.
    if settings.eval.baseline and trial.split != "train":
        nearest = nearest_records(split.records, dataset.splits["train"].records, features)
        copied = copy_captions(trained.spec, split.records, nearest)
        scored["baseline"] = dataclasses.replace(copied, scenes=captioned.scenes).overall()
    results = {
        **run.read_results(trained.step),
        "parameters": count_parameters(trained.params),
        "vocabulary_size": len(trained.spec.vocabulary),
        "step": trained.step,
        name: scored,
    }
    if not trained.is_fallback:
        files.write_json(run.results, results)
    return ScoredRun(run, trained, captioned, split.images, features, results, name)


def _caption(
    trained: TrainedModel, dataset: Dataset, features: FeatureCache, trial: Trial
) -> CaptionedSplit:
    records = dataset.splits[trial.split].records
    logger.info("Captioning %d pairs with the checkpoint of step %d.", len(records), trained.step)

    def caption(variables: Mapping[str, Any]) -> CaptionedSplit:
        return caption_split(
            trained.model.with_router_noise(trial.router_noise),
            variables,
            trained.spec,
            records,
            features,
            batch_size=trained.settings.eval.batch_size,
            beam_size=trial.beam_size or trained.settings.eval.beam_size,
        )

    if trial.label_leak:
        logger.warning(leak.WARNING)
        captioned = leak.caption_with_labels(caption, trained.variables)
    else:
        captioned = caption(trained.variables)
    return _with_scenes(captioned, trained.settings.data, trial.split)


def _with_scenes(captioned: CaptionedSplit, data: DataSettings, split: str) -> CaptionedSplit:
    if data.name != "synthetic" or not hosts.is_first():
        return captioned
    scenes = recover_changes(data.synthetic, split, captioned.records)
    if lost := len(captioned.records) - len(scenes):
        logger.warning(
            "%d %s scenes come out differently here than where they were rendered, so only a "
            "reference counts as a right caption of them.",
            lost,
            split,
        )
    return dataclasses.replace(captioned, scenes=scenes)
