"""Unpacks zip and tar archives into the cache, once for each state of the archive."""

import functools
import logging
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from medic_jax.errors import UserError, abridge
from medic_jax.io import files
from medic_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)

MAX_MEMBERS = 2_000_000
MAX_UNPACKED_BYTES = 512 * 2**30
# Images hardly compress, so an archive that grows this much is no dataset. Small ones may.
MAX_GROWTH = 100
ANY_GROWTH_BYTES = 2**30

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))\Z", re.IGNORECASE)
# zipfile raises RuntimeError for a password, and for a compression that it does not know.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Member(NamedTuple):
    name: str
    is_folder: bool
    open: Callable[[], Any] | None  # None unless it is a plain file.


def is_archive(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def file_stamp(file: Path) -> tuple[int, int, int]:
    """Changes whenever `file` does. The last of the three survives a restored modification time."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unpack(archive: Path) -> Path:
    """A folder in the cache with the contents of `archive`, named like it: `bef` for `bef.zip`."""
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
        read_members = _zip_members if head.startswith(b"PK") else _tar_members
        try:
            _write(read_members(archive, stream, folder), archive, stream, folder)
        except (*_DAMAGE, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:  # The disk's fault, not the decoder's.
                raise UserError(f"Cannot unpack {archive} into the cache: {error}.") from error
            raise UserError(
                f"{archive} is truncated, damaged or locked ({error}). Download it again, or "
                "unpack it yourself and give the folder as data.source."
            ) from error


def _write(members: Iterator[_Member], archive: Path, stream: IO[bytes], folder: Path) -> None:
    left_out = []
    with progress_bar(f"Unpacking {archive.name}", archive.stat().st_size >> 20, "MiB") as bar:
        for member in members:
            target = folder / _inner_path(archive, member.name)
            if member.open:
                target.parent.mkdir(parents=True, exist_ok=True)
                with member.open() as contents, target.open("wb") as copy:
                    shutil.copyfileobj(contents, copy)
            elif not member.is_folder:
                left_out.append(member.name)
            bar.update((stream.tell() >> 20) - bar.n)
    if left_out:
        logger.warning("Links and devices in %s are not unpacked: %s.", archive, abridge(left_out))


def _zip_members(archive: Path, stream: IO[bytes], folder: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as opened:
        entries = opened.infolist()
        size = sum(entry.file_size for entry in entries)
        _check_limits(archive, archive.stat().st_size, len(entries), size)
        files.require_space(folder, size, f"Unpacking {archive}")
        for entry in entries:
            is_folder = entry.filename.endswith(("/", "\\"))
            is_file = not is_folder and not stat.S_ISLNK(entry.external_attr >> 16)
            reader = functools.partial(opened.open, entry) if is_file else None
            yield _Member(entry.filename, is_folder, reader)


def _tar_members(archive: Path, stream: IO[bytes], folder: Path) -> Iterator[_Member]:
    """A tar file has no table of contents, so each member is checked as it comes."""
    if not tarfile.is_tarfile(stream):
        raise UserError(
            f"{archive} is not a zip or tar archive, or its start is damaged. Give the dataset's "
            "archive as data.source, or the folder that holds its images and annotations."
        )
    packed, count, size = archive.stat().st_size, 0, 0
    files.require_space(folder, packed, f"Unpacking {archive}")
    with tarfile.open(fileobj=stream) as opened:
        while entry := opened.next():
            count, size = count + 1, size + entry.size
            _check_limits(archive, packed, count, size)
            reader = functools.partial(opened.extractfile, entry) if entry.isfile() else None
            yield _Member(entry.name, entry.isdir(), reader)
        opened.fileobj.read(2**20)  # The checksum lies past the padding.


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


def _inner_path(archive: Path, name: str) -> Path:
    path = PureWindowsPath(name)  # It takes both kinds of slash, and knows drives.
    if path.anchor or ".." in path.parts:
        raise UserError(
            f"{archive} holds {name!r}, which points outside its folder. "
            "Get the dataset from its authors."
        )
    return Path(*path.parts)
