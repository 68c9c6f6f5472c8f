"""The processors that both sides share, and the user's copy of the release."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.worker import BenchmarkError

RELEASE_URL, RELEASE_COMMIT = "https://github.com/VisualAIKHU/MEDIC", "f2771aa"
OLDEST_TORCH = (2, 4)  # For fused Adam on the CPU.


def count_threads() -> int:
    """The CPUs that this process may use. XLA starts a thread for each, and `taskset` sets them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


class Peer(NamedTuple):
    checkout: Path
    python: str

    @classmethod
    def find(cls, folder: str, python: str) -> "Peer":
        checkout = Path(folder).expanduser().resolve()
        for name in ("models/model.py", "models/CCR_expert.py"):
            if not (checkout / name).is_file():
                raise BenchmarkError(
                    f"--peer: {checkout} has no {name}. "
                    f"Give a checkout of {RELEASE_URL} at {RELEASE_COMMIT}."
                )
        if not (program := shutil.which(Path(python).expanduser())):
            raise BenchmarkError(f"--peer_python: {python} is not a program.")
        version = _output(program, "-c", "import numpy, torch; print('torch', torch.__version__)")
        found = re.search(r"^torch (\d+)\.(\d+)", version, re.MULTILINE)
        if not found or tuple(map(int, found.groups())) < OLDEST_TORCH:
            raise BenchmarkError(
                f"--peer_python: {python} must be a Python with NumPy and with PyTorch "
                f"{'.'.join(map(str, OLDEST_TORCH))} or later."
            )
        # Following its link would lead out of a virtual environment.
        return cls(checkout, str(Path(program).absolute()))

    def commit(self) -> str | None:
        """With `-dirty` if a model was edited; None if the folder is not a repository."""
        if not (self.checkout / ".git").exists():
            return None
        git = ("git", "--no-optional-locks", "-C", str(self.checkout))
        edited = _output(*git, "status", "--porcelain", "--untracked-files=no", "models")
        head = _output(*git, "rev-parse", "HEAD")
        return head + "-dirty" * bool(edited) if head else None


def _output(*command: str) -> str:
    """What a command prints, or nothing if it fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
