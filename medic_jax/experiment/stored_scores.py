"""Writes a split's captions into a run's folder, and drops the scores that are out of date."""

from typing import Any

from medic_jax.datasets.records import SPLITS, Dataset
from medic_jax.errors import UserError
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.evaluation.trial import Trial
from medic_jax.io import files
from medic_jax.storage import upgrade
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel


def store_captions(
    run: RunFolder, trained: TrainedModel, dataset: Dataset, captioned: CaptionedSplit, trial: Trial
) -> None:
    """Writes the predictions, their references and the calibration."""
    if run.results.exists() and not run.read_results(trained.step):
        run.clear_scores()  # They are of another checkpoint.
    if trained.calibration:
        trained.calibration.write(run.calibration)
    for edited in edited_splits(run, trained, dataset, trial.split):
        run.drop_scores(edited)
    files.write_json(run.predictions(trial.name), captioned.to_json())
    files.write_json(run.references(trial.split), _references(run, trained, dataset, trial.split))


def edited_splits(run: RunFolder, trained: TrainedModel, dataset: Dataset, split: str) -> list[str]:
    """Returns the splits whose captions or types are not those that they were scored against."""
    names = {split} if run.is_imported() else set(SPLITS)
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


def _references(
    run: RunFolder, trained: TrainedModel, dataset: Dataset, split: str
) -> dict[str, Any]:
    records = dataset.splits[split].records
    references = CaptionedSplit(trained.spec, records, []).references_json()
    if run.is_imported():  # A trained run's `model.json` identifies its images instead.
        references["info"] = {"images": files.fingerprint([(r.before, r.after) for r in records])}
    return references
