"""Handles SIGTERM and Ctrl-C, either at once or after the caller has saved its work."""

import contextlib
import dataclasses
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType


class Stopped(KeyboardInterrupt):
    """Raised when a signal ends the command. Like Ctrl-C, it bypasses `except Exception`.

    Attributes:
        step: The step at which training was saved, or 0 outside training.
    """

    def __init__(self, number: int, step: int = 0) -> None:
        super().__init__(number, step)
        self.signal = signal.Signals(number)
        self.step = step


@dataclasses.dataclass
class StopRequest:
    """Holds the number of the stop signal received, or 0 if there was none."""

    signal: int = 0


@contextlib.contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise `Stopped`, so that locks, temporary files and children are cleaned up."""

    def stop(number: int, _: FrameType | None) -> None:
        raise Stopped(number)

    def resend_signal(unraisable: "sys.UnraisableHookArgs") -> None:
        """Retries a stop that Python dropped in a finaliser or in JAX's GC callback."""
        if isinstance(unraisable.exc_value, Stopped):
            threading.Timer(0.05, os.kill, (os.getpid(), unraisable.exc_value.signal)).start()
        else:
            usual_hook(unraisable)

    usual_hook, sys.unraisablehook = sys.unraisablehook, resend_signal
    try:
        with _handling(stop, signal.SIGTERM, signal.SIGHUP):
            yield
    finally:
        sys.unraisablehook = usual_hook


@contextlib.contextmanager
def defer_stop() -> Iterator[StopRequest]:
    """Records SIGTERM and Ctrl-C for the caller to act on. A second Ctrl-C ends the process.

    A second SIGTERM does not: a scheduler and a wrapper script may each pass on the same one.
    """
    request = StopRequest()

    def record(number: int, _: FrameType | None) -> None:
        if not request.signal:
            request.signal = number
            _print("Saving before stopping. Ctrl-C stops at once.")
        elif number == signal.SIGINT:
            _print("Stopped at once. The same command resumes from the last whole checkpoint.")
            os._exit(128 + number)  # An exception would wait for the threads that are saving.

    with _handling(record, signal.SIGTERM, signal.SIGINT):
        yield request


def _print(message: str) -> None:
    """Writes unbuffered, because a signal handler may have interrupted a write to `sys.stderr`."""
    with contextlib.suppress(OSError, ValueError):
        os.write(sys.stderr.fileno(), f"\n{message}\n".encode())


@contextlib.contextmanager
def _handling(
    handler: Callable[[int, FrameType | None], None], *numbers: signal.Signals
) -> Iterator[None]:
    """Installs `handler` if on the main thread, except for ignored or non-Python signals."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
