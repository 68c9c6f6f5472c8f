"""Reads a user's list of pairs: a file that names their images, or captions beside two folders."""

import collections
import contextlib
import dataclasses
import functools
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from medic_jax.datasets.folder_pairs import match_folders
from medic_jax.datasets.image_folders import (
    Sides,
    find_sides,
    fold_case,
    listing,
    name_key,
    split_folders,
)
from medic_jax.datasets.layout import IMAGE_SUFFIXES
from medic_jax.datasets.manifest_regions import LabelledBox, parse_regions
from medic_jax.errors import UserError, abridge
from medic_jax.io import workbooks
from medic_jax.io.columns import DEFAULT_READING, Reading, how_to_name
from medic_jax.io.ignored import Area, parse_ignore
from medic_jax.io.record_shapes import SPLIT_NAMES
from medic_jax.io.records import Record, read_records
from medic_jax.io.rows import SUFFIXES
from medic_jax.io.sources import Named

EXAMPLE = """\
    before,after,caption
    day1/gate.jpg,day2/gate.jpg,the gate has been opened"""

# The files that a folder may hold, preferred first. `metadata` is Hugging Face's name.
_TABLE_NAMES = ("manifest", "captions", "metadata", "levircccaptions", "second-cc-aug")
_LONG_MANIFEST = 1_000  # From so many rows, listing a folder beats looking for each file in it.
_FINGERPRINT = re.compile(r"p[0-9a-f]{16}(-[0-9]+)?")
_LABEL_STUDIO_URL = re.compile(r"(?:https?://[^/]+)?/data/(?:local-files/?\?d=|(?=upload/))(.+)")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of a manifest. Text fields that the row does not give are empty."""

    place: str  # The file and row, for messages.
    names: tuple[str, str]  # The two images as the row spells them.
    paths: tuple[Path, Path]  # Their resolved paths, which may not exist.
    captions: tuple[str, ...]
    id: str
    type: str
    split: str
    group: str
    ignore: tuple[Area, ...] = ()  # It is not read for training.
    regions: tuple[LabelledBox, ...] | None = None  # None if they are unknown.
    fingerprint: str = ""  # Of the two images, in a row that the review page wrote.


def read_manifest(
    source: Path, *, needs_captions: bool, reading: Reading = DEFAULT_READING
) -> list[Entry]:
    """Reads the rows of a manifest, in order.

    The rows may give just an id or a file name, if `before/` and `after/` lie beside the file.
    `source` may also be a folder that holds such a file, or that has one such folder or file
    per split.
    """
    if reading.root and not reading.root.is_dir():
        raise UserError(f"The root {reading.root} is not a folder. Name the one with the images.")
    if not source.is_dir():
        return _read_file(source, needs_captions, reading)
    for suffixes in (SUFFIXES, workbooks.SUFFIXES):  # A workbook is often a CSV file's source.
        if table := _find_table(source, suffixes):
            return _read_file(table, needs_captions, reading)
        if tables := {x.name: t for x in split_folders(source) if (t := _find_table(x, suffixes))}:
            by_split = {name: _read_file(x, needs_captions, reading) for name, x in tables.items()}
            return _in_splits([(split, e) for split, entries in by_split.items() for e in entries])
        if (found := find_sides(source)) and not needs_captions:
            return _in_splits([(x.split, e) for x in found for e in pair_folders(*x.folders)])
        if tables := _find_split_tables(source, suffixes):
            return _read_split_tables(tables, found, needs_captions, reading)
    raise UserError(
        f"{source} should hold manifest.csv, or else before/, after/ and captions.csv with the "
        "columns id and caption. Or name the manifest file itself."
    )


def _read_split_tables(
    tables: Mapping[str, Path], sides: Sequence[Sides], needs_captions: bool, reading: Reading
) -> list[Entry]:
    """Reads a file for each split. Each may number its rows anew, so a file name is the id."""
    listed, unlisted = [], {}
    for split, table in tables.items():
        for entry in _read_file(table, needs_captions, reading, sides):
            before, after = entry.paths
            if entry.place in (str(before), str(after)):  # An image that this file does not name.
                unlisted[entry.paths] = entry
            elif sides and before.name == after.name:
                listed.append((split, dataclasses.replace(entry, id=before.name)))
            else:
                listed.append((split, entry))
    named = {entry.paths for _, entry in listed}
    return _in_splits(listed) + [entry for paths, entry in unlisted.items() if paths not in named]


def _read_file(
    path: Path, needs_captions: bool, reading: Reading, sides: Sequence[Sides] = ()
) -> list[Entry]:
    layouts = [("before", "after", "caption")[: 2 + needs_captions]]
    root = reading.root or path.parent
    if sides := sides or find_sides(root):
        layouts.append(("id", "caption"))
    if reading.version > 2:  # A type can stand in for a caption.
        layouts += [(*names, "type") for *names, last in layouts if last == "caption"]
    file = read_records(path, layouts, reading)
    if not file.records:
        raise UserError(f"{path} lists no pairs. A manifest looks like this:\n{EXAMPLE}")
    reading.check_found(file.headings)
    cached = functools.cache(listing)

    def make_entry(record: Record, names: tuple[str, str], paths: tuple[Path, Path]) -> Entry:
        areas = () if needs_captions else _ignore(record, lambda x: _resolve(root, x, cached))
        tidy = (" ".join(unicodedata.normalize("NFC", text).split()) for text in record.captions())
        rest = {name: _text(record, name) for name in ("id", "type", "split", "group")}
        if is_reviewed := _FINGERPRINT.fullmatch(record.hint("fingerprint")):
            rest["fingerprint"] = is_reviewed[0]
        regions = _regions(record) if is_reviewed or needs_captions else None
        captions = tuple(filter(None, tidy))
        return Entry(record.place, names, paths, captions, ignore=areas, regions=regions, **rest)

    if not {"before", "after"} <= set(file.columns):
        if reading.version > 1:
            _check_names_no_pair(file.records[0])
        return _match_to_folders(file.records, sides, make_entry)
    entries, is_long = [], len(file.records) >= _LONG_MANIFEST

    @functools.cache
    def names_in(folder: str) -> Collection[str]:
        with contextlib.suppress(OSError, ValueError):
            return set(os.listdir(root / folder)) if is_long else ()  # noqa: PTH208
        return ()

    def resolve(name: str) -> Path:
        folder, file = os.path.split(name)
        return root / name if file in names_in(folder) else _resolve(root, name, cached)

    for record in file.records:
        names = before, after = _text(record, "before"), _text(record, "after")
        if needs_captions and not (before and after):  # When captioning, only that pair fails.
            side = "after" if before else "before"
            raise UserError(f"{record.place} lacks its {side} image. Name it.")
        entries.append(make_entry(record, names, (resolve(before), resolve(after))))
    return entries


def _check_names_no_pair(record: Record) -> None:
    """Refuses to find images by id for a row that names them under headings that we do not know."""
    own = (*record.columns["id"], *record.columns.get("file", ()))
    cells = [x for key, x in record.row.items() if key not in own or isinstance(x, list)]
    names = [str(x) for cell in cells for x in (cell if isinstance(cell, list) else [cell])]
    if (
        len(images := [x for x in names if x.lower().endswith(IMAGE_SUFFIXES) and "://" not in x])
        > 1
    ):
        raise UserError(
            f"{record.place} names the images {abridge(images)}. Say which is before and which is "
            f"after with {how_to_name(['before', 'after'])}."
        )


def _match_to_folders(
    records: Sequence[Record], found: Sequence[Sides], make_entry: Callable[..., Entry]
) -> list[Entry]:
    """Finds each record's images by name. Images that no record names get no caption."""
    entries, listed = [], set()
    for record in records:
        if not _text(record, "id"):
            raise UserError(f"{record.place} has no id. Give the name that its two images share.")
        sides, name = _locate(record, found)
        listed.add((sides, name_key(name)))
        paths = _paths(sides, name, record.place)
        entries.append((sides.split, make_entry(record, (str(paths[0]), str(paths[1])), paths)))
    for sides in found:
        for key, (path, *_) in (sides.images[1] | sides.images[0]).items():
            if (sides, key) not in listed:
                paths = _paths(sides, path.name, str(path))
                entries.append((sides.split, _uncaptioned(path, paths)))
    return _in_splits(entries)


