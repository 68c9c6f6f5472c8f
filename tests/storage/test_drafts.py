"""An export that is stopped, killed or out of room leaves nothing behind."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from medic_jax.errors import UserError
from medic_jax.storage.drafts import new_folder
from tests.support import faults
from tests.support.cli import medic, refusal
from tests.support.stored_models import EXPORT

COMMAND = ["export", f"--model={EXPORT}", "--output=out/model"]
MIDWAY = "medic_jax.storage.exporting.model_card"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names():
    return sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_cleans_up(name):
    with faults.injected(name, MIDWAY, 1):
        medic(*COMMAND, status=128 + signal.Signals[name])
    assert names() == []


@pytest.mark.slow
def test_the_next_attempt_cleans_up_after_a_kill():
    killed = subprocess.run([sys.executable, faults.__file__, "SIGKILL", MIDWAY, "1", *COMMAND])
    assert (killed.returncode, len(names())) == (-signal.SIGKILL, 1)
    medic(*COMMAND)
    assert names() == ["model"]


def test_only_abandoned_drafts_are_deleted():
    for path in ("out/.draft-abandoned/folder", "out/.draft-notes/mine"):
        Path(path).mkdir(parents=True)
    with new_folder(Path("out/first"), "--output") as draft:
        (draft / "a").touch()
        with new_folder(Path("out/second"), "--output"):
            pass
        with pytest.raises(UserError, match="Another process"), new_folder(Path("out/first"), ""):
            pass
    assert names() == [".draft-notes", "first", "second"]
    assert Path("out/first/a").exists()


def test_a_full_disk_names_the_output(tmp_path):
    with faults.injected("full_disk", "medic_jax.storage.exporting.ExportFolder", 1):
        message = refusal(*COMMAND)
    assert f"Cannot write {tmp_path / 'out/model'}: " in message
    assert names() == []
