"""Merges a manifest's rows into pairs, and assigns their splits and types."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.custom.copies import identify
from medic_jax.datasets.custom.splits import split_apart
from medic_jax.datasets.custom.type_names import (
    Typing,
    choose_typing,
    plain_sentence,
    unify_spellings,
)
from medic_jax.datasets.manifest import EXAMPLE, Entry, read_manifest
from medic_jax.datasets.manifest_regions import LabelledBox
from medic_jax.errors import UserError, abridge
from medic_jax.io.columns import Reading
from medic_jax.io.ids import id_key
from medic_jax.io.record_shapes import SPLIT_NAMES
from medic_jax.labeling.type_map import read_free_type_map
from medic_jax.text.taxonomy import NO_CHANGE


@dataclasses.dataclass(frozen=True)
class Pair:
    """The rows of one pair, merged. `types` has an entry, perhaps empty, for each caption."""

    place: str
    paths: tuple[Path, Path]
    captions: tuple[str, ...]
    types: tuple[str, ...]
    split: str
    group: str
    regions: tuple[LabelledBox, ...] | None = None  # None if they are unknown.

    @property
    def is_complete(self) -> bool:
        return bool(self.captions) and all(path.is_file() for path in self.paths)


class Collection(NamedTuple):
    pairs: dict[str, Pair]  # By id. Every one has a split.
    typing: Typing
    warnings: list[str]

    def training_pairs(self) -> list[Pair]:
        return [pair for pair in self.pairs.values() if pair.split == "train" and pair.is_complete]


def read_collection(
    settings: DataSettings, *, holds_out: bool = True, caches: bool = False
) -> Collection:
    """With `holds_out`, training pairs fill a test or validation split that is absent.

    With `caches`, which images are copies is written to the cache, so that they are decoded once.
    """
    if not settings.source:
        raise UserError(
            f"Name your pairs with --config.data.source=pairs.csv, a file such as:\n{EXAMPLE}"
        )
    root = Path(settings.root).expanduser() if settings.root else None
    reading = Reading(settings.columns, settings.encoding, settings.reader_version, root)
    entries = read_manifest(Path(settings.source), needs_captions=True, reading=reading)
    entries = list(map(_typed_by_box, entries))
    rows, extra_types = _group_by_id(entries), list[str]()
    if settings.types_file:  # The file overrides the manifest's column.
        given = read_free_type_map(Path(settings.types), rows, reading.text_encoding)
        for id in (id for id in rows if id_key(id) in given):
            rows[id] = [dataclasses.replace(row, type=given[id_key(id)][0]) for row in rows[id]]
            extra_types += given[id_key(id)][1:] if settings.multi_change else ()
    spellings = [*(row.type for same in rows.values() for row in same), *extra_types]
    names = unify_spellings(spellings, settings.custom.rename, reading.version)
    plain = _caption_by_type(rows, names) if reading.version > 2 else {}
    of_boxes = (box.type or "" for entry in entries for box in entry.regions or ())
    all_names = (
        unify_spellings([*spellings, *of_boxes], settings.custom.rename, reading.version) | names
    )
    pairs = {id: _merge(same, all_names) for id, same in (rows | plain).items()}
    pairs, warnings = _assign_splits(
        pairs, settings.custom.seed if holds_out else None, reading.version, caches
    )
    if plain:
        example = next(iter(plain.values()))
        warnings.append(
            f"{len(plain):,} of {len(pairs):,} pairs have a type and no caption, and get a plain "
            f"sentence such as {next(text for row in example for text in row.captions)!r}."
        )
        if not any(entry.captions for entry in entries):
            warnings[-1] += " If a column holds captions, name it in data.columns=caption=HEADING."
    if duplicates := len(pairs) - len({pair.paths for pair in pairs.values()}):
        warnings.append(
            f"{duplicates:,} ids repeat the two images of another, and count as separate pairs. "
            "If the id column only numbers the rows, remove it, so that their captions are merged."
        )
    training = [
        typed
        for pair in pairs.values()
        if pair.split == "train"
        for typed in zip(pair.captions, pair.types, strict=True)
    ]
    typing = choose_typing(names.values(), training, settings)
    return Collection(pairs, typing, warnings)


def _typed_by_box(row: Entry) -> Entry:
    """A row that has only boxes takes the type of the first."""
    if row.type or row.captions or row.regions is None:
        return row
    return dataclasses.replace(row, type=(row.regions[0].type or "") if row.regions else NO_CHANGE)


def _group_by_id(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Groups rows by pair id. Rows without an id are one pair if they name the same images."""
    unnamed = list(dict.fromkeys(entry.paths for entry in entries if not entry.id))
    invented = _invent_ids(unnamed, taken={id_key(entry.id) for entry in entries if entry.id})
    invented |= {e.paths: e.id for e in reversed(entries) if e.id and e.paths in invented}
    rows: dict[str, list[Entry]] = {}
    for entry in entries:
        same = rows.setdefault(entry.id or invented[entry.paths], [])
        if same and same[0].paths != entry.paths:
            raise UserError(
                f"{entry.place} gives the id {entry.id!r} to other images than {same[0].place} "
                "does. Give each pair its own id, or name its column in data.columns=id=HEADING."
            )
        same.append(entry)
    return rows