def _locate(record: Record, found: Sequence[Sides]) -> tuple[Sides, str]:
    """Returns the folders that hold a record's images, and the name that they have there."""
    names = [record.hint("file") * (record.version > 1), _text(record, "id")]
    for given in filter(None, names):
        *folders, name = re.split(r"[/\\]", given) if found[0].split else [given]
        holding = [x for x in found if any(name_key(name) in images for images in x.images)]
        if len(holding) > 1:
            hints = (*folders, str(record.row.get("filepath") or _text(record, "split")))
            splits = {SPLIT_NAMES.get(hint.lower()) for hint in hints}
            if len(holding := [x for x in holding if SPLIT_NAMES[x.split.lower()] in splits]) != 1:
                raise UserError(f"{record.place}: several splits have {name!r}. Give its split.")
        if holding:
            return holding[0], name
    return found[0], names[1]


def _paths(sides: Sides, name: str, place: str) -> tuple[Path, Path]:
    paths = []
    for folder, images in zip(sides.folders, sides.images, strict=True):
        if len(alike := images.get(name_key(name), [folder / name])) > 1:
            raise UserError(f"{place}: {name!r} could be {abridge(alike)}. Rename one of them.")
        paths += alike
    return paths[0], paths[1]


def _in_splits(entries: Sequence[tuple[str, Entry]]) -> list[Entry]:
    """Gives entries the split of their folder, and tells apart ids that several folders use."""
    folders = collections.defaultdict(set)
    for split, entry in entries:
        folders[entry.id].add(split)
    return [
        dataclasses.replace(
            entry,
            id=f"{split}/{entry.id}" if entry.id and len(folders[entry.id]) > 1 else entry.id,
            split=entry.split or split,
        )
        for split, entry in entries
    ]


