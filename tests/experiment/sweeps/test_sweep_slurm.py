"""`sweep --slurm`, with stand-ins for training and for Slurm."""

import contextlib
import io
import os
import runpy
import shlex
import signal
import stat
import types
from pathlib import Path

import pytest
from submitit.core.submission import process_job

from medic_jax.config.flags import load_config
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.experiment.sweeps import execution
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.experiment.sweeps.slurm import Slurm, _Watcher
from medic_jax.models.medic import EXPERTS
from tests.support import manual
from tests.support.cli import SMOKE, medic
from tests.support.sweeps import means


class Cluster:
    """Slurm's programs as scripts. Its tasks run in this process, while the sweep waits."""

    def __init__(self, folder, logs, monkeypatch):
        self.folder, self.logs, self.monkeypatch = folder, logs, monkeypatch
        folder.mkdir()
        self.program("sbatch", 'n=$((101 + $(ls | grep -c job))); cp "$1" job$n; echo "job $n"')
        self.program("sacct", "echo 'JobID|State'; echo '101_[0-9]|PENDING'")
        self.program("scontrol", 'echo "$@" >> controls')
        self.program("squeue", "true")
        self.program("srun", "exit 1")
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr("submitit.SlurmJob.wait", lambda job: self.work(job))

    def program(self, name, body):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\ncd {shlex.quote(str(self.folder))}\n{body}\n")
        path.chmod(stat.S_IRWXU)

    def scripts(self):
        return [path.read_text() for path in sorted(self.folder.glob("job*"))]

    def work(self, job):
        signals = {s: signal.getsignal(s) for s in (signal.SIGTERM, signal.SIGCONT, signal.SIGUSR2)}
        with self.monkeypatch.context() as patch:
            patch.setenv("SUBMITIT_EXECUTOR", "slurm")
            patch.setenv("SUBMITIT_FOLDER", str(self.logs))
            patch.setenv("SLURM_JOB_ID", job.job_id)
            for _attempt in range(2):
                if not job.paths.result_pickle.exists():
                    with (
                        contextlib.suppress(UserError, SystemExit),
                        contextlib.redirect_stdout(io.StringIO()),
                    ):
                        process_job(self.logs)
        for number, handler in signals.items():
            signal.signal(number, handler)


@pytest.fixture
def cluster(tmp_path, workdir, monkeypatch):
    return Cluster(tmp_path / "bin", workdir / "slurm", monkeypatch)


def test_slurm_gets_one_array_for_each_wave(trainer, sweep, cluster):
    trainer.faults["dirl+medic,data.leave_out=add/seed0"] = UserError("Training diverged.")
    flags = ["--slurm", "--slurm_minutes=90", "--slurm_parallel=3", "--sbatch=mem=1G"]
    outcome = sweep("s14", "--seeds=0,1", *flags, "--sbatch=comment=a; b", status=1)
    first, second = cluster.scripts()
    options = ["array=0-7%3", "time=90", "mem=1G", "gpus-per-node=1", "requeue", "comment='a; b'"]
    assert {f"#SBATCH --{option}" for option in options} < set(first.splitlines())
    assert "#SBATCH --array=0-2%3" in second
    assert "Slurm job 101_6 failed" in next(iter(outcome["failed"].values()))
    rows = outcome["results"][0]["comparison"]["rows"]
    assert [len(row["runs"]) for row in rows] == [2, 2, 2, 2, 1, 1]


@pytest.mark.parametrize("is_script", [False, True])
def test_a_task_imports_its_plugins_in_any_folder(
    trainer, sweep, cluster, restart, monkeypatch, is_script
):
    def work(job):
        restart()
        with contextlib.chdir(cluster.folder):
            cluster.work(job)

    def train(settings, workdir):
        seen.append(getattr(settings.model.medic, "gated", None) and "gated" in EXPERTS)
        trainer.train(settings, workdir)

    seen = []
    Path("gated.py").write_text(manual.snippets("docs/design.md")[0])
    Path("table.toml").write_text('[[arm]]\nset.model.medic.experts = "gated"')
    monkeypatch.setattr("submitit.SlurmJob.wait", work)
    monkeypatch.setattr(execution, "run_experiment", train)
    if is_script:
        runpy.run_path("gated.py", run_name="__main__")
    sweep("table.toml", "--seeds=0", "--slurm", *["--plugins=gated"] * (not is_script))
    assert seen == [True]