def _invent_ids(
    pairs: Sequence[tuple[Path, Path]], taken: set[str]
) -> dict[tuple[Path, Path], str]:
    """Makes ids from the file names, in the shortest form that tells all the pairs apart."""
    spellings = (
        lambda before, after: before.stem,
        lambda before, after: after.stem,
        lambda before, after: f"{before.stem} to {after.stem}",
    )
    for spell in spellings:
        ids = [spell(*pair) for pair in pairs]
        if len(set(map(id_key, ids)) - taken) == len(pairs):
            return dict(zip(pairs, ids, strict=True))
    return {pair: f"{pair[1].stem} #{number}" for number, pair in enumerate(sorted(pairs), 1)}


def _caption_by_type(
    rows: Mapping[str, Sequence[Entry]], type_names: Mapping[str, str]
) -> dict[str, list[Entry]]:
    """Returns the rows of the pairs that have a type and no caption, with plain sentences."""

    def captioned(row: Entry) -> Entry:
        name = type_names.get(row.type)
        return dataclasses.replace(row, captions=(plain_sentence(name),)) if name else row

    return {
        id: list(map(captioned, same))
        for id, same in rows.items()
        if not any(row.captions for row in same) and any(type_names.get(row.type) for row in same)
    }


def _merge(rows: Sequence[Entry], type_names: Mapping[str, str]) -> Pair:
    def common_value(field: str, values: Sequence[str]) -> str:
        given = [(row, value) for row, value in zip(rows, values, strict=True) if value]
        for row, value in given:
            if value != given[0][1]:
                raise UserError(
                    f"{row.place} puts a pair in the {field} {value!r}, and {given[0][0].place} in "
                    f"{given[0][1]!r}. Choose one."
                )
        return given[0][1] if given else ""

    if row := next((row for row in rows if set(type_names.get(row.type, "")) & set(",;|")), None):
        raise UserError(
            f"{row.place} has several types, {row.type!r}. Give its main one, or for "
            "data.multi_change repeat the row for each."
        )
    known = [row.regions for row in rows if row.regions is not None]
    boxes = (box._replace(type=type_names.get(box.type or "")) for row in known for box in row)
    return Pair(
        place=rows[0].place,
        paths=rows[0].paths,
        captions=tuple(caption for row in rows for caption in row.captions),
        types=tuple(type_names.get(row.type, "") for row in rows for _ in row.captions),
        split=common_value("split", [_split_name(row) for row in rows]),
        group=common_value("group", [row.group.casefold() for row in rows]),
        regions=tuple(dict.fromkeys(boxes)) if known else None,
    )


def _split_name(row: Entry) -> str:
    if row.split and row.split.lower() not in SPLIT_NAMES:
        raise UserError(f"{row.place}: the split {row.split!r} is not train, validation or test.")
    return SPLIT_NAMES.get(row.split.lower(), "")


def _assign_splits(
    pairs: Mapping[str, Pair], seed: int | None, version: int, caches: bool
) -> tuple[dict[str, Pair], list[str]]:
    """Keeps the given splits. With a `seed`, holds out pairs for a missing test or validation."""
    unsplit = [pair for pair in pairs.values() if pair.captions and not pair.split]
    if unsplit and any(pair.split for pair in pairs.values()):
        raise UserError(
            f"{unsplit[0].place} has no split, but other rows do. Give every row a split, or none."
        )
    complete = {id: pair for id, pair in pairs.items() if pair.is_complete}
    if not complete:
        first = next(iter(pairs.values()))
        absent = [str(path) for path in first.paths if not path.is_file()]
        remedy = (
            " Paths are relative to the manifest, unless --config.data.root=DIR (for eval and "
            "report, --root=DIR) names the folder that they start from."
        )
        raise UserError(
            f"No pair has two images and a caption. {first.place} lacks "
            f"{' and '.join(absent) or 'a caption or a type'}.{remedy * bool(absent)}"
        )
    splits = {id: pair.split or "train" for id, pair in pairs.items()}
    given = {splits[id] for id in complete}
    wanted = [s for s in ("test", "validation") if s not in given]
    if seed is None and len(given) == 1:
        complete = {}  # There is nothing to keep apart, so no image is read.
    image = identify((path for pair in complete.values() for path in pair.paths), save=caches)

    def shown(pair: Pair) -> list[str]:
        if version < 4:
            return [] if pair.group else [image[path].file for path in pair.paths]
        return [image[path].picture for path in pair.paths if image[path].picture]

    if seed is not None and "train" in given and wanted:
        pictures = {id: shown(pair) for id, pair in complete.items() if splits[id] == "train"}
        splits |= split_apart(pictures, {id: pairs[id].group for id in pictures}, wanted, seed)

    splits_of_image = collections.defaultdict(set)
    for id, pair in complete.items():
        for picture in filter(None, (image[path].picture for path in pair.paths)):
            splits_of_image[picture].add(splits[id])
    shared = sorted({path.name for path, x in image.items() if len(splits_of_image[x.picture]) > 1})
    warning = f"Images appear in more than one split, which inflates the scores: {abridge(shared)}."
    placed = {id: dataclasses.replace(pair, split=splits[id]) for id, pair in pairs.items()}
    return placed, [warning] if shared else []
