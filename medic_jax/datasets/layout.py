"""Finds a dataset's folders and files in a download, however they are nested."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from medic_jax.datasets import archives
from medic_jax.errors import UserError, abridge
from medic_jax.io import files

Key = TypeVar("Key")

MAX_DEPTH = 8
MAX_ARCHIVES = 32

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx"),
    *(".jfif", ".jpe", ".jif", ".pjpeg", ".mpo", ".apng"),
)


class MissingError(UserError):
    """The download lacks something. The message follows the source's path, as in "has no x"."""


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder of images, or of `.npy` feature files if `features` is set."""

    path: Path
    features: bool

    def files_by(self, key: Callable[[str], Key | None]) -> dict[Key, Path]:
        """Indexes the files by `key(image name)`, skipping those whose key is None."""
        found: dict[Key, Path] = {}
        for entry in _entries(self.path):
            if _holds_features(entry) != self.features:
                continue
            name = entry.name[: -len(".npy")] if self.features else entry.name
            if (pair := key(name)) is None:
                continue
            if pair in found:
                raise UserError(
                    f"{found[pair]} and {entry.path} are both image {pair}. Remove one."
                )
            found[pair] = self.path / entry.name
        return found


class Download:
    """An index of the folders and files under a source. Names are matched ignoring case.

    Loose files are preferred to those from an archive, since people often unpack in place.
    """

    def __init__(self, source: Path) -> None:
        self._source = source
        self._json_files: list[Path] = []
        self._archives: list[Path] = []
        self._unpacked: list[Path] = []
        self._folders: list[Folder] = []
        if source.is_dir():
            self._scan(source.absolute(), MAX_DEPTH)
        elif source.is_file():
            self._archives.append(source)
        else:
            raise MissingError("does not exist")

    def unpack_archives(self) -> bool:
        """Unpacks and indexes the archives found so far. Returns False if there were none."""
        waiting, self._archives = self._archives, []
        if len(self._unpacked) + len(waiting) > MAX_ARCHIVES:
            raise UserError(
                f"{self._source} holds over {MAX_ARCHIVES} archives, the limit: "
                f"{abridge(waiting)}. Give a folder that holds this dataset alone."
            )
        for archive in waiting:
            self._unpacked.append(archives.unpack(archive))
            self._scan(self._unpacked[-1], MAX_DEPTH)
        return bool(waiting)

    def folder(
        self, name: str, *, features: bool = False, near: Path | None = None
    ) -> Folder | None:
        """Finds the folder whose path ends in `name`, such as `images` or `train/A`."""
        paths = [f.path for f in self._folders if f.features == features and _ends_in(f.path, name)]
        return Folder(path, features) if (path := self._nearest(paths, near)) else None

    def fullest_folder(self, is_wanted: Callable[[str], bool]) -> Folder:
        """Finds the folder, whatever its name, with the most images that `is_wanted` accepts."""
        counts = {
            folder: sum(is_wanted(entry.name) for entry in _entries(folder.path))
            for folder in self._folders
            if not folder.features
        }
        if not any(counts.values()):
            raise MissingError("has no folder of its images")
        return max(counts, key=counts.__getitem__)

    def sides(self, *layouts: tuple[str, str]) -> tuple[Folder, Folder]:
        """Finds the before and after folders, named as in `layouts` or in published code."""
        choices = [(*names, False) for names in (*layouts, ("images", "sc_images"))]
        for first, second, features in (*choices, ("features", "sc_features", True)):
            after = self.folder(second, features=features)
            if after and (before := self.folder(first, features=features, near=after.path)):
                return before, after
        raise MissingError("has no folders of before and after images")

    def file(self, *names: str, near: Path | None) -> Path | None:
        """Finds the JSON file with one of `names` that is closest to `near`."""
        best = [
            self._nearest([path for path in self._json_files if _ends_in(path, name)], near)
            for name in names
        ]
        return min(filter(None, best), key=lambda path: self._distance(path, near), default=None)

    def require_file(self, *names: str, near: Path | None) -> Path:
        if path := self.file(*names, near=near):
            return path
        raise MissingError(f"has no {' or '.join(names)}")

    def _distance(self, path: Path, near: Path | None) -> tuple[int, ...]:
        is_unpacked = any(map(path.is_relative_to, self._unpacked))
        if near is None:
            return (is_unpacked,)
        shared = sum(map(near.is_relative_to, (path, *path.parents)))
        return is_unpacked, -shared, len(path.parts)

    def _nearest(self, paths: Sequence[Path], near: Path | None) -> Path | None:
        least = min((self._distance(path, near) for path in paths), default=None)
        best = sorted(path for path in paths if self._distance(path, near) == least)
        if len(best) > 1:
            raise UserError(
                f"{self._source} holds several datasets or copies: {abridge(best)}. "
                "Give one of them as data.source."
            )
        return best[0] if best else None

    def _scan(self, folder: Path, depth: int) -> None:
        kinds, inner = set(), []
        for entry in _entries(folder):
            if (features := _holds_features(entry)) is not None:
                kinds.add(features)
            elif entry.is_dir():
                inner.append(folder / entry.name)
            elif entry.is_file() and entry.name.lower().endswith(".json"):
                self._json_files.append(folder / entry.name)
            elif entry.is_file() and archives.is_archive(entry.name):
                self._archives.append(folder / entry.name)
        self._folders += [Folder(folder, features) for features in sorted(kinds)]
        for path in sorted(inner) if depth else ():
            real = path.resolve()
            is_cycle = folder.resolve().is_relative_to(real)
            if not is_cycle and real != files.cache_dir() and os.access(path, os.R_OK | os.X_OK):
                self._scan(path, depth - 1)


def _ends_in(path: Path, name: str) -> bool:
    return path.as_posix().lower().endswith(f"/{name.lower()}")


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Lists a folder, without the hidden files that archivers and file managers leave."""
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith((".", "__MACOSX")))


def _holds_features(entry: os.DirEntry[str]) -> bool | None:
    """Returns True for a `.npy` file, False for an image, and None for anything else."""
    name = entry.name.lower()
    if name.endswith((".npy", *IMAGE_SUFFIXES)) and entry.is_file():
        return name.endswith(".npy")
    return None
