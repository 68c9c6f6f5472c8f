"""File helpers: tolerant reading, atomic writing, locking and the cache folder."""

import codecs
import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from medic_jax.errors import UserError

MAX_TEXT_BYTES = 2**30

# A JSON escape of a backslash or of a whole surrogate pair, or else the lone half of one.
_JSON_ESCAPE = re.compile(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|udc[89a-f].|(ud[89a-f]..))")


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


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, the limit for text.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if looks_like_html(data):
        raise UserError(f"{path} is a web page, not data. Its download failed; fetch it again.")
    return data


def read_text(path: Path, encoding: str = "") -> str:
    """Reads a text file. One that is not Unicode is read as `encoding`, or as chardet suggests."""
    data = _read_bytes(path)
    import chardet  # The GPU check saves checkpoints on machines that lack it.

    detected = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # No DOS, Mac or mainframe code pages.
        # Mostly English files were taken for Vietnamese, and plain ASCII can pass for UTF-7.
        exclude_encodings=["cp1258", "utf-7"],
        max_bytes=MAX_TEXT_BYTES,
        prefer_superset=False,  # It would report ASCII as Windows-1252.
        compat_names=False,
    )
    found = detected["encoding"] or ""
    is_unicode = found.startswith(("ascii", "utf"))
    is_guess = not (is_unicode or encoding)
    encoding = found if is_unicode else encoding or found
    remedy = "Save it as UTF-8, or name its encoding with --encoding or data.encoding."
    if not encoding:
        raise UserError(f"{path} is not a text table or JSON in a known encoding. {remedy}")
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}. Name one such as gbk.") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{path}, line {line} is not {encoding} text. {remedy}") from error
    if is_guess and (sample := re.search(r".{0,20}[^\0-\x7f][^\r\n]{0,20}", text)):
        message = "%s is not Unicode. It was read as %s, which gives %r. Is that wrong? %s"
        logging.getLogger(__name__).warning(message, path, encoding, sample[0], remedy)
    return text


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def read_own_json(path: Path) -> Any:
    """Reads a file that we wrote. It is Unicode, so the slow search for its encoding is spared."""
    return parse_json(_read_bytes(path), str(path))


def parse_json(text: str | bytes, place: str) -> Any:
    """Parses JSON. A repeated key is an error, since one value would be lost."""

    def without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in items:
            if key in merged:
                raise UserError(f"{place} has the key {key!r} twice. Keep one of them.")
            merged[key] = value
        return merged

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place} is not valid JSON: {error}.") from error


def check_surrogates(path: Path, text: str) -> None:
    """Refuses JSON with half a character, unless it is Python's escape of a file name's byte."""
    if broken := next((match for match in _JSON_ESCAPE.finditer(text) if match[1]), None):
        line = len(re.findall(r"\r*\n|\r", text[: broken.start()])) + 1
        raise UserError(
            f"{path}, line {line} has a broken surrogate, {broken[0]}, which is half of a "
            "character such as an emoji. Remove it."
        )


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Replaces `path` atomically, so that a reader sees either the old contents or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with naming(path):
            with draft.open("wb") as file:
                yield file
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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
    import filelock  # The GPU check saves checkpoints on machines that lack it.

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
