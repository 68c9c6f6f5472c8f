"""What the processes of one run say to each other. With one process, all of this is free.

Every process must make the same calls in the same order, from its main thread. Messages go through
JAX's coordinator and not through the devices, so a wait may last as long as an extraction does.
"""

import itertools
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from jax._src.distributed import global_state  # JAX has no public way to its coordinator.

from medic_jax.errors import UserError, abridge

Value = TypeVar("Value")

# A wait needs no real limit, since a process that fails or dies ends the others.
_WEEK_MS = 7 * 24 * 3600 * 1000
# NFS remembers for up to a minute that a file was absent.
SHARING_SECONDS = 60
_turns = itertools.count()


def index() -> int:
    """This process's id. Unlike `jax.process_index`, this starts no backend."""
    return global_state.process_id


def is_first() -> bool:
    """Whether this is the process that writes the run's folder."""
    return index() == 0


def coordinator() -> Any:
    """The client of JAX's coordinator, or None for a process on its own."""
    return global_state.client


def meet() -> None:
    """Waits until every process has come here."""
    if client := coordinator():
        client.wait_at_barrier(f"medic/meeting/{next(_turns)}", _WEEK_MS)


def gather(value: Value) -> list[Value]:
    """Each process's `value`, in the order of their ids. It must survive JSON unchanged."""
    if not (client := coordinator()):
        return [value]
    folder = f"medic/values/{next(_turns)}/"
    client.key_value_set(f"{folder}{index():09}", json.dumps(value))
    meet()
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(folder))]


def from_first(value: Value) -> Value:
    """The first process's `value`, for a decision on which all must agree."""
    return gather(value)[0]


def require_same(facts: Mapping[str, object], remedy: str) -> None:
    """Refuses to go on with a process that has other `facts` than the first."""
    first, *others = gather({name: repr(fact) for name, fact in facts.items()})
    for number, theirs in enumerate(others, 1):
        if names := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
            raise UserError(f"Processes 0 and {number} differ in {abridge(names)}. {remedy}")


def require_shared(path: Path) -> None:
    """Refuses to go on unless this process sees the file that the first has just written."""
    meet()
    deadline = time.monotonic() + SHARING_SECONDS
    while not path.exists():
        if time.monotonic() >= deadline:
            raise UserError(
                f"Process {index()} does not see {path}, which process 0 has written. Give every "
                "host the same --workdir, on a file system that they share."
            )
        time.sleep(0.5)