def test_a_preempted_task_is_queued_again(trainer, sweep, cluster, monkeypatch):
    def train(settings, workdir):
        if settings.model.use_medic and not (cluster.folder / "controls").exists():
            signal.raise_signal(signal.SIGUSR2)
        trainer.train(settings, workdir)

    monkeypatch.setattr(execution, "run_experiment", train)
    assert means(sweep("s16", "--slurm")) == {"DIRL": 20, "DIRL + MEDIC": 40}
    assert (cluster.folder / "controls").read_text() == "requeue 101_1\n"


def test_a_later_sweep_waits_for_the_jobs_of_an_earlier_one(trainer, sweep, cluster, workdir):
    def interrupt(job):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "work", interrupt)
        medic("sweep", "s16", SMOKE, f"--workdir={workdir}", "--seeds=0", "--slurm", status=130)
    assert len(means(sweep("0m", "--slurm"))) == 6
    assert len(means(sweep("s16", "--slurm"))) == 2
    assert trainer.trained == ["dirl+medic/seed0", "dirl/seed0"]
    assert len(cluster.scripts()) == 2  # The second makes the noisy tests.


LIVING = """PENDING RUNNING SUSPENDED COMPLETING CONFIGURING EXPEDITING POWER_UP_NODE REQUEUED
REQUEUE_FED REQUEUE_HOLD RESIZING RESV_DEL_HOLD REVOKED SIGNALING SPECIAL_EXIT STAGE_OUT STOPPED"""
ENDED = ["COMPLETED", "FAILED", "CANCELLED by 1000", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"]
INTERRUPTED = ["PREEMPTED", "NODE_FAIL", "BOOT_FAIL"]


@pytest.mark.parametrize(
    ("states", "squeue", "lives"),
    [
        (LIVING.split(), "true", True),
        (ENDED, "true", False),
        ([*INTERRUPTED, ""], "printf '7_%s\\n' 0 1 2 3", True),
        ([*INTERRUPTED, ""], "echo 8_0", False),
        (INTERRUPTED, "exit 1", True),
    ],
)
def test_a_living_job_is_awaited_and_not_submitted_again(cluster, tmp_path, states, squeue, lives):
    """With no state, a job is one that the accounting does not know."""
    rows = "".join(f"7_{number}|{state}\n" for number, state in enumerate(states) if state)
    cluster.program("sacct", f"printf 'JobID|State\n{rows}'")
    cluster.program("squeue", squeue)
    slurm, watcher = Slurm(cluster.logs, "s", 5, 1, 1, {}), _Watcher()
    for number, state in enumerate(states):
        (tmp_path / "slurm_job.txt").write_text(f"7_{number}")
        job = slurm._active_job(types.SimpleNamespace(folder=tmp_path), watcher)
        assert (job is not None and not job.done()) == lives, state


def test_a_new_job_that_is_suspended_is_awaited(trainer, sweep, cluster, monkeypatch):
    def wait(job):
        assert not job.done()
        cluster.work(job)

    cluster.program("sacct", "echo 'JobID|State'; echo '101_[0-9]|SUSPENDED'")
    monkeypatch.setattr("submitit.SlurmJob.wait", wait)
    assert not sweep("s16", "--slurm", "--sbatch=mem-per-cpu=4G")["failed"]
    assert "--mem=" not in cluster.scripts()[0]


@pytest.mark.parametrize(
    ("option", "value", "replaced"),
    [
        ("mem_per_cpu", "4G", "mem"),
        ("mem_per_gpu", "40G", "mem"),
        ("cpus_per_gpu", "4", "cpus-per-task"),
        ("gres", "gpu:a100:1", "gpus-per-node"),
        ("gres", "scratch:10G", ""),
    ],
)
def test_an_option_replaces_ours_for_the_same_resource(cluster, option, value, replaced):
    run = Run(cluster.folder, "smoke", {}, resolve(load_config("smoke")))
    Slurm(cluster.logs, "s", 5, 1, 1, {option: value})._submit([run])
    ours = {"mem", "cpus-per-task", "gpus-per-node"}
    assert {name for name in ours if f"--{name}=" in cluster.scripts()[0]} == ours - {replaced}


def test_slurms_refusal_and_absence_are_explained(trainer, sweep, cluster, monkeypatch):
    cluster.program("sbatch", "echo 'invalid partition' >&2; exit 1")
    assert "invalid partition" in sweep("s16", "--slurm", status=2)
    monkeypatch.setenv("PATH", "")
    assert "login node" in sweep("s16", "--slurm", status=2)
