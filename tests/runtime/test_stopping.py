"""The handlers of SIGTERM and Ctrl-C."""

import concurrent.futures
import signal
import subprocess
import sys
import time

import pytest

from medic_jax.runtime.stopping import Stopped, defer_stop, stop_on_sigterm

SLOW_SAVE = """
import signal, sys, threading
from medic_jax.runtime.stopping import defer_stop

signal.signal(signal.SIGINT, signal.default_int_handler)
with defer_stop():
    threading.Thread(target=threading.Event().wait).start()
    for name in sys.argv[1:]:
        signal.raise_signal(signal.Signals[name])
        print("outlived", name, flush=True)
"""


def handlers():
    return signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), sys.unraisablehook


@pytest.mark.parametrize("first", [["SIGINT"], ["SIGTERM", "SIGTERM"]])
def test_a_further_ctrl_c_does_not_wait_for_the_save(first):
    command = [sys.executable, "-c", SLOW_SAVE, *first, "SIGINT"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 130
    assert done.stdout.splitlines() == [f"outlived {name}" for name in first]
    assert "Stopped at once" in done.stderr


def test_handlers_are_restored():
    before = handlers()
    with stop_on_sigterm():
        with defer_stop() as request:
            signal.raise_signal(signal.SIGTERM)
        assert request.signal == signal.SIGTERM
        with pytest.raises(Stopped):
            signal.raise_signal(signal.SIGTERM)
    assert handlers() == before


def test_other_threads_leave_the_handlers_alone():
    def inside():
        with stop_on_sigterm(), defer_stop():
            return handlers()[:2]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(inside).result() == handlers()[:2]


def test_a_sigterm_in_a_finaliser_is_not_lost():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with stop_on_sigterm(), pytest.raises(Stopped):  # noqa: PT012
        Unlucky()
        time.sleep(30)
