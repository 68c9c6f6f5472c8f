"""Pairs the images of a before folder and an after folder by their names."""

import collections
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.datasets.image_folders import fold_case, name_key
from medic_jax.datasets.layout import IMAGE_SUFFIXES, MAX_DEPTH
from medic_jax.errors import UserError, abridge

logger = logging.getLogger(__name__)

MAX_LISTED = 100

_AFTER_WORD = {"pre": "post", "before": "after"}
_BEFORE_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(_AFTER_WORD)})(?![^\W\d_])")


class FolderPair(NamedTuple):
    """Two images. If one has no partner, the other is the path that its partner would have."""

    id: str
    before: Path
    after: Path
    error: str = ""


def match_folders(before: Path, after: Path, ignore: Collection[Path] = ()) -> list[FolderPair]:
    """Pairs the images in two folders and their subfolders, and warns of what is left over.

    Case and suffix may differ if the match is unambiguous, and `x_pre` matches `x_post`. The two
    folders may be the same one. Files and folders in `ignore` are not looked at.
    """
    ignored = {path.resolve() for path in (before, after, *ignore)}
    listings = [list(_walk(folder, ignored, MAX_DEPTH)) for folder in (before, after)]
    befores, afters = (
        [path.relative_to(folder) for path in listing if _is_image(path)]
        for folder, listing in zip((before, after), listings, strict=True)
    )
    if before.samefile(after) and (partners := _match_pre_to_post(befores, afters)):
        befores, afters = sorted(set(befores) - set(partners.values())), []
    else:
        partners = _match_names(befores, afters)
        partners |= _match_pre_to_post(*_unmatched(befores, afters, partners))
    if befores and afters and not partners:
        raise UserError(
            f"No name in {before} ({abridge(befores, 2)}) matches one in {after} "
            f"({abridge(afters, 2)}). Partners have the same name, or x_pre in the first folder "
            "and x_post in the second. List other pairs in a CSV file with the columns before "
            "and after, and give it as --pairs=FILE."
        )

    pairs = [FolderPair(a.as_posix(), before / a, after / b) for a, b in partners.items()]
    left_over = []
    for names, own, other in zip(
        _unmatched(befores, afters, partners), (before, after), (after, before), strict=True
    ):
        for name in names:
            left_over.append(own / name)
            error = f"{own / name} has no partner, such as {other / name}."
            pairs.append(FolderPair(name.as_posix(), before / name, after / name, error))
    others = sorted({path for listing in listings for path in listing if not _is_image(path)})
    for paths, what in ((left_over, "they have no partner"), (others, "they are not image files")):
        if paths:
            logger.warning("Left over, because %s: %s.", what, abridge(paths, MAX_LISTED))
    return sorted(pairs, key=lambda pair: (fold_case(pair.id), pair.id))


def _match_names(befores: Sequence[Path], afters: Sequence[Path]) -> dict[Path, Path]:
    partners, candidates = {}, _by_key(afters)
    for key, names in _by_key(befores).items():
        alike = candidates.get(key, [])
        if len(names) == len(alike) == 1:
            partners[names[0]] = alike[0]
        else:
            partners |= {name: name for name in names if name in alike}
    return partners


def _match_pre_to_post(befores: Sequence[Path], afters: Sequence[Path]) -> dict[Path, Path]:
    """Matches names that differ only in a word such as `pre`, unless there is a choice."""
    candidates, choices = _by_key(afters), {}
    for name in befores:
        key = _key(name)
        spellings = {_BEFORE_WORD.sub(lambda word: _AFTER_WORD[word[0]], key)} | {
            key[: word.start()] + _AFTER_WORD[word[0]] + key[word.end() :]
            for word in _BEFORE_WORD.finditer(key)
        }
        found = [path for spelling in spellings - {key} for path in candidates.get(spelling, ())]
        choices[name] = [path for path in found if path.suffix == name.suffix] or found
    claims = collections.Counter(path for found in choices.values() for path in found)
    return {
        name: found[0]
        for name, found in choices.items()
        if len(found) == 1 and claims[found[0]] == 1
    }


def _unmatched(
    befores: Sequence[Path], afters: Sequence[Path], partners: Mapping[Path, Path]
) -> tuple[list[Path], list[Path]]:
    return sorted(set(befores) - set(partners)), sorted(set(afters) - set(partners.values()))


def _by_key(names: Sequence[Path]) -> dict[str, list[Path]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[_key(name)].append(name)
    return groups


def _key(name: Path) -> str:
    return f"{fold_case(name.parent.as_posix())}/{name_key(name.stem)}"


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _walk(folder: Path, ignored: set[Path], depth: int) -> Iterator[Path]:
    """Yields the visible files under `folder`, and each folder that is too deep or unreadable."""
    real = folder.resolve()
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")) or real / path.name in ignored:
            continue
        if not (depth and path.is_dir() and os.access(path, os.R_OK | os.X_OK)):
            yield path
        elif path.resolve() not in ignored and not real.is_relative_to(path.resolve()):
            yield from _walk(path, ignored | {real}, depth - 1)
