"""Finds a pair's images by name in `before/` and `after/` folders, perhaps one for each split."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from medic_jax.datasets.layout import IMAGE_SUFFIXES
from medic_jax.io.ids import id_key
from medic_jax.io.record_shapes import SPLIT_NAMES

_SIDE_NAMES = (("before", "after"), ("a", "b"), ("bef", "aft"))
_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])")


@dataclasses.dataclass(frozen=True)
class Sides:
    """A folder of before images and a folder of after images."""

    folders: tuple[Path, Path]
    split: str = ""  # The name of the split's folder that holds them, if any.

    @functools.cached_property
    def images(self) -> list[dict[str, list[Path]]]:
        """Each side's images by `name_key`."""
        return [images_by_name(folder) for folder in self.folders]


def find_sides(source: Path) -> list[Sides]:
    """Finds `A/` and `B/`, or else LEVIR's `train/A/` and so on, in `source` or its `images/`."""
    inside = listing(source)
    for root in (source, *inside.get("images", ()), *inside.get("imgs_tiles", ())):
        if found := _sides_in(root, ""):
            return found
        if found := [x for folder in split_folders(root) for x in _sides_in(folder, folder.name)]:
            return found
    return []


def split_folders(source: Path) -> list[Path]:
    inside = listing(source)
    return [path for name in SPLIT_NAMES for path in inside.get(name, ()) if path.is_dir()]


def _sides_in(folder: Path, split: str) -> list[Sides]:
    """Also looks in `rgb/`, beside which remote-sensing datasets keep masks or other bands."""
    for inside in map(listing, (folder, *listing(folder).get("rgb", ()))):
        for before, after in (*_SIDE_NAMES, *_years(inside)):
            if before in inside and after in inside:
                return [Sides((inside[before][0], inside[after][0]), split)]
    return []


def _years(inside: Mapping[str, list[Path]]) -> list[list[str]]:
    """Returns the two folders whose names differ only in a year, if any, the earlier first."""
    dated = sorted(name for name in inside if _YEAR.search(name) and inside[name][0].is_dir())
    return [dated] if len(dated) == 2 and len({_YEAR.sub("", x) for x in dated}) == 1 else []


def images_by_name(folder: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for name, paths in listing(folder).items():
        if name.endswith(IMAGE_SUFFIXES) and not name.startswith("."):
            images.setdefault(id_key(name), []).extend(paths)
    return images


def name_key(name: str) -> str:
    return id_key(fold_case(name))


def fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def listing(folder: Path) -> dict[str, list[Path]]:
    """Indexes a folder's entries by name, ignoring case as Windows and macOS do."""
    entries: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda x: x.name) if folder.is_dir() else ():
        entries.setdefault(fold_case(path.name), []).append(path)
    return entries
