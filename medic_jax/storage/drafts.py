"""Outputs that one process writes at a time, and that appear only when they are complete."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.runtime import exhaustion


@contextlib.contextmanager
def exclusive(lock: Path, output: Path, flag: str) -> Iterator[None]:
    """Holds the temporary file `lock`, and refuses `output` if another process holds it."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, blocking=False))
        except filelock.Timeout as error:
            raise UserError(
                f"Another process is writing {output}. Wait for it, or name another with {flag}."
            ) from error
        stack.callback(lock.unlink, missing_ok=True)
        yield


@contextlib.contextmanager
def new_folder(folder: Path, flag: str) -> Iterator[Path]:
    """Yields a temporary folder, then renames it atomically to `folder` if that is still vacant.

    It first deletes the drafts that killed processes have left beside `folder`.
    """
    folder = folder.resolve()
    for abandoned in folder.parent.glob(".draft-*"):
        with contextlib.suppress(UserError, OSError):  # It is in use, or it is someone else's.
            if {path.name for path in abandoned.iterdir()} <= {".lock", "folder"}:
                with _draft_in(abandoned, folder, flag):
                    pass
    scratch = folder.with_name(f".draft-{files.fingerprint(folder.name)}")
    with exhaustion.writing_to(folder, drafted=True), _draft_in(scratch, folder, flag) as draft:
        draft.mkdir()
        yield draft
        files.check_vacant(folder, flag)
        draft.rename(folder)


@contextlib.contextmanager
def _draft_in(scratch: Path, folder: Path, flag: str) -> Iterator[Path]:
    """Locks `scratch`, yields the path of a draft in it, and then deletes both."""
    try:
        with exclusive(scratch / ".lock", folder, flag):
            try:
                yield scratch / "folder"
            finally:
                shutil.rmtree(scratch / "folder", ignore_errors=True)
    finally:
        with contextlib.suppress(OSError):  # Another process holds it.
            scratch.rmdir()
