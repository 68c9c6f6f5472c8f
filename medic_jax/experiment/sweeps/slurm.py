"""Launches a sweep's runs as a Slurm job array, through submitit."""

import dataclasses
import logging
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmInfoWatcher

from medic_jax import plugins
from medic_jax.errors import UserError
from medic_jax.experiment.sweeps import execution
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.io import files
from medic_jax.runtime.progress import log_to_stderr

logger = logging.getLogger(__name__)

MAX_TIMEOUTS = 20

_JOB_FILE = "slurm_job.txt"
# After these states Slurm may requeue a job or drop it, depending on the cluster's configuration.
_INTERRUPTED = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
# All the final states in https://slurm.schedmd.com/job_state_codes.html. In any other, a job lives.
_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", *_INTERRUPTED)


class _Watcher(SlurmInfoWatcher):
    """Tells when a job has ended.

    submitit's own watcher takes a suspended or configuring job for ended, and waits forever for a
    pre-empted one that Slurm has dropped.
    """

    def read_info(self, string: bytes | str) -> dict[str, dict[str, str]]:
        jobs = super().read_info(string)
        if interrupted := [id for id, job in jobs.items() if job.get("State") in _INTERRUPTED]:
            queued = _queued_jobs()
            jobs |= {
                id: {"State": "REQUEUED"} for id in interrupted if queued is None or id in queued
            }
        return jobs

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).split()[0] in _ENDED  # As in "CANCELLED by 1000".


def _queued_jobs() -> list[str] | None:
    """Returns the ids of the user's pending and running jobs, or None if Slurm does not answer."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    try:
        return subprocess.check_output(command, text=True).split()
    except (OSError, subprocess.CalledProcessError):
        return None


class _Task(submitit.helpers.Checkpointable):
    """One run as a Slurm task. It is requeued and resumes after pre-emption or a timeout."""

    def __call__(self, run: Run, modules: Sequence[str] = ()) -> None:
        with log_to_stderr():
            plugins.load(modules)
            execution.finish(run)


def _modules(run: Run) -> list[str]:
    """What a fresh process must import. A script that registers something counts as a plug-in."""
    origins = run.settings.origins().values()
    return [*run.settings.plugins, *(x.plugin or str(x.code.file) for x in origins)]


@dataclasses.dataclass(frozen=True)
class Slurm:
    """A `Launcher` with one array task for each run.

    Attributes:
        logs: A folder that the nodes can reach, for submitit's scripts and logs.
        parallel: The maximum number of concurrent tasks.
        options: Extra `sbatch` options, which override the defaults.
    """

    logs: Path
    name: str
    minutes: int
    gpus: int
    parallel: int
    options: Mapping[str, str | bool]

    def __call__(self, runs: Sequence[Run]) -> execution.Failures:
        if missing := [name for name in ("sbatch", "srun", "sacct") if not shutil.which(name)]:
            raise UserError(
                f"Slurm's {missing[0]} is not on the path. Run this on the cluster's login node, "
                "or leave out --slurm."
            )
        watcher = _Watcher(delay_s=600)
        jobs = {run.folder: job for run in runs if (job := self._active_job(run, watcher))}
        if new := [run for run in runs if run.folder not in jobs]:
            for run, job in zip(new, self._submit(new), strict=True):
                files.write_text(run.folder / _JOB_FILE, job.job_id)
                job.watcher = watcher
                jobs[run.folder] = job
        logger.info(
            "Waiting for Slurm jobs %s, whose logs are in %s. They outlive this command, which "
            "finds them again.",
            ", ".join(dict.fromkeys(job.job_id.partition("_")[0] for job in jobs.values())),
            self.logs,
        )
        failures: execution.Failures = {}
        for run in runs:
            job = jobs[run.folder]
            if job.exception():
                failures[run.folder] = f"Slurm job {job.job_id} failed. See {job.paths.stderr}."
            logger.info("%s: %s", run.folder, failures.get(run.folder, "finished."))
        # A job submitted for another table ran only that table's evaluations.
        joined = [run for run in runs if run not in new and run.folder not in failures]
        if untested := [run for run in joined if not run.is_finished()]:
            failures |= self(untested)
        return failures

    def _active_job(self, run: Run, watcher: _Watcher) -> submitit.Job[None] | None:
        """Returns the job that an earlier sweep left queued or running for this run."""
        if not (record := run.folder / _JOB_FILE).is_file():
            return None
        job = submitit.SlurmJob[None](self.logs, files.read_text(record).strip(), tasks=[0])
        job.watcher = watcher
        if job.paths.result_pickle.exists():
            return None
        if job.state == "UNKNOWN":  # Accounting lags behind the queue, and forgets old jobs.
            return job if job.job_id in (_queued_jobs() or ()) else None
        return None if job.done() else job

    def _submit(self, runs: Sequence[Run]) -> list[submitit.Job[Any]]:
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=MAX_TIMEOUTS)
        # sbatch refuses two options for one resource, so a default gives way to the user's option.
        given = {name.replace("-", "_") for name in self.options}
        names_gpus = given & {"gpus", "gpus_per_task"} or "gpu" in str(self.options.get("gres"))
        executor.update_parameters(
            job_name=f"medic-{self.name}",
            time=self.minutes,
            gpus_per_node=None if names_gpus else self.gpus or None,
            cpus_per_task=None if "cpus_per_gpu" in given else 8,
            mem=None if given & {"mem_per_cpu", "mem_per_gpu"} else "32G",
            array_parallelism=self.parallel,
            wckey=None,
            additional_parameters={"requeue": True, **self.options},
        )
        try:
            return executor.map_array(_Task(), runs, list(map(_modules, runs)))
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {str(error).strip()}\n"
                "Give it what it needs with --sbatch=OPTION=VALUE."
            ) from error
