"""What SIGTERM and Ctrl-C do: stop now, or at the next point where nothing would be lost."""

import contextlib
import dataclasses
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType


class Stopped(KeyboardInterrupt):
    """A signal ended the command. It unwinds as Ctrl-C does, past every `except Exception`.

    Attributes:
        step: The step at which training was saved, or 0 outside training.
    """

    def __init__(self, number: int, step: int = 0) -> None:
        super().__init__(number, step)
        self.signal = signal.Signals(number)
        self.step = step


@dataclasses.dataclass
class StopRequest:
    """The number of the signal that asked to stop, or 0."""

    signal: int = 0


@contextlib.contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise `Stopped`, so that locks, drafts and child processes are cleared up."""

    def stop(number: int, _: FrameType | None) -> None:
        raise Stopped(number)

    def try_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finaliser or in JAX's garbage-collection callback."""
        if isinstance(lost.exc_value, Stopped):
            threading.Timer(0.05, os.kill, (os.getpid(), lost.exc_value.signal)).start()
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, try_again
    try:
        with _handling(stop, signal.SIGTERM):
            yield
    finally:
        sys.unraisablehook = usual_hook


@contextlib.contextmanager
def defer_stop() -> Iterator[StopRequest]:
    """Notes SIGTERM and Ctrl-C for the caller to act on. A further Ctrl-C ends the process.

    A further SIGTERM does not: a scheduler and a wrapper script may each pass on the same one.
    """
    request = StopRequest()

    def note(number: int, _: FrameType | None) -> None:
        if not request.signal:
            request.signal = number
            _say("Saving before stopping. Ctrl-C stops at once.")
        elif number == signal.SIGINT:
            _say("Stopped at once. The same command resumes from the last whole checkpoint.")
            os._exit(128 + number)  # An exception would wait for the threads that are saving.

    with _handling(note, signal.SIGTERM, signal.SIGINT):
        yield request


def _say(message: str) -> None:
    """Unbuffered, because a handler may have interrupted a write to `sys.stderr`."""
    with contextlib.suppress(OSError, ValueError):
        os.write(sys.stderr.fileno(), f"\n{message}\n".encode())


@contextlib.contextmanager
def _handling(
    handler: Callable[[int, FrameType | None], None], *numbers: signal.Signals
) -> Iterator[None]:
    """Spares signals that are ignored or handled outside Python, and all off the main thread."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
