"""Launches a sweep's runs as a Slurm job array, through submitit."""

import dataclasses
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from medic_jax.errors import UserError
from medic_jax.experiment.sweeps import execution
from medic_jax.experiment.sweeps.runs import Run
from medic_jax.io import files
from medic_jax.runtime.progress import log_to_stderr

logger = logging.getLogger(__name__)

MAX_TIMEOUTS = 20

_JOB_FILE = "slurm_job.txt"
_ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUED")


class _Task(submitit.helpers.Checkpointable):
    """One run as a Slurm task. It is requeued and resumes after pre-emption or a timeout."""

    def __call__(self, run: Run) -> None:
        with log_to_stderr():
            execution.finish(run)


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
        jobs = {run.folder: job for run in runs if (job := self._active_job(run))}
        if new := [run for run in runs if run.folder not in jobs]:
            for run, job in zip(new, self._submit(new), strict=True):
                files.write_text(run.folder / _JOB_FILE, job.job_id)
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

    def _active_job(self, run: Run) -> submitit.Job[None] | None:
        """Returns the job that an earlier sweep left queued or running for this run."""
        if not (record := run.folder / _JOB_FILE).is_file():
            return None
        job = submitit.SlurmJob[None](self.logs, files.read_text(record).strip(), tasks=[0])
        alive = not job.paths.result_pickle.exists() and job.get_info().get("State") in _ALIVE
        return job if alive else None

    def _submit(self, runs: Sequence[Run]) -> list[submitit.Job[Any]]:
        executor = submitit.SlurmExecutor(self.logs, max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=f"medic-{self.name}",
            time=self.minutes,
            gpus_per_node=self.gpus or None,
            cpus_per_task=8,
            mem="32G",
            array_parallelism=self.parallel,
            wckey=None,
            additional_parameters={"requeue": True, **self.options},
        )
        try:
            return executor.map_array(_Task(), runs)
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {str(error).strip()}\n"
                "Give it what it needs with --sbatch=OPTION=VALUE."
            ) from error
