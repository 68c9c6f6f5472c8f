"""Faults at exact points. `python faults.py FAULT FUNCTION N ARGUMENTS...` is `medic ARGUMENTS...`,
with the fault caused just before the Nth call of FUNCTION."""

import contextlib
import itertools
import os
import pkgutil
import resource
import signal
import sys
from unittest import mock


def cause(fault):
    if fault == "full_disk":  # Needs no root. It lets the logs grow, but no checkpoint.
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, hard))
    else:
        os.kill(os.getpid(), signal.Signals[fault])


@contextlib.contextmanager
def injected(fault, function, call):
    real, calls = pkgutil.resolve_name(function), itertools.count(1)

    def wrapped(*arguments, **keywords):
        if next(calls) == call:
            cause(fault)
        return real(*arguments, **keywords)

    # A shell's background job inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with mock.patch(function, wrapped):
            yield
    finally:
        signal.signal(signal.SIGINT, inherited)
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)


if __name__ == "__main__":
    from medic_jax.main import run

    fault, function, call = sys.argv[1:4]
    del sys.argv[1:4]
    with injected(fault, function, int(call)):
        run()
