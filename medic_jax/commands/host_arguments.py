"""The flags that spread a command over several hosts."""

import argparse
import os
import re
import sys

from medic_jax.errors import UserError
from medic_jax.runtime.addresses import Cluster

_FLAGS = {
    "coordinator": ("HOST:PORT", "where process 0 listens"),
    "num_processes": ("N", "how many processes run this command"),
    "process_id": ("I", "this process's index, from 0"),
}
_SLURM = {"num_processes": "SLURM_NTASKS", "process_id": "SLURM_PROCID"}


def add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    for name, (metavar, about) in _FLAGS.items():
        group.add_argument(f"--{name}", metavar=metavar, help=f"{about} (or MEDIC_{name.upper()})")
    group.add_argument(
        "--from_slurm", action="store_true", help="read the process count and id from srun"
    )


def join_hosts(args: argparse.Namespace) -> None:
    if cluster := read_cluster(args):
        from medic_jax.runtime.cluster import join  # Loads JAX.

        join(cluster)


def leave_hosts(status: int) -> None:
    """Leaves the cluster, if one was joined. After a failure, this exits the process."""
    if cluster := sys.modules.get("medic_jax.runtime.cluster"):
        cluster.leave(status)


def read_cluster(args: argparse.Namespace) -> Cluster | None:
    """Returns the cluster that the flags or environment describe, or None for a single process."""
    if "coordinator" not in args:
        return None
    variables = {name: f"MEDIC_{name.upper()}" for name in _FLAGS}
    if args.from_slurm:
        variables |= _SLURM
    given = {name: getattr(args, name) or os.environ.get(variables[name], "") for name in _FLAGS}
    if not any(given.values()) and not args.from_slurm:
        return None
    if missing := [f"--{name} (or {variables[name]})" for name in _FLAGS if not given[name]]:
        raise UserError(f"To run on several hosts, also give {' and '.join(missing)}.")
    address, size, index = given.values()
    parts = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*)):(\d+)", address)
    if not parts or not 0 < int(parts[3]) < 2**16:
        raise UserError(f"The coordinator must be HOST:PORT, as in 10.0.0.1:29500, not {address}.")
    if not (size.isdecimal() and index.isdecimal() and int(index) < int(size) < 2**31):
        raise UserError(
            f"There is no process {index} of {size}. Give whole numbers, with --process_id from 0 "
            "to one less than --num_processes."
        )
    return Cluster(parts[1] or parts[2], int(parts[3]), int(size), int(index))
