"""What one run or several need in all, and whether a machine has it."""

import dataclasses
from collections.abc import Iterator, Sequence

from medic_jax.config.settings import Role, keys_with
from medic_jax.experiment.planning import disk, hours, memory, remedies, weights
from medic_jax.experiment.planning.job import Job
from medic_jax.experiment.planning.machine import Machine
from medic_jax.io.files import format_size
from medic_jax.runtime import devices

GB = 1e9
_COUNTED = ("features", "training_features_gb")  # These follow from the images and their shape.
_FIGURES = (
    *("disk_gb", "download_gb", "cache_gb", "new_disk_gb", *disk.KINDS, "training_features_gb"),
    *("host_memory_gb", "device_memory_gb", "features_on_device", "hours"),
)


@dataclasses.dataclass(frozen=True)
class Remedy:
    """Settings with which the runs fit, and what they then need.

    Attributes:
        changes_results: The keys among `settings` with which the runs train another model.
    """

    settings: remedies.Changes
    changes_results: list[str]
    disk_gb: float
    host_memory_gb: float
    device_memory_gb: float
    features_on_device: bool


@dataclasses.dataclass(frozen=True)
class Needs:
    """The JSON of `medic plan`. docs/runs.md describes the fields."""

    disk_gb: float
    host_memory_gb: float
    device_memory_gb: float
    hours: float
    download_gb: float
    cache_gb: float
    new_disk_gb: float
    disk_gb_by_kind: dict[str, float]
    hours_by_stage: dict[str, float]
    training_features_gb: float
    features_on_device: bool
    machine: dict[str, str | float | None]
    fits: bool
    shortfalls: dict[str, str]
    remedy: Remedy | None
    estimates: list[str]
    assumptions: list[str]


def estimate(jobs: Sequence[Job], machine: Machine) -> Needs:
    """Totals the runs' files and hours. They run one at a time, so memory is the most of any."""
    for job in jobs:
        devices.check_batch_size(job.settings.train.batch_size, machine.devices)
    items = disk.distinct_items(jobs, machine)
    sizes = {kind: sum(x.size for x in items if x.kind == kind) / GB for kind in disk.KINDS}
    peak, by_stage = _peak(jobs, machine), hours.hours(jobs, items)
    disk_name, demand, free = remedies.disk_demand(items, machine)
    limits = {
        "disk": (demand, free, f"the free space on {disk_name} is"),
        "host_memory": (peak.host, machine.host_memory, "the host has"),
        "device_memory": (peak.device, machine.device_memory, "on each device JAX may use"),
    }
    shortfalls = {
        name: f"It needs {format_size(int(need))}, and {text} {format_size(limit)}."
        for name, (need, limit, text) in limits.items()
        if limit is not None and need > limit
    }
    is_counted = all(job.settings.data.name != "custom" or job.settings.data.source for job in jobs)
    return Needs(
        disk_gb=sum(sizes.values()),
        host_memory_gb=peak.host / GB,
        device_memory_gb=peak.device / GB,
        hours=sum(by_stage.values()),
        download_gb=sum(sizes[kind] for kind in disk.DOWNLOADS),
        cache_gb=sum(sizes[kind] for kind in disk.CACHES),
        new_disk_gb=sum(item.missing for item in items) / GB,
        disk_gb_by_kind=sizes,
        hours_by_stage=by_stage,
        training_features_gb=max(map(memory.training_feature_bytes, jobs)) / GB,
        features_on_device=all(memory.features_stay(job, machine) for job in jobs),
        machine={
            "devices": machine.name,
            "timed_on": Machine.local().name,
            "free_disk_gb": free / GB,
            "host_memory_gb": machine.host_memory / GB,
            "device_memory_gb": machine.device_memory and machine.device_memory / GB,
        },
        fits=not shortfalls,
        shortfalls=shortfalls,
        remedy=_remedy(jobs, machine) if shortfalls else None,
        estimates=[name for name in _FIGURES if not (is_counted and name in _COUNTED)],
        assumptions=list(dict.fromkeys(text for job in jobs for text in _assumptions(job))),
    )


def _peak(jobs: Sequence[Job], machine: Machine) -> memory.Memory:
    stages = [stage(job, machine) for job in jobs for stage in memory.STAGES.values()]
    return memory.Memory(*map(max, zip(*stages, strict=True)))


def _remedy(jobs: Sequence[Job], machine: Machine) -> Remedy | None:
    if (changes := remedies.fit_disk(jobs, machine)) is None:
        return None
    if (more := remedies.fit_memory([job.changed(changes) for job in jobs], machine)) is None:
        return None
    changes |= more
    changed = [job.changed(changes) for job in jobs]
    peak = _peak(changed, machine)
    return Remedy(
        changes,
        [key for key in changes if key not in keys_with(Role.INCIDENTAL)],
        sum(item.size for item in disk.distinct_items(changed, machine)) / GB,
        peak.host / GB,
        peak.device / GB,
        all(memory.features_stay(job, machine) for job in changed),
    )


def _assumptions(job: Job) -> Iterator[str]:
    model = job.settings.model
    if job.data.assumption:
        yield job.data.assumption
    if name := weights.sized_as(model):
        yield f"The backbone's checkpoint is not on the disk, and is sized as {name}."
    if job.settings.train.patience:
        yield "Training is assumed to take all its steps, but train.patience may stop it sooner."
