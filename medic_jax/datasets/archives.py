"""Unpacks zip and tar archives into the cache, and again only if the archive changes."""

import logging
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from medic_jax.errors import UserError, abridge
from medic_jax.io import files
from medic_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)

MAX_MEMBERS = 2_000_000
MAX_UNPACKED_BYTES = 512 * 2**30
# Images hardly compress, so an archive that expands more than this is not a dataset.
MAX_GROWTH = 100
ANY_GROWTH_BYTES = 2**30  # Contents up to this size are exempt from MAX_GROWTH.

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))\Z", re.IGNORECASE)
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def is_archive(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def file_stamp(file: Path) -> tuple[int, int, int]:
    """Returns size, mtime and ctime. The ctime reveals a change even if the mtime was restored."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unpack(archive: Path) -> Path:
    """Returns a cached folder of the archive's contents, named after it: `bef` for `bef.zip`."""
    home = files.cache_dir() / "unpacked" / files.fingerprint(str(archive.resolve()))
    finished = home / files.fingerprint(file_stamp(archive))
    name = _SUFFIX.sub("", archive.name).strip(".") or "contents"
    with files.locked(home):
        if not (finished / name).is_dir():
            for outdated in filter(Path.is_dir, list(home.iterdir())):
                shutil.rmtree(outdated)
            draft = home / "incomplete"
            (draft / name).mkdir(parents=True)
            try:
                _extract(archive, draft / name)
                draft.rename(finished)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return finished / name


def _extract(archive: Path, folder: Path) -> None:
    with archive.open("rb") as stream:
        head = stream.read(512)
        if files.looks_like_html(head):
            raise UserError(
                f"{archive} is a web page, not an archive. Its download failed; fetch it again."
            )
        stream.seek(0)
        extract = _extract_zip if head.startswith(b"PK") else _extract_tar
        total = archive.stat().st_size >> 20
        try:
            with progress_bar(f"Unpacking {archive.name}", total, "MiB") as bar:
                skipped = extract(
                    archive, stream, folder, lambda: bar.update((stream.tell() >> 20) - bar.n)
                )
        except (*_ERRORS, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:  # Decoders set no errno; the OS does.
                raise UserError(f"Cannot unpack {archive} into the cache: {error}.") from error
            raise UserError(
                f"{archive} is truncated, damaged or locked ({error}). Download it again, or "
                "unpack it yourself and give the folder as data.source."
            ) from error
    if skipped:
        logger.warning("Links and devices in %s are not unpacked: %s.", archive, abridge(skipped))


def _extract_zip(archive: Path, stream: IO[bytes], folder: Path, progress: Callable) -> list[str]:
    """Extracts the regular files, and returns the names of the links that it skipped."""
    skipped = []
    with zipfile.ZipFile(stream) as opened:
        entries = opened.infolist()
        size = sum(entry.file_size for entry in entries)
        _check_limits(archive, archive.stat().st_size, len(entries), size)
        files.require_space(folder, size, f"Unpacking {archive}")
        for entry in entries:
            is_folder = entry.filename.endswith(("/", "\\"))
            entry.filename = _relative_name(archive, entry.filename)
            if stat.S_ISLNK(entry.external_attr >> 16):
                skipped.append(entry.filename)
            elif not is_folder:
                opened.extract(entry, folder)
            progress()
    return skipped


def _extract_tar(archive: Path, stream: IO[bytes], folder: Path, progress: Callable) -> list[str]:
    """Like `_extract_zip`, but checks the limits as it goes, since a tar file has no index."""
    if not tarfile.is_tarfile(stream):
        raise UserError(
            f"{archive} is not a zip or tar archive, or its start is damaged. Give the dataset's "
            "archive as data.source, or the folder that holds its images and annotations."
        )
    packed, size, skipped = archive.stat().st_size, 0, []
    files.require_space(folder, packed, f"Unpacking {archive}")
    with tarfile.open(fileobj=stream) as opened:
        for count, entry in enumerate(opened, 1):
            chunks: Any = entry.sparse or ()  # tarfile writes them all, whatever `size` says.
            size += max(entry.size, sum(abs(length) for _, length in chunks))
            _check_limits(archive, packed, count, size)
            entry.name = _relative_name(archive, entry.name)
            if entry.isfile():
                opened.extract(entry, folder, set_attrs=False, filter="data")
            elif not entry.isdir():
                skipped.append(entry.name)
            progress()
        opened.fileobj.read(2**20)  # Reading past the padding verifies the compression's checksum.
    return skipped


def _check_limits(archive: Path, packed: int, count: int, size: int) -> None:
    if count > MAX_MEMBERS:
        excess = f"holds over {MAX_MEMBERS:,} files"
    elif size > MAX_UNPACKED_BYTES:
        excess = f"unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB"
    elif size > max(ANY_GROWTH_BYTES, MAX_GROWTH * packed):
        excess = f"unpacks to over {MAX_GROWTH} times its size"
    else:
        return
    raise UserError(
        f"{archive} {excess}, the limit for an archive. "
        "If you trust it, unpack it yourself and give the folder as data.source."
    )


def _relative_name(archive: Path, name: str) -> str:
    path = PureWindowsPath(name)  # This parses both kinds of slash, and drive letters.
    if path.anchor or ".." in path.parts:
        raise UserError(
            f"{archive} holds {name!r}, which points outside its folder. "
            "Get the dataset from its authors."
        )
    return path.as_posix()
