"""File helpers: tolerant reading, atomic writing, locking and the cache folder."""

import codecs
import contextlib
import errno
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from medic_jax.errors import UserError

MAX_TEXT_BYTES = 2**30

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expands a leading `~`. A name such as `~before.png` stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def cache_dir() -> Path:
    """Returns the folder of prepared datasets and features."""
    if chosen := os.environ.get("MEDIC_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "medic-jax"


def looks_like_html(head: bytes) -> bool:
    """Checks whether a file starts like a web page, which a failed download often leaves."""
    start = head[:512].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return start.startswith((b"<!doctype html", b"<html", b"<head"))


def read_text(path: Path) -> str:
    """Reads a text file in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, the limit for text.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if looks_like_html(data):
        raise UserError(f"{path} is a web page, not data. Its download failed; fetch it again.")
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)]
    for encoding in marked[:1] or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def read_json(path: Path) -> Any:
    """Reads a JSON file. A repeated key is an error, since one value would be lost."""

    def without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in items:
            if key in merged:
                raise UserError(f"{path} has the key {key!r} twice. Keep one of them.")
            merged[key] = value
        return merged

    try:
        return json.loads(read_text(path), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, contents: bytes) -> None:
    """Replaces `path` atomically, so that a reader sees either the old contents or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with naming(path):
            draft.write_bytes(contents)
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_vacant(folder: Path, flag: str) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is already in use. Name a new folder with {flag}.")


def sync(path: Path) -> None:
    """Flushes a file's contents, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an `OSError`, since the error of a failed write names no file."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def fingerprint(value: Any) -> str:
    """Returns a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def format_size(size: int) -> str:
    """Formats a number of bytes in the largest unit that it reaches, such as "3.2 MB"."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} bytes"


def require_space(folder: Path, size: int, purpose: str) -> None:
    """Fails early if the cache's disk has fewer than `size` bytes free."""
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{purpose} needs {format_size(size)} in {folder}, which has {format_size(free)} "
            "free. Make room, or set MEDIC_CACHE_DIR to a folder on a larger disk."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates `folder` and holds its lock, first waiting for any other process that holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        logging.getLogger(__name__).info("Waiting for another process to finish in %s.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
