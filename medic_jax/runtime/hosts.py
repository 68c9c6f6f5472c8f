"""Barriers and messages between the processes of a run. With one process, they cost nothing.

Every process must make the same calls in the same order, from its main thread. Messages go through
JAX's coordinator and not through the devices, so a wait can outlast a whole feature extraction.
"""

import itertools
import json
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from medic_jax.errors import UserError, abridge

Value = TypeVar("Value")

# A wait needs no real limit, since a process that fails or dies ends the others.
_WEEK_MS = 7 * 24 * 3600 * 1000
# NFS remembers for up to a minute that a file was absent.
SHARING_SECONDS = 60
_call_numbers = itertools.count()


def index() -> int:
    """Returns this process's id. Unlike `jax.process_index`, this starts no backend."""
    return state.process_id if (state := _distributed_state()) else 0


def is_first() -> bool:
    """Whether this is the process that writes the run's folder."""
    return index() == 0


def coordinator() -> Any:
    """Returns the client of JAX's coordinator, or None in a single-process run."""
    return state.client if (state := _distributed_state()) else None


def _distributed_state() -> Any:
    """Returns None with one process. It does not import JAX, since `compare` runs without it."""
    if not ((jax := sys.modules.get("jax")) and jax.distributed.is_initialized()):
        return None
    from jax._src.distributed import global_state  # JAX has no public way to its coordinator.

    return global_state


def meet() -> None:
    """Waits until every process has reached this barrier."""
    if client := coordinator():
        client.wait_at_barrier(f"medic/meeting/{next(_call_numbers)}", _WEEK_MS)


def gather(value: Value) -> list[Value]:
    """Returns each process's `value`, ordered by id. It must survive a JSON round trip."""
    if not (client := coordinator()):
        return [value]
    folder = f"medic/values/{next(_call_numbers)}/"
    client.key_value_set(f"{folder}{index():09}", json.dumps(value))
    meet()
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(folder))]


def from_first(value: Value) -> Value:
    """Broadcasts process 0's `value`, for a decision on which all must agree."""
    return gather(value)[0]


def require_same(facts: Mapping[str, object], remedy: str) -> None:
    """Raises a UserError if any process's `facts` differ from those of process 0."""
    first, *others = gather({name: repr(fact) for name, fact in facts.items()})
    for number, theirs in enumerate(others, 1):
        if names := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
            raise UserError(f"Processes 0 and {number} differ in {abridge(names)}. {remedy}")


def require_shared(path: Path) -> None:
    """Raises a UserError unless this process sees the file that process 0 has just written."""
    meet()
    deadline = time.monotonic() + SHARING_SECONDS
    while not path.exists():
        if time.monotonic() >= deadline:
            raise UserError(
                f"Process {index()} does not see {path}, which process 0 has written. Give every "
                "host the same --workdir, on a file system that they share."
            )
        time.sleep(0.5)
