"""The time that runs take on this machine.

`hours` works from shapes alone, before there are any data or weights. `announce` has both, and so
times the real programs.
"""

import collections
import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.settings import TrainSettings
from medic_jax.experiment.planning import memory, programs
from medic_jax.experiment.planning.disk import Item
from medic_jax.experiment.planning.job import Job
from medic_jax.experiment.planning.machine import Machine
from medic_jax.experiment.planning.operations import Cost
from medic_jax.experiment.run_data import RunData
from medic_jax.models import hardware
from medic_jax.runtime import hosts
from medic_jax.training.learner import Learner
from medic_jax.training.step import SAMPLES

logger = logging.getLogger(__name__)

STAGES = ("preparation", "extraction", "training", "evaluation")

_START_SECONDS = 30  # A run's imports, compilation and report.
_METEOR_SECONDS = 10
_DECODED_BYTES_PER_SECOND = 40e6
_SECONDS_PER_RECORD = 1.2e-3
_SECONDS_PER_ALIGNMENT = 0.1


def announce(learner: Learner, settings: TrainSettings, data: RunData) -> None:
    """Logs how long feature extraction and training are expected to take."""
    extractor, splits, extraction = data.features.extractor, data.dataset.splits, 0.0
    if missing := data.features.missing(x for split in splits.values() for x in split.images):
        sample = next(iter(splits["train"].images.values()))
        extraction = (len(missing) / data.batch_size) * _seconds_per_call(
            lambda: extractor(np.stack([extractor.load(sample) for _ in range(data.batch_size)]))
        )
    logger.info("Compiling the train step, and timing it.")
    step = _seconds_per_call(learner.trial_step(settings.batch_size), all_hosts=True)
    logger.info(
        "Expected time: %s for features and %s%s for %d steps, plus validation.",
        in_words(extraction),
        "at most " if settings.patience else "",
        in_words(settings.steps * step),
        settings.steps,
    )


def hours(jobs: Sequence[Job], items: Mapping[Item, Job]) -> dict[str, float]:
    """Returns the hours of each of `STAGES`. Shared data is prepared and extracted only once."""
    machine, total = Machine.local(), collections.defaultdict[str, float](float)
    for item, job in items.items():
        if item.kind == "prepared_dataset":
            total["preparation"] += (1 - item.present) * _preparation(job)
        elif item.kind == "features":
            total["extraction"] += (1 - item.present) * _extraction(job, machine)
    for job in jobs:
        steps = max(0, job.settings.train.steps - job.trained_steps)
        total["training"] += _START_SECONDS + _training(job, machine, steps)
        total["evaluation"] += _evaluation(job, machine, steps)
    return {stage: total[stage] / 3600 for stage in STAGES}


def _preparation(job: Job) -> float:
    decoding = 2 * job.data.image_bytes / _DECODED_BYTES_PER_SECOND
    return job.data.render_seconds + sum(job.data.pairs) * (_SECONDS_PER_RECORD + decoding)


def _extraction(job: Job, machine: Machine) -> float:
    features, each = job.settings.features, job.data.image_bytes / _DECODED_BYTES_PER_SECOND
    if job.extractor:
        cost = programs.extractor_cost(*job.extractor, features.image_size, machine.target)
        each += _seconds(cost, "float32")
    alignment = features.align * sum(job.data.pairs) * _SECONDS_PER_ALIGNMENT
    return job.feature_rows[0] * each + alignment


def _training(job: Job, machine: Machine, steps: int) -> float:
    """The seconds of a run's last `steps` steps."""
    train, dtype = job.settings.train, _dtype(job, machine)
    critical = min(steps, train.steps - train.first_self_critical_step)
    total = (steps - critical) * _seconds(memory.step_cost(job, machine), dtype)
    if critical:
        size = math.ceil(train.batch_size / machine.devices)
        sampling = programs.search_cost(job.model(machine), size, SAMPLES)
        update = memory.step_cost(job, machine, self_critical=True)
        total += critical * (_seconds(sampling, dtype) + _seconds(update, dtype))
    return total


def _evaluation(job: Job, machine: Machine, steps: int) -> float:
    size, (_, validation, test) = memory.search_size(job, machine), job.data.pairs

    def captioning(pairs: int, beams: int) -> float:
        cost = programs.search_cost(job.model(machine), size, beams)
        return math.ceil(pairs / size / machine.devices) * _seconds(cost, _dtype(job, machine))

    wanted, validations = job.settings.eval, math.ceil(steps / job.settings.train.checkpoint_every)
    testing = captioning(test, wanted.beam_size) + _METEOR_SECONDS * wanted.meteor
    return validations * captioning(validation, 1) + job.tests * testing


def _dtype(job: Job, machine: Machine) -> str:
    return machine.dtype if job.settings.model.dtype == "auto" else job.settings.model.dtype


def _seconds(cost: Cost, dtype: str) -> float:
    """Scales this machine's times for a matrix product and for a pass over memory to `cost`."""
    return cost.flops / _flops_per_second(dtype) + cost.traffic / _bytes_per_second()


@functools.cache
def _flops_per_second(dtype: str) -> float:
    side = 512 if hardware.is_cpu() else 4096
    rows, kernel = (jax.device_put(np.ones((n, side), jnp.dtype(dtype))) for n in (8 * side, side))
    call = jax.jit(jnp.matmul)
    flops = 2 * rows.size * side
    return flops / _seconds_per_call(lambda: call(rows, kernel).block_until_ready())


@functools.cache
def _bytes_per_second() -> float:
    values = jax.device_put(np.ones(2**24 if hardware.is_cpu() else 2**26, np.float32))
    call = jax.jit(jnp.tanh)
    return 2 * values.nbytes / _seconds_per_call(lambda: call(values).block_until_ready())


def _seconds_per_call(function: Callable[[], object], *, all_hosts: bool = False) -> float:
    """Calls `function` once to compile it, and then for about a second.

    With `all_hosts`, every host follows the first one's clock, and so makes as many calls.
    """

    def clock() -> float:
        return hosts.from_first(time.perf_counter()) if all_hosts else time.perf_counter()

    function()
    start, calls = clock(), 0
    while (elapsed := clock() - start) < 1 or not calls:
        function()
        calls += 1
    return elapsed / calls


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 100 else f"{hours:,.0f} h"
