"""Running the Java programs that ship inside pycocoevalcap.

Its Python wrappers are not used: they write into their own folder, download without asking,
and hang after a fault.
"""

import importlib.metadata
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

# Otherwise the user's locale would decide how text is decoded and how numbers are written.
_LOCALE_FLAGS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class MetricUnavailable(Exception):
    """A metric cannot be computed, so it is skipped. The message says how to fix that."""


def bundled_jar(name: str) -> Path:
    package = importlib.metadata.distribution("pycocoevalcap")
    jar = Path(str(package.locate_file(f"pycocoevalcap/{name}")))
    if not jar.is_file():
        raise MetricUnavailable(f"{jar} is missing. Install pycocoevalcap again.")
    return jar


def find_java(name: str, remedy: str) -> str:
    if java := shutil.which(name):
        return java
    raise MetricUnavailable(f"Java was not found as {name!r}. {remedy}")


def run_java(java: str, arguments: Sequence[str], *, seconds: float, stdin: str = "") -> str:
    """Runs Java and returns its output. It is killed after `seconds`, or on an interrupt."""
    try:
        done = subprocess.run(
            [java, *_LOCALE_FLAGS, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise MetricUnavailable(
            f"Java did not finish in {seconds:.0f} s. Try again with more free memory."
        ) from error
    except OSError as error:
        raise MetricUnavailable(f"Cannot run {java}: {error.strerror}. Reinstall it.") from error
    if done.returncode:
        lines = (done.stderr + done.stdout).strip().splitlines() or ["no message"]
        cause = next((line for line in lines if "Error" in line or "Exception" in line), lines[-1])
        raise MetricUnavailable(
            f"Java ended with status {done.returncode} ({cause:.200}). "
            f"Check that `{java} -version` works, the jars are whole and there is free memory."
        )
    return done.stdout + done.stderr
