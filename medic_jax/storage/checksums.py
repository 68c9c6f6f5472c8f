"""A list of checksums inside a folder, which `sha256sum --check` reads too.

Orbax silently restores an array with a flipped bit, so it cannot be relied on to detect damage.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from medic_jax.io import files

NAME = "SHA256SUMS"


class DamageError(Exception):
    """Files are not as they were written. The message says which."""


def seal(folder: Path) -> None:
    """Writes the checksum of every file under `folder`, and syncs the whole folder to disk."""
    names = sorted(_names(folder))
    files.write_text(
        folder / NAME, "".join(f"{files.file_digest(folder / n)}  {n}\n" for n in names)
    )
    for path in (*folder.rglob("*"), folder):
        files.sync(path)


def verify(folder: Path, only: tuple[str, ...] = ("",)) -> None:
    """Raises `DamageError` for a missing file, or an altered one whose name starts with `only`.

    A permission error is not damage, and raises `OSError` as usual.
    """
    try:
        lines = (folder / NAME).read_text(encoding="utf-8", errors="replace").splitlines()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DamageError(f"{NAME} is missing") from error
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    present = set(_names(folder))
    if unlisted := present - listed.keys():
        raise DamageError(f"{NAME} does not list {min(unlisted)}")
    if missing := listed.keys() - present:
        raise DamageError(f"{min(missing)} is missing")
    for name, digest in listed.items():
        if name.startswith(only) and files.file_digest(folder / name) != digest:
            raise DamageError(f"{name} does not match its checksum")


def _names(folder: Path, prefix: str = "") -> Iterator[str]:
    """Skips the hidden files that file managers add. Unlike `rglob`, raises if access is denied."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            yield from _names(Path(entry), f"{prefix}{entry.name}/")
        elif entry.name != NAME and not entry.name.startswith("."):
            yield prefix + entry.name
