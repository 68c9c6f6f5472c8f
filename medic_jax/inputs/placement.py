"""Decides whether the training features stay on the device, or are streamed from the disk."""

import logging
from collections.abc import Callable

import jax

from medic_jax.errors import UserError
from medic_jax.runtime import hosts

logger = logging.getLogger(__name__)

# The fraction of device memory kept for what a trial step omits: validation and queued batches.
RESERVED_SHARE = 0.1


def keep_on_device(choice: str, size: int, trial_step: Callable[[], object]) -> bool:
    """Whether to keep `size` bytes of features on every device. All hosts get the same answer.

    Args:
        choice: `train.features_on_device`.
        trial_step: Runs a train step to its end, so that the devices' peak use includes one.
    """
    # The CPU reports no memory. There, the page cache already keeps whatever fits.
    if choice == "never" or "bytes_limit" not in (jax.local_devices()[0].memory_stats() or {}):
        return choice == "always"
    trial_step()
    reserved = RESERVED_SHARE if choice == "auto" else 0
    room = min(hosts.gather(min(_room(device, reserved) for device in jax.local_devices())))
    facts = (
        f"The training features take {size / 1e9:.1f} GB, and beside the train step a device has "
        f"room for {room / 1e9:.1f} GB."
    )
    if choice == "always" and size > room:
        raise UserError(f"{facts} Stream them with --config.train.features_on_device=auto.")
    logger.info("%s They %s.", facts, "stay on the device" if size <= room else "are streamed")
    return size <= room


def _room(device: jax.Device, reserved: float) -> int:
    memory = device.memory_stats()
    return max(0, int(memory["bytes_limit"] * (1 - reserved)) - memory["peak_bytes_in_use"])
