"""Caches a language model's answers on disk, so that no caption is sent twice."""

import threading
from pathlib import Path

from medic_jax.io.files import fingerprint


class AnswerCache:
    """An append-only file with a line per answer: the caption's fingerprint, a space, the answer.

    A killed process may leave a truncated last line, so callers must validate cached answers too.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self._lock = threading.Lock()
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        self._answers = {key: answer for key, _, answer in (line.partition(" ") for line in lines)}

    def get(self, caption: str) -> str:
        """Returns the answer that an earlier run stored for `caption`; empty if there is none."""
        return self._answers.get(fingerprint(caption), "")

    def put(self, caption: str, answer: str) -> None:
        """Stores an answer of one line. Several threads may call this at once."""
        # The line break comes first, to separate this answer from a truncated one.
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{fingerprint(caption)} {answer}")
