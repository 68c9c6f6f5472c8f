"""Scores a trained run on one split, and writes the predictions and results into its folder."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.settings import DataSettings, EvalSettings
from medic_jax.datasets.builder import PairBuilder
from medic_jax.datasets.loading import get_builder
from medic_jax.errors import UserError
from medic_jax.evaluation import leak
from medic_jax.evaluation.baseline import nearest_records
from medic_jax.evaluation.metrics import WITHOUT_JAVA
from medic_jax.evaluation.splits import CaptionedSplit, caption_split, copy_captions
from medic_jax.evaluation.trial import Trial
from medic_jax.experiment.calibrate import fit_calibration, with_confidence
from medic_jax.experiment.run_data import RunData, open_data
from medic_jax.experiment.stored_scores import edited_splits, store_captions
from medic_jax.inputs.sources import open_stored
from medic_jax.io import files
from medic_jax.models.parameters import count_parameters
from medic_jax.report import ScoredRun
from medic_jax.runtime import devices, hosts
from medic_jax.storage import upgrade
from medic_jax.storage.plugin_record import WITH_DATA
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import MovedFiles, TrainedModel

logger = logging.getLogger(__name__)


def calibrate(trained: TrainedModel, data: RunData) -> TrainedModel:
    """Calibrates a model that is not yet, if there are validation pairs. `assess` stores it."""
    if hosts.from_first(bool(trained.calibration)) or not data.records("validation"):
        return trained
    captioned = _caption(trained, data, Trial("validation"))
    if not hosts.is_first():
        return trained
    calibration = fit_calibration(captioned, data.features, trained.step)
    return dataclasses.replace(trained, calibration=calibration)


def assess(run: RunFolder, trained: TrainedModel, data: RunData, trial: Trial) -> ScoredRun:
    """Captions and scores a split. Scoring the validation split also calibrates the confidence."""
    if trial.beam_size == trained.settings.eval.beam_size:
        trial = dataclasses.replace(trial, beam_size=0)
    images = data.dataset.splits[trial.split].images
    captioned = _caption(trained, data, trial)
    if not hosts.is_first():  # The first host has every caption, and scores them alone.
        return ScoredRun(run, trained, captioned, images, data.features, {}, trial.name)
    if trial == Trial("validation"):
        calibration = fit_calibration(captioned, data.features, trained.step)
        trained = dataclasses.replace(trained, calibration=calibration)
    captioned = with_confidence(captioned, trained.calibration, data.features)
    if not trained.is_fallback:  # A fallback must not overwrite the best checkpoint's scores.
        store_captions(run, trained, data.dataset, captioned, trial)

    scores = _score(captioned, trained.settings.eval, data, trial.split)
    unnamed_types = run.is_imported() and set(trained.spec.taxonomy.changes).isdisjoint(
        data.dataset.taxonomy.names
    )
    if unnamed_types or trained.settings.data.discovers_types:
        scores["router_type_accuracy"] = None  # Its experts do not have the true types' names.
    results = {
        **run.read_results(trained.step),
        "parameters": count_parameters(trained.params),
        "vocabulary_size": len(trained.spec.vocabulary),
        "step": trained.step,
        trial.name: scores,
    }
    if not trained.is_fallback:
        files.write_json(run.results, results)
    return ScoredRun(run, trained, captioned, images, data.features, results, trial.name)


def _caption(trained: TrainedModel, data: RunData, trial: Trial) -> CaptionedSplit:
    records = data.records(trial.split)
    logger.info("Captioning %d pairs with the checkpoint of step %d.", len(records), trained.step)

    def caption(variables: Mapping[str, Any]) -> CaptionedSplit:
        return caption_split(
            trained.model.with_router_noise(trial.router_noise),
            variables,
            trained.spec,
            records,
            data.features,
            batch_size=trained.settings.eval.batch_size,
            beam_size=trial.beam_size or trained.settings.eval.beam_size,
        )

    if trial.label_leak:
        logger.warning(leak.WARNING)
        captioned = leak.caption_with_labels(caption, trained.variables)
    else:
        captioned = caption(trained.variables)
    judge = data.builder.judge(trial.split, records) if hosts.is_first() else None
    return dataclasses.replace(captioned, judge=judge)


def _score(
    captioned: CaptionedSplit, settings: EvalSettings, data: RunData, split: str
) -> dict[str, Any]:
    """Returns the split's entry in `results.json`."""
    scores = captioned.results((*WITHOUT_JAVA, "METEOR") if settings.meteor else WITHOUT_JAVA)
    scores["skipped"] |= {"SPICE": "Only `medic score --spice_jars=DIR` computes it."}
    if not settings.meteor:
        scores["skipped"] |= {"METEOR": "eval.meteor is off."}
    if settings.baseline and split != "train":
        nearest = nearest_records(captioned.records, data.records("train"), data.features)
        copied = copy_captions(captioned.spec, captioned.records, nearest)
        scores["baseline"] = dataclasses.replace(copied, judge=captioned.judge).overall()
    return scores


