"""Finds the reference that each prediction belongs to, by id or else by file name."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.errors import UserError
from medic_jax.io.caption_files import image_names
from medic_jax.io.ids import path_key
from medic_jax.io.records import Record


class Names(NamedTuple):
    """The ways in which a record names its pair. Those that it lacks are empty."""

    id: str
    images: tuple[str, str] | None = None
    file: str = ""
    cocoid: str = ""

    @classmethod
    def of(cls, key: str, record: Record) -> "Names":
        return cls(key, image_names(record), record.hint("file"), record.hint("cocoid"))


class _Match(NamedTuple):
    ids: tuple[str, ...] = ()
    is_exact: bool = False


def join(
    path: Path, predictions: Sequence[Names], references: Sequence[Names]
) -> tuple[list[tuple[str, ...]], str]:
    """Returns each prediction's references by id, and the name that joined them if not `id`.

    The whole file is joined in one way: the one that matches most predictions, and then the one
    that matches most of them letter for letter.
    """
    if {names.id for names in predictions} <= {names.id for names in references}:
        return [(names.id,) for names in predictions], ""

    ids = _Index((names.id, names.id) for names in references)
    ways = {"": [ids.find(names.id, whole=True) for names in predictions]}
    pairs = [(names.images, names.id) for names in references if names.images]
    sides = [_Index((images[side], key) for images, key in pairs) for side in (0, 1)]
    if pairs and any(names.images for names in predictions):
        images_of = {key: images for images, key in pairs}
        ways["images"] = [_by_images(names, sides, images_of) for names in predictions]
    else:
        indexes = {
            "file name": _Index((names.file, names.id) for names in references),
            "cocoid": _Index((names.cocoid, names.id) for names in references),
            "before image": sides[0],
            "after image": sides[1],
        }
        for way, index in indexes.items():
            ways[way] = [index.find(_file_name(names)) for names in predictions]
        ways["id as a file name"] = [ids.find(_file_name(names, own=True)) for names in predictions]

    def rank(way: str) -> tuple[int, int]:
        return sum(bool(m.ids) for m in ways[way]), sum(m.is_exact for m in ways[way])

    joined = {way: [match.ids for match in matches] for way, matches in ways.items()}
    best = max(ways, key=rank)
    for way in ways if best else ():
        if rank(way) == rank(best) and joined[way] != joined[best]:
            raise UserError(
                f"The ids in {path} fit both the {best} and the {way} of the references, which "
                "gives different pairs. Name the references' column with --columns=id=HEADING."
            )
    return joined[best], best


def _file_name(names: Names, own: bool = False) -> str:
    if names.images and names.id == " -> ".join(names.images):
        return names.images[0]
    return names.file or names.id if own else names.id


def _by_images(
    names: Names, sides: Sequence["_Index"], images_of: Mapping[str, tuple[str, str]]
) -> _Match:
    """Several ids may match, if they all name the same two images."""
    if not names.images:
        return _Match()
    for lookup in (_Index.spelled, _Index.alike):
        ids = lookup(sides[0], names.images[0]) & lookup(sides[1], names.images[1])
        if len({images_of[key] for key in ids}) == 1:
            return _Match(tuple(sorted(ids)), lookup is _Index.spelled)
    return _Match()


class _Index:
    """Ids by name. A path also matches a longer or shorter one that ends in the same way."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._spelled: dict[str, set[str]] = collections.defaultdict(set)
        self._whole: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
        self._endings: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
        for name, key in set(entries):
            self._spelled[name].add(key)
            self._whole[parts := path_key(name)].add(key)
            for start in range(len(parts)):
                self._endings[parts[start:]].add(key)

    def spelled(self, name: str) -> set[str]:
        return self._spelled.get(name, set())

    def alike(self, name: str) -> set[str]:
        parts = path_key(name)
        shorter = (self._whole.get(parts[start:]) for start in range(1, len(parts)))
        return (
            self._whole.get(parts) or self._endings.get(parts) or next(filter(None, shorter), set())
        )

    def find(self, name: str, whole: bool = False) -> _Match:
        """Returns the one id that has this name, if there is just one."""
        exact = self.spelled(name)
        ids = exact or (self._whole.get(path_key(name), set()) if whole else self.alike(name))
        return _Match(tuple(ids), bool(exact)) if len(ids) == 1 else _Match()
