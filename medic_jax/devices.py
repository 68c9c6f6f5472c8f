"""The devices: one `data` axis across all of them, and a word when a GPU lies idle."""

import logging
import os
import shutil
import subprocess

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from medic_jax.errors import UserError

logger = logging.getLogger(__name__)


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("data",))


def replicated() -> NamedSharding:
    """For weights: a copy on every device."""
    return NamedSharding(_mesh(), PartitionSpec())


def by_batch() -> NamedSharding:
    """For batches: the first axis split among the devices."""
    return NamedSharding(_mesh(), PartitionSpec("data"))


def round_up_to_devices(batch_size: int) -> int:
    return batch_size + -batch_size % jax.device_count()


def check_batch_size(batch_size: int) -> None:
    if batch_size % jax.device_count():
        raise UserError(
            f"train.batch_size ({batch_size}) must be a multiple of the {jax.device_count()} "
            f"devices. Use {round_up_to_devices(batch_size)}, or hide some with "
            "CUDA_VISIBLE_DEVICES."
        )


def describe() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"


def warn_if_gpu_is_idle() -> None:
    if jax.default_backend() != "cpu" or not _has_nvidia_gpu():
        return
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        fix = "Unset JAX_PLATFORMS to use it."
    elif os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        fix = "Unset CUDA_VISIBLE_DEVICES to use it."
    else:
        fix = 'Install its CUDA build: run `make install`, or `pip install "jax[cuda12]"`.'
    logger.warning("This machine has an NVIDIA GPU, but JAX is running on the CPU. %s", fix)


def _has_nvidia_gpu() -> bool:
    if not (program := shutil.which("nvidia-smi")):
        return False
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU")
