"""A stand-in for training in a sweep, whose scores follow from the settings."""

import dataclasses
from pathlib import Path

from medic_jax.io import files
from medic_jax.storage.run_folder import FORMAT_VERSION, RunFolder

REFERENCES = {str(i): f"the cube {i} {'moved' if i % 2 else 'is gone'}" for i in range(10)}


class Trainer:
    """Writes a run whose ROUGE-L is 10 x (its seed + 4 with MEDIC, or else 2, less the noise)."""

    def __init__(self):
        self.trained, self.tested, self.faults = [], [], {}

    def train(self, settings, workdir):
        name = f"{workdir.parent.name}/{workdir.name}"
        self.trained.append(name)
        if name in self.faults:
            raise self.faults[name]
        if settings.train.start_from:
            assert RunFolder(Path(settings.train.start_from)).results.exists()
        run = RunFolder(workdir)
        config = {"format_version": FORMAT_VERSION, "config": dataclasses.asdict(settings)}
        files.write_json(run.config, config)
        (run.checkpoints / str(settings.train.steps)).mkdir(parents=True, exist_ok=True)
        files.write_json(run.results, {"parameters": settings.model.medic.slots * 10**6})
        references = {
            "images": [{"id": k, "type": "move" if int(k) % 2 else "drop"} for k in REFERENCES],
            "annotations": [{"image_id": k, "caption": text} for k, text in REFERENCES.items()],
        }
        files.write_json(run.references("test"), references)
        self._score(run, "test", 0)
        run.report.touch()

    def evaluate(self, workdir, trial):
        self.tested.append(trial.router_noise)
        self._score(RunFolder(workdir), trial.name, trial.router_noise)

    def _score(self, run, name, noise):
        settings = run.read_settings()
        right = settings.seed + 2 + 2 * settings.model.use_medic - noise
        captions = {k: text if int(k) < right else "babble" for k, text in REFERENCES.items()}
        files.write_json(run.predictions(name), captions)
        scored = {"router_type_accuracy": 90.0 - noise if settings.model.use_medic else None}
        files.write_json(run.results, files.read_json(run.results) | {name: scored})


def means(outcome, column="ROUGE-L"):
    rows = outcome["results"][0]["comparison"]["rows"]
    return {row["name"]: round(row["scores"][column]["mean"]) for row in rows}
