"""The layout of a run's folder, and the checks of whether a command may resume in it."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from medic_jax.config.checks import differences
from medic_jax.config.settings import Role, Settings
from medic_jax.datasets.records import Dataset, Split
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import exhaustion, hosts
from medic_jax.storage.model_folder import ModelFolder
from medic_jax.storage.saved import steps_in

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_ELSEWHERE = "Start a new run with --workdir=ANOTHER_FOLDER"


class RunFolder(ModelFolder):
    format_version = FORMAT_VERSION

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.metrics = path / "metrics.jsonl"
        self.trained_pairs = path / "trained_pairs.txt"
        self.discovered_types = path / "discovered_types.json"
        self.checkpoints = path / "checkpoints"
        self.report = path / "report.html"

    def predictions(self, name: str) -> Path:
        return self.path / "predictions" / f"{name}.json"

    def references(self, split: str) -> Path:
        return self.path / "references" / f"{split}.json"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Creates the folder and locks it against other writers. Only the first host does so."""
        if not hosts.is_first():
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with exhaustion.writing_to(self.path), contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
            except filelock.Timeout as error:
                raise UserError(f"Another process is using {self.path}. {_ELSEWHERE}.") from error
            yield

    def saved_steps(self) -> int:
        """The step of the latest complete checkpoint, or 0."""
        return max(steps_in(self.checkpoints), default=0)

    def check_settings(self, settings: Settings) -> None:
        """Refuses a folder that holds something else, or a run with other settings."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. {_ELSEWHERE}.")
        ours = [
            self.model,
            self.familiar,
            self.calibration,
            self.trained_pairs,
            self.metrics,
            self.checkpoints,
            self.results,
            self.report,
            self.plugins.path,
            self.plugins.copies,
        ]
        ours += [self.predictions("test").parent, self.references("test").parent]
        if not self.config.exists():
            if taken := [path.name for path in ours if path.exists()]:
                raise UserError(f"{self.path} is not a run, but has a {taken[0]}. {_ELSEWHERE}.")
            return
        if self.is_imported():
            raise UserError(
                f"{self.path} is an imported model, with no training to resume. {_ELSEWHERE}."
            )
        stored, saved = self.read_settings(), self.saved_steps()
        free = Role.INCIDENTAL, Role.DURATION, Role.PATH, Role.WEIGHTS
        if saved and (changed := differences(stored, settings, *free)):
            raise UserError(
                f"{self.path} holds a run with other settings:{''.join(changed.values())}\n"
                f"{_ELSEWHERE}, or use the old settings to resume."
            )
        if saved and (edit := self.plugins.describe_edit()):
            raise UserError(
                f"{edit} {_ELSEWHERE}, or restore the old code to resume. "
                f"{self.plugins.how_to_accept}"
            )
        if settings.train.steps < saved:
            raise UserError(
                f"{self.path} has already trained for {saved} steps, and train.steps is "
                f"{settings.train.steps}. {_ELSEWHERE}."
            )

    def begin(
        self,
        settings: Settings,
        spec: ModelSpec,
        dataset: Dataset,
        initial_digest: str | None = None,
    ) -> None:
        """Writes the run's config and model files. It refuses to resume if the data has changed.

        Args:
            initial_digest: The digest of the weights that it starts from.
        """
        self.check_settings(settings)  # Another process may have trained here since the last check.
        splits = [dataset.splits[name].records for name in ("train", "validation")]
        multi = spec.taxonomy.multi_change
        data = [
            [(r.captions, r.types if multi else r.type, r.before, r.after) for r in split]
            for split in splits
        ]
        model = {"data": files.fingerprint(data), **spec.to_json()}
        contents = _contents(dataset)
        pairs = {name: _pairs(split) for name, split in dataset.splits.items()}
        if self.saved_steps():
            stored = self._read(self.model)
            self._check_same_training(stored, model, initial_digest)
            if stored.get("contents", contents) != contents:
                self._check_not_moved(settings)
            for name, digest in stored.get("pairs", {}).items():
                if digest != pairs[name]:
                    self.drop_scores(name)
        ancestor = {"ancestor": initial_digest} if initial_digest else {}
        self._record(settings, {**model, "contents": contents, "pairs": pairs, **ancestor})

    def _check_same_training(
        self, stored: dict[str, Any], model: dict[str, Any], initial_digest: str | None
    ) -> None:
        if stored.get("ancestor") != initial_digest:
            raise UserError(
                f"{self.path} started from other weights than train.start_from now gives. "
                f"{_ELSEWHERE}."
            )
        if files.fingerprint(model) != files.fingerprint({key: stored.get(key) for key in model}):
            raise UserError(
                "The training data, the validation data or the extractor's weights have "
                f"changed since {self.path} began. {_ELSEWHERE}."
            )

    def _check_not_moved(self, settings: Settings) -> None:
        """Test pairs may be edited where they are, but files in a new place must be the same."""
        if moved := differences(self.read_settings(), settings, Role.INCIDENTAL, Role.DURATION):
            raise UserError(
                f"{', '.join(moved)} now names other pairs, captions or types than "
                f"{self.path} had. {_ELSEWHERE}, or use the old files to resume."
            )

    def record_import(self, settings: Settings, spec: ModelSpec, origin: str) -> None:
        """Records a model that other code trained, and saved in the file called `origin`."""
        self._record(settings, {"imported_from": origin, **spec.to_json()})

    def is_imported(self) -> bool:
        return self.model.is_file() and "imported_from" in self._read(self.model)

    def check_pairs(self, name: str, split: Split) -> None:
        """Refuses a split that differs from the run's own, since it may hold training pairs."""
        if self.is_imported():  # It has no pairs of its own.
            return
        if self._read(self.model).get("pairs", {}).get(name) != _pairs(split):
            raise UserError(
                f"The {name} pairs are not the pairs that {self.path} had. Restore its data, or "
                "say where it is with --source. To score it on other pairs, use "
                "`medic caption --pairs` and `medic score`."
            )

    def drop_scores(self, split: str) -> None:
        """Removes the scores and captions of every trial of a split whose data has changed."""
        results = files.read_json(self.results) if self.results.exists() else {}
        if stale := [name for name in results if name.partition("_")[0] == split]:
            message = "The %s split has changed since it was scored. These scores are dropped: %s."
            logger.warning(message, split, ", ".join(stale))
            self.report.unlink(missing_ok=True)
            files.write_json(self.results, {k: v for k, v in results.items() if k not in stale})
        for path in (
            *self.predictions(split).parent.glob(f"{split}*.json"),
            self.references(split),
        ):
            path.unlink(missing_ok=True)

    def clear_scores(self) -> None:
        """Deletes the scores, report and calibration, which further training would make stale."""
        if not hosts.is_first():
            return
        predictions = self.predictions("test").parent.glob("*.json")
        for path in (self.results, self.report, self.calibration, *predictions):
            path.unlink(missing_ok=True)

    def _read(self, path: Path) -> dict[str, Any]:
        stored = super()._read(path)
        if stored.get("kind") == "export":
            raise UserError(
                f"{self.path} is an exported model, not a run. `caption`, `serve` and `extend` "
                "take it as --model. For this command, name another folder."
            )
        return stored


def _contents(dataset: Dataset) -> str:
    records = [record for split in dataset.splits.values() for record in split.records]
    return files.fingerprint([(r.captions, r.caption_types, r.before, r.after) for r in records])


def _pairs(split: Split) -> str:
    return files.fingerprint([(record.id, record.before, record.after) for record in split.records])
