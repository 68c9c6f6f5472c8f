"""Whole runs of the smoke config that are killed, stopped, damaged or out of room."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

from medic_jax.storage import checksums
from medic_jax.storage.checkpoints import Checkpoints
from medic_jax.storage.saved import read_saved, steps_in
from medic_jax.training.state import TrainState
from tests.support import faults
from tests.support.cli import SMOKE, medic, refusal

pytestmark = pytest.mark.slow

STEP = "medic_jax.training.learner.train_step"


def train(run, *arguments, status=0):
    return medic(SMOKE, f"--workdir={run}", *arguments, status=status).err


def suffer(run, fault, function, call, *, status):
    """Trains in a process of its own, and returns its standard error."""
    command = [sys.executable, faults.__file__, fault, function, str(call)]
    done = subprocess.run(
        [*command, SMOKE, f"--workdir={run}"], capture_output=True, text=True, timeout=500
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def names(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def arrays(run, step):
    with ocp.StandardCheckpointer() as orbax:
        path = run / "checkpoints" / str(step)
        return [orbax.restore(path / item) for item in ("params", "optimizer")]


def flip_a_bit(run, step):
    path = max(
        (run / "checkpoints" / str(step)).glob("params/ocdbt*/d/*"), key=lambda p: p.stat().st_size
    )
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def assert_same(run, reference):
    for name in ("metrics.jsonl", "results.json", "predictions/test.json"):
        assert (run / name).read_bytes() == (reference / name).read_bytes()
    assert steps_in(run / "checkpoints") == steps_in(reference / "checkpoints")
    for step in {40, json.loads((run / "results.json").read_text())["step"]}:
        jax.tree.map(np.testing.assert_array_equal, arrays(run, step), arrays(reference, step))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    run = tmp_path_factory.mktemp("faults") / "reference"
    train(run)
    return run


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "copy")


# TensorStore's last writes to a full disk find Orbax's event loop closed.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_run_that_suffers_every_fault_equals_one_that_never_stopped(
    reference, tmp_path, monkeypatch, new_cache
):
    run, cache, killed = tmp_path / "run", new_cache(), -signal.SIGKILL
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(cache))

    suffer(run, "SIGKILL", "medic_jax.datasets.builder._digest", 55, status=killed)
    assert list(cache.glob("datasets/*/*/*incomplete*"))

    suffer(run, "SIGKILL", "medic_jax.vision.extractor.Extractor.__call__", 2, status=killed)
    assert len(next(cache.glob("features/*/digests.txt")).read_text().split()) == 32

    # Steps 6 and 7 are in no line of the log yet.
    assert "resumes from step 7" in suffer(run, "SIGTERM", STEP, 7, status=143)
    assert names(run) == ["7"]

    # Two stops between the same two lines.
    with faults.injected("SIGINT", STEP, 2):
        assert "resumes from step 9" in train(run, status=130)
    assert names(run) == ["9"]

    suffer(run, "SIGKILL", "medic_jax.storage.checksums.seal", 2, status=killed)
    assert names(run) == ["10", "20.draft"]

    suffer(run, "SIGKILL", STEP, 8, status=killed)
    assert names(run) == ["10"]
    assert '"step": 15' in (run / "metrics.jsonl").read_text()

    # At a step that is saved anyway.
    with faults.injected("SIGTERM", STEP, 20):
        assert "resumes from step 30" in train(run, status=143)

    kept = contents(run / "checkpoints")
    with faults.injected("full_disk", "medic_jax.storage.checkpoints.Checkpoints.save", 1):
        message = train(run, status=2)
    assert "Cannot save step 40" in message
    assert "File too large" in message
    assert "resumes from step 30" in message
    assert contents(run / "checkpoints") == kept

    # Outside training, there is nothing to save.
    with faults.injected("SIGTERM", "medic_jax.experiment.run.assess", 1):
        assert "Stopped by SIGTERM" in train(run, status=143)

    scoring = "medic_jax.evaluation.splits.CaptionedSplit.results"
    suffer(run, "SIGKILL", scoring, 1, status=killed)
    assert (run / "predictions/test.json").exists()
    assert not (run / "results.json").exists()

    train(run)
    assert_same(run, reference)
    assert names(run) == names(reference)


def test_a_damaged_final_checkpoint_is_set_aside_and_trained_again(copy, reference):
    flip_a_bit(copy, 40)
    damaged = contents(copy / "checkpoints/40")
    log = train(copy)
    assert f"warning: The checkpoint {copy / 'checkpoints/40'} is damaged" in log
    assert "from step 30" in log
    assert contents(copy / "checkpoints/40.damaged") == damaged
    assert_same(copy, reference)


def test_eval_and_caption_pass_over_a_damaged_best_and_change_nothing(copy, tmp_path):
    saved = [read_saved(path) for path in (copy / "checkpoints").iterdir()]
    *_, second, best = (one.step for one in sorted(saved, key=lambda one: (one.cider, one.step)))
    flip_a_bit(copy, best)
    before = contents(copy)
    Image.new("RGB", (48, 32)).save(image := tmp_path / "image.png")

    out, log = medic("eval", f"--workdir={copy}")
    assert f"warning: The checkpoint {copy / 'checkpoints' / str(best)} is damaged" in log
    assert f"of step {second}, were not saved" in out
    assert f"the others, step {second}" in medic("caption", image, image, f"--model={copy}").err
    assert contents(copy) == before


def test_scores_of_a_lost_checkpoint_are_not_mixed_with_those_of_the_next(copy):
    results = json.loads((copy / "results.json").read_text())
    (copy / "results.json").write_text(json.dumps(results | {"step": 10_000, "validation": {}}))
    assert medic("eval", f"--workdir={copy}", "--json").json == results


def test_with_no_whole_checkpoint_nothing_starts_afresh(copy):
    for step in names(copy):
        flip_a_bit(copy, step)
    before = contents(copy / "checkpoints")
    for log in (train(copy, status=2), refusal("eval", f"--workdir={copy}")):
        assert "Every checkpoint" in log
        assert "--workdir" in log
    assert contents(copy / "checkpoints") == before


def test_a_huge_learning_rate_stops_the_run_after_its_last_finite_step(reference, tmp_path):
    huge = ("--config.optimizer.learning_rate=1e30", "--config.train.checkpoint_every=1")
    assert "diverged by step 2, where these are not finite: " in train(tmp_path, *huge, status=2)
    assert names(tmp_path) == ["1"]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays(tmp_path, 1)))
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 1


@pytest.mark.parametrize("stopped", [False, True])
def test_weights_that_overflow_under_a_finite_loss_are_not_saved(copy, stopped):
    params, optimizer = arrays(copy, 30)
    adam = optimizer[1][0]
    adam["mu"] = jax.tree.map(lambda x: np.full(x.shape, 3e38, x.dtype), adam["mu"])
    shutil.rmtree(copy / "checkpoints")
    with Checkpoints(copy / "checkpoints") as checkpoints:
        checkpoints.save(TrainState(np.int32(30), params, optimizer), 1.0)

    with faults.injected("SIGTERM", STEP, 1 if stopped else 0):
        log = train(copy, f"--config.train.checkpoint_every={10 if stopped else 1}", status=2)
    assert "diverged by step 31, where these are not finite: the weights." in log
    assert names(copy) == ["30"]
    checksums.verify(copy / "checkpoints/30")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_outside_a_checkpoint_names_the_file(copy):
    (copy / f".config.json.{os.getpid()}.{threading.get_ident()}.tmp").symlink_to("/dev/full")
    before = (copy / "config.json").read_bytes()
    assert f"{copy / 'config.json'}: No space left on device" in train(copy, status=2)
    assert (copy / "config.json").read_bytes() == before


def test_a_second_process_is_refused_until_the_first_dies(copy):
    hold = "import filelock, sys; (l := filelock.FileLock(sys.argv[1])).acquire(); print(); input()"
    command, pipe = [sys.executable, "-uc", hold, copy / ".lock"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as first:
        first.stdout.readline()
        before = contents(copy)
        assert "Another process" in train(copy, status=2)
        assert contents(copy) == before
        first.kill()
    assert "already trained" in train(copy)


@pytest.mark.parametrize("change", ["train.patience=3", "eval.beam_size=2", "seed=1"])
def test_a_setting_that_could_alter_a_result_is_refused(copy, change):
    log = train(copy, f"--config.{change}", "--config.train.log_every=2", status=2)
    key, value = change.split("=")
    assert f"{key} was " in log
    assert f"is now {value}" in log
    assert "--workdir" in log
    assert "log_every" not in log


def test_a_self_critical_run_with_averaged_weights_resumes_exactly(tmp_path):
    best = "--preset=best", "--config.optimizer.warmup_steps=5", "--config.train.log_every=7"
    train(tmp_path / "whole", *best)
    with faults.injected("SIGINT", STEP, 25):
        assert "resumes from step 25" in train(tmp_path / "stopped", *best, status=130)
    train(tmp_path / "stopped", *best)
    assert_same(tmp_path / "stopped", tmp_path / "whole")
    lines = map(json.loads, (tmp_path / "whole/metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "reward" in line] == [21, 28, 30, 35, 40]
