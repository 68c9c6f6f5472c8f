import json

import jax
import pytest

from medic_jax.experiment.sweeps import execution
from medic_jax.main import main
from tests.experiment.sweeps.stand_in import SMOKE, Trainer


@pytest.fixture
def trainer(monkeypatch):
    trainer = Trainer()
    monkeypatch.setattr(execution, "run_experiment", trainer.train)
    monkeypatch.setattr(execution, "evaluate_run", trainer.evaluate)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests need what is compiled.
    monkeypatch.setattr("gc.collect", lambda: 0)
    return trainer


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "it's $HOME; a sweep"


@pytest.fixture
def sweep(workdir, capsys):
    """Runs a table on the smoke config. Returns its JSON, or the message of a refusal."""

    def sweep(table, *flags, status=0):
        argv = ["sweep", str(table), f"--config={SMOKE}", f"--workdir={workdir}", "--seeds=0"]
        assert main([*argv, "--json", *flags]) == status
        output = capsys.readouterr()
        return output.err if status == 2 else json.loads(output.out)

    return sweep
