"""The machine that a run must fit."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.errors import UserError
from medic_jax.models import hardware
from medic_jax.runtime import devices
from medic_jax.runtime.allocator import GPU_SHARE, GPU_SHARE_VARIABLES

_CGROUPS = Path("/sys/fs/cgroup")


@dataclasses.dataclass(frozen=True)
class Machine:
    """This machine, or one that the user has described. All sizes are in bytes.

    Attributes:
        dtype: What `model.dtype=auto` means on it.
        device_memory: What JAX may allocate on each device, or None if the device is the CPU.
        disk: The free space on its one disk, or None to ask this machine's disks.
    """

    name: str
    target: hardware.Target
    dtype: Any
    devices: int
    host_memory: int
    device_memory: int | None
    disk: int | None = None

    @classmethod
    def local(cls) -> "Machine":
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        count = jax.device_count() if limit else 1  # Several CPU devices share the host's memory.
        dtype = jnp.dtype(hardware.compute_dtype("auto")).name
        return cls(devices.describe(), hardware.target(), dtype, count, _host_memory(), limit)

    @property
    def is_cpu(self) -> bool:
        return self.device_memory is None

    def with_cards(self, count: int, memory: float) -> "Machine":
        """Returns this machine with `count` recent NVIDIA GPUs in place of its own devices."""
        name, usable = f"{count} x {memory / 1e9:g} GB GPU", int(memory * _memory_fraction())
        # With no compute capability, the models use no fused attention, which needs CUDA to trace.
        target = hardware.Target("gpu")
        return dataclasses.replace(
            self, name=name, target=target, dtype="bfloat16", devices=count, device_memory=usable
        )

    def free_space(self, folder: Path) -> tuple[str, int]:
        """Returns a name for the disk that `folder` will be on, and its free bytes."""
        if self.disk is not None:
            return "the described disk", self.disk
        path = Path(os.path.realpath(folder))
        existing = [each for each in (path, *path.parents) if os.path.exists(each)]  # noqa: PTH110
        mount = next(filter(os.path.ismount, existing))
        return f"the disk at {mount}", shutil.disk_usage(existing[0]).free


def _memory_fraction() -> float:
    """The share of a GPU's memory that JAX uses."""
    for name in GPU_SHARE_VARIABLES:
        if text := os.environ.get(name):
            with contextlib.suppress(ValueError):
                if 0 < float(text) <= 1:
                    return float(text)
            raise UserError(f"{name} is {text!r}. Set it to a number above 0 and at most 1.")
    return GPU_SHARE


def _host_memory() -> int:
    """The physical memory, or the limit of a container or a Slurm job if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text(encoding="utf-8").split("::/")[-1].strip())
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
                limits.append(int((_CGROUPS / folder / "memory.max").read_bytes()))
    return min(limits)