def evaluate_run(workdir: Path, trial: Trial, moved: MovedFiles = MovedFiles()) -> ScoredRun:
    """Scores a run's best checkpoint."""
    run = RunFolder(workdir)
    run.plugins.require(WITH_DATA)
    trained = TrainedModel.read(run, moved)
    if trial.router_noise and trained.model.medic is None:
        raise UserError(f"{workdir} has no MEDIC, and so no router to add noise to.")
    if trial.label_leak:
        leak.check_auditable(trained.settings.model, trained.spec.taxonomy)
    with run.claim():
        return assess(run, trained, _reopen_data(run, trained, trial.split), trial)


def reopen_run(workdir: Path, split: str = "test", moved: MovedFiles = MovedFiles()) -> ScoredRun:
    """Captions `split` with a run's best checkpoint, and scores it unless stored scores hold."""
    run = RunFolder(workdir)
    run.plugins.require(WITH_DATA)
    trained = TrainedModel.read(run, moved)
    data, results = _reopen_data(run, trained, split), run.read_results(trained.step)
    is_scored = split in results and run.references(split).exists()
    # An imported model's scores may be of any pairs.
    if not is_scored or run.is_imported() or edited_splits(run, trained, data.dataset, split):
        with run.claim():
            return assess(run, trained, data, Trial(split))
    captioned = _caption(trained, data, Trial(split))
    captioned = with_confidence(captioned, trained.calibration, data.features)
    results[split] = upgrade.results(results[split], captioned.results(metrics=()))
    images = data.dataset.splits[split].images
    return ScoredRun(run, trained, captioned, images, data.features, results, split)


def _reopen_data(run: RunFolder, trained: TrainedModel, split: str) -> RunData:
    """Opens a finished run's data, and extracts the features that scoring `split` needs."""
    settings = trained.settings
    devices.warn_if_gpu_is_idle()
    builder = _find_data(settings.data)
    if not builder.count(split):
        raise UserError(f"The {split} split has no pairs. Choose another with --split.")
    if stored := open_stored(builder.sample_feature_file(), settings.features, settings.model):
        if not trained.spec.extractor.get("stored"):
            raise UserError(
                f"{settings.data.source} holds .npy features, but the run was trained on images, "
                "whose features need not be the same. Give the images with --source."
            )
        trained.check_features(stored.feature_shape)
    extractor = stored or trained.load_extractor()
    data = open_data(builder, extractor, settings.features, settings.seed, trained.spec)
    if not data.records(split):
        cause = "data.leave_out empties" if settings.data.leave_out else "Unreadable images empty"
        raise UserError(f"{cause} the {split} split. Choose another with --split.")
    run.check_pairs(split, data.dataset.splits[split])
    data.extract([split, "train"] if settings.eval.baseline and hosts.is_first() else [split])
    hosts.meet()
    return data


def _find_data(settings: DataSettings) -> PairBuilder:
    """Opens a run's source. If that fails, the error names the flag for files that have moved."""
    remedy = "If it has moved, give its new path to `medic eval` or `medic report` with"
    if settings.types_file and not Path(settings.types_file).exists():
        raise UserError(f"The run's type file, {settings.types}, is not there. {remedy} --types.")
    if settings.root and not Path(settings.root).is_dir():
        raise UserError(f"The run's image folder, {settings.root}, is not there. {remedy} --root.")
    try:
        return get_builder(settings)
    except UserError as error:
        if not settings.source:
            raise
        is_there = Path(settings.source).exists()
        cause = f"cannot be used: {error}\n" if is_there else "is not there. "
        raise UserError(f"The run's data, {settings.source}, {cause}{remedy} --source.") from error
