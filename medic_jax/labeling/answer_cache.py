"""A language model's answers on disk, so that no caption is paid for twice."""

import threading
from pathlib import Path

from medic_jax.io.files import fingerprint


class AnswerCache:
    """A file that gains a line for each answer: the caption's fingerprint, a space, the answer.

    A kill can tear only the last line, so callers check an answer from here like any other.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self._lock = threading.Lock()
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        self._answers = {key: answer for key, _, answer in (line.partition(" ") for line in lines)}

    def get(self, caption: str) -> str:
        """The answer that an earlier run stored for `caption`; empty if there is none."""
        return self._answers.get(fingerprint(caption), "")

    def put(self, caption: str, answer: str) -> None:
        """Stores an answer of one line. Several threads may call this at once."""
        # The line break comes first, to part this answer from a torn one.
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{fingerprint(caption)} {answer}")