def pair_folders(before: Path, after: Path) -> list[Entry]:
    """Lists the pairs that `match_folders` finds, as entries without captions."""
    return [
        dataclasses.replace(_uncaptioned(pair.before, (pair.before, pair.after)), id=pair.id)
        for pair in match_folders(before, after)
    ]


def _find_table(folder: Path, suffixes: Sequence[str]) -> Path | None:
    inside = listing(folder)
    for stem in _TABLE_NAMES:
        found = [path for suffix in suffixes for path in inside.get(stem + suffix, ())]
        if len(found := [x for x in found if x.suffix != ".parquet"] or found) > 1:
            raise UserError(f"{folder} holds {abridge([path.name for path in found])}. Keep one.")
        if found:
            return found[0]
    return None


def _find_split_tables(source: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    """Finds files such as `train.csv` and `Test_Dubai_CC.json`, in `source` or one folder in it."""
    found: dict[str, list[Path]] = {}
    for pattern in ("[!.]*", "[!._]*/[!.]*"):
        for path in sorted(x for x in source.glob(pattern) if x.suffix.lower() in suffixes):
            is_lock = path.name.startswith("~$")  # Excel keeps one beside an open workbook.
            words = [] if is_lock else re.findall("[a-z]+", path.stem.lower())
            if len(splits := {SPLIT_NAMES[x] for x in words if x in SPLIT_NAMES}) == 1:
                found.setdefault(splits.pop(), []).append(path)
        if "train" in found:
            break
    for split, paths in found.items():
        if len(paths) > 1:
            raise UserError(f"{source} has several {split} files: {abridge(paths)}. Keep one.")
    return {split: paths[0] for split, paths in found.items()}


def _ignore(record: Record, resolve: Callable[[str], Path]) -> tuple[Area, ...]:
    try:
        areas = parse_ignore(record.value("ignore"))
    except UserError as error:
        raise UserError(f"{record.place}: {error}") from error
    return tuple(x._replace(source=resolve(x.name)) if isinstance(x, Named) else x for x in areas)


def _regions(record: Record) -> tuple[LabelledBox, ...] | None:
    try:
        return parse_regions(record.value("regions")) if record.version > 2 else None
    except UserError as error:
        raise UserError(f"{record.place}: {error}") from error


def _uncaptioned(image: Path, paths: tuple[Path, Path]) -> Entry:
    name = unicodedata.normalize("NFC", image.name).strip()
    return Entry(str(image), (str(paths[0]), str(paths[1])), paths, (), name, "", "", "")


def _text(record: Record, part: str) -> str:
    return unicodedata.normalize("NFC", record.text(part))


def _resolve(folder: Path, name: str, listing: Callable[[Path], dict[str, list[Path]]]) -> Path:
    """Resolves a path that may use another system's separators or case. It may not exist."""
    if "\0" in name or len(name) > 1024:
        raise UserError(f"{name[:60]!r} is not a file name. Check the manifest's columns.")
    if (folder / name).exists():
        return folder / name
    if url := _LABEL_STUDIO_URL.fullmatch(name):
        return _resolve(folder, urllib.parse.unquote(url[1]), listing)
    for part in Path(name.replace("\\", "/")).parts:
        alike = [] if (folder / part).exists() else listing(folder).get(fold_case(part), [])
        folder = alike[0] if len(alike) == 1 else folder / part
    return folder
