"""Which checkpoints are kept, and what is and is not damage."""

import errno
import json
import logging
import os
import shutil
import subprocess
import sys
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from medic_jax.errors import UserError
from medic_jax.storage import checksums
from medic_jax.storage.checkpoints import Checkpoints, restore_best
from medic_jax.storage.checksums import DamageError
from medic_jax.training.state import TrainState


def state(step):
    weights = np.random.default_rng(step).random(500, np.float32)
    return TrainState(np.int32(step), {"w": weights}, {"m": -weights})


SHAPES = state(0)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def recover(folder):
    with Checkpoints(folder) as checkpoints:
        latest = checkpoints.recover(SHAPES)
        jax.tree.map(
            np.testing.assert_array_equal,
            checkpoints.restore_state(latest, SHAPES),
            state(latest.step),
        )
    return latest


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    with Checkpoints(folder) as checkpoints:
        for step, cider in enumerate([10.0, 90.0, 20.0, 30.0, 5.0], 1):
            checkpoints.save(state(step), cider)
    return folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "checkpoints")


def test_the_best_is_kept_beside_the_two_latest(written):
    assert names(written) == ["2", "4", "5"]
    step, params, is_fallback = restore_best(written, SHAPES.params)
    assert (step, is_fallback) == (2, False)
    np.testing.assert_array_equal(params["w"], state(2).params["w"])


def test_orbaxs_own_manager_reads_them(folder):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["CIDEr"])
    with ocp.CheckpointManager(folder, options=options) as manager:
        assert (manager.best_step(), manager.latest_step()) == (2, 5)


def test_an_interim_checkpoint_carries_its_window_and_displaces_nothing(folder):
    window = [{"loss": float(np.float32(0.1))}]
    with Checkpoints(folder) as checkpoints:
        checkpoints.recover(SHAPES)
        checkpoints.save_interim(state(6), window)
    assert names(folder) == ["2", "4", "5", "6"]
    assert restore_best(folder, SHAPES.params)[0] == 2
    with Checkpoints(folder) as checkpoints:
        assert checkpoints.recover(SHAPES).window == window
        checkpoints.save(state(7), 1.0)
    assert names(folder) == ["2", "5", "7"]


@pytest.mark.parametrize("harm", [flip, truncate, os.unlink])
def test_harm_to_any_file_is_found(folder, harm):
    paths = [path for path in (folder / "5").rglob("*") if path.is_file()]
    assert len(paths) > 10
    for path in paths:
        whole = path.read_bytes()
        harm(path)
        with pytest.raises(DamageError):
            checksums.verify(folder / "5")
        path.write_bytes(whole)
    (folder / "5/.DS_Store").touch()
    checksums.verify(folder / "5")


@pytest.mark.parametrize(
    ("harm", "pattern"),
    [
        (flip, "params/ocdbt*/d/*"),
        (truncate, "optimizer/_METADATA"),
        (truncate, "_CHECKPOINT_METADATA"),
        (flip, "metrics/metrics"),
        (os.unlink, "metrics/metrics"),
        (os.unlink, "progress/metadata"),
        (os.unlink, "SHA256SUMS"),
        (shutil.rmtree, "params"),
    ],
)
def test_damaged_checkpoints_give_way_to_the_next(folder, harm, pattern, caplog):
    for step in ("2", "5"):
        harm(max((folder / step).glob(pattern), key=lambda path: path.stat().st_size))
    with caplog.at_level(logging.WARNING, "medic_jax"):
        assert restore_best(folder, SHAPES.params)[::2] == (4, True)
        assert f"{folder / '2'} is damaged" in caplog.text
    assert names(folder) == ["2", "4", "5"]

    (folder / "5.damaged").mkdir()
    assert recover(folder).step == 4
    with Checkpoints(folder) as checkpoints:
        checkpoints.recover(SHAPES)
        checkpoints.save(state(5), 1.0)
        assert checkpoints.best_step() == 4
    assert names(folder) == ["2.damaged", "4", "5", "5.damaged", "5.damaged-2"]


def test_what_a_kill_leaves_is_cleared_away(folder):
    for name in ("6.draft", "6.draft.orbax-checkpoint-tmp", "3.pruned", "6.orbax-checkpoint-tmp"):
        (folder / name / "params").mkdir(parents=True)
    shutil.copytree(folder / "4", folder / "3")  # Killed between saving and pruning.
    with Checkpoints(folder) as checkpoints:
        assert checkpoints.recover(SHAPES).step == 5
        checkpoints.save(state(6), 1.0)
    assert names(folder) == ["2", "5", "6"]


def test_a_lack_of_memory_is_not_damage(folder, monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(ocp.Checkpointer, "restore", exhausted)
    with pytest.raises(RuntimeError, match="Out of memory"):
        recover(folder)
    assert names(folder) == ["2", "4", "5"]


def test_another_model_is_not_damage(folder):
    with pytest.raises(UserError, match="is whole, but"):
        restore_best(folder, {"other": SHAPES.params["w"]})


def test_a_forbidden_file_is_not_damage(folder, monkeypatch):
    forbidden = folder / "5/params/_METADATA"
    forbidden.chmod(0)
    if os.access(forbidden, os.R_OK):  # Root reads anything.
        digest = checksums.files.file_digest

        def refuse(path):
            if path == forbidden:
                raise PermissionError(13, "Permission denied", str(path))
            return digest(path)

        monkeypatch.setattr(checksums.files, "file_digest", refuse)
    with pytest.raises(PermissionError):
        recover(folder)
    assert names(folder) == ["2", "4", "5"]


def test_a_failed_draft_stays_until_its_slowest_writer_is_done(folder, monkeypatch):
    found = []

    async def write(_, item, directory):
        if "CIDEr" in item:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        time.sleep(1)
        found.append(directory.exists())

    monkeypatch.setattr(ocp.JsonCheckpointHandler, "_save_fn", write)
    with pytest.raises(UserError, match="Cannot save step 6"), Checkpoints(folder) as checkpoints:
        checkpoints.save(state(6), 1.0)
    assert found == [True]
    assert names(folder) == ["2", "4", "5"]


FILL = """
import json, pathlib, shutil, sys
import numpy as np
from medic_jax.runtime import exhaustion
from medic_jax.errors import UserError
from medic_jax.storage.checkpoints import Checkpoints, restore_best
from medic_jax.training.state import TrainState

exhaustion.hide_repeated_tracebacks()
disk, weights = pathlib.Path(sys.argv[1]), {"w": np.random.default_rng(0).random(50_000, "f")}
with Checkpoints(disk / "run") as checkpoints:
    for step in (1, 2):
        checkpoints.save(TrainState(step, weights, weights), 1.0)
for room in (0, 12_000, 100_000):
    (disk / "other").write_bytes(b"")
    free = shutil.disk_usage(disk).free
    (disk / "other").write_bytes(bytes(free - room))
    try:
        with Checkpoints(disk / "run") as checkpoints:
            checkpoints.recover(None)
            checkpoints.save(TrainState(3, weights, weights), 2.0)
    except UserError as error:
        names = sorted(path.name for path in (disk / "run").iterdir())
        print(json.dumps([str(error), names, restore_best(disk / "run", weights)[0]]))
"""


def test_a_disk_that_is_really_full(tmp_path):
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    done = subprocess.run(
        [*mounted, sys.executable, "-c", FILL, tmp_path],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert "Traceback" not in done.stderr
    outcomes = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(outcomes) == 3
    for message, kept, best in outcomes:
        assert "Cannot save step 3" in message
        assert "No space left on device" in message
        assert (kept, best) == (["1", "2"], 2)
