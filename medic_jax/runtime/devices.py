"""Shards arrays over one `data` mesh axis that spans the devices of all hosts."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from medic_jax.errors import UserError

logger = logging.getLogger(__name__)


def _mesh(local: bool) -> Mesh:
    return Mesh(np.array(jax.local_devices() if local else jax.devices()), ("data",))


def replicated(*, local: bool = False) -> NamedSharding:
    """Returns the sharding for weights: a copy on each device (of this host, if `local`)."""
    return NamedSharding(_mesh(local), PartitionSpec())


def by_batch(*, local: bool = False) -> NamedSharding:
    """Returns the sharding for batches: axis 0 split over devices (of this host, if `local`)."""
    return NamedSharding(_mesh(local), PartitionSpec("data"))


def replicate(tree: Any) -> Any:
    """Copies arrays that every host already has to every device.

    `jax.device_put` would first gather them from all hosts, to check that they are equal.
    """
    sharding = replicated()
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    local = jax.device_put(tree, replicated(local=True))
    return jax.tree.map(lambda leaf: _view(leaf, sharding), local)


def _view(leaf: jax.Array, sharding: NamedSharding) -> jax.Array:
    """Gives a replicated array another replicated sharding, without copying it."""
    copies = [shard.data for shard in leaf.addressable_shards]
    return jax.make_array_from_single_device_arrays(leaf.shape, sharding, copies)


def assemble(size: int, make: Callable[[slice], Any], sharding: jax.sharding.Sharding) -> Any:
    """Builds a sharded batch of `size` rows. Each host makes only its own devices' rows.

    `make` returns a tree of arrays for a slice of the rows.
    """
    indices = sharding.addressable_devices_indices_map((size,))
    shards = [jax.device_put(make(rows), device) for device, (rows,) in indices.items()]  # type: ignore[misc]

    def join(*parts: jax.Array) -> jax.Array:
        shape = (size, *parts[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))

    return jax.tree.map(join, *shards)


def fetch(tree: Any) -> Any:
    """Gathers arrays into NumPy. If they span several hosts, every host must call this."""
    if not all(leaf.is_fully_addressable for leaf in jax.tree.leaves(tree)):
        tree = jax.jit(_unchanged, out_shardings=replicated())(tree)
    return jax.device_get(tree)


def _unchanged(tree: Any) -> Any:
    return tree


def on_this_host(tree: Any) -> Any:
    """Returns host-local views of replicated arrays, for work without the other hosts."""
    if jax.process_count() == 1:
        return tree
    return jax.tree.map(lambda leaf: _view(leaf, replicated(local=True)), tree)


def round_up_to_devices(batch_size: int) -> int:
    return batch_size + -batch_size % jax.device_count()


def check_batch_size(batch_size: int, count: int) -> None:
    """Refuses a training batch that `count` devices cannot share equally."""
    if missing := -batch_size % count:
        raise UserError(
            f"train.batch_size ({batch_size}) must be a multiple of the {count} devices. "
            f"Use {batch_size + missing}, or hide some with CUDA_VISIBLE_DEVICES."
        )


def describe() -> str:
    spread = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}{spread}"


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
