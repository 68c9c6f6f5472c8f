"""Reads a user's list of pairs: a CSV, TSV, JSON or JSON Lines file, or two folders."""

import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from medic_jax.datasets.layout import IMAGE_SUFFIXES
from medic_jax.errors import UserError, abridge
from medic_jax.io.caption_files import MAX_CAPTION_CHARACTERS
from medic_jax.io.csv_reader import heading_key, read_table
from medic_jax.io.files import read_json, read_text
from medic_jax.io.ids import id_key

EXAMPLE = """\
    before,after,caption
    day1/gate.jpg,day2/gate.jpg,the gate has been opened"""

_FIELDS = ("id", "before", "after", "caption", "type", "split", "group")
_ALIASES = {
    **dict.fromkeys(("before_image", "image_before", "before_path"), "before"),
    **dict.fromkeys(("after_image", "image_after", "after_path"), "after"),
    **dict.fromkeys(("captions", "sentences", "description"), "caption"),
    **dict.fromkeys(("image_id", "pair_id"), "id"),
    "change_type": "type",
}
_FOLDER_ALIASES = _ALIASES | dict.fromkeys(("file", "file_name", "name", "image"), "id")
_FOLDERS = (("before", "after"), ("a", "b"), ("bef", "aft"))
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")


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


def read_manifest(source: Path, *, needs_captions: bool) -> list[Entry]:
    """Reads the rows of a manifest, in order.

    `source` may also be a folder that holds `manifest.csv`, or that holds `before/` and `after/`
    with matching file names and a `captions.csv` that names them.
    """
    wanted = ("caption",) if needs_captions else ()
    if source.is_dir():
        inside = _listing(source)
        if not (manifest := _find_table(source, inside, "manifest")):
            return _read_folders(source, inside, needs_captions)
        source = manifest
    listing, entries = functools.cache(_listing), []
    for place, row in _read_rows(source, ("before", "after", *wanted)):
        names = before, after = _text_field(row, "before", place), _text_field(row, "after", place)
        if needs_captions and not (before and after):  # When captioning, only that pair fails.
            raise UserError(f"{place} lacks its {'after' if before else 'before'} image. Name it.")
        paths = _resolve(source.parent, before, listing), _resolve(source.parent, after, listing)
        entries.append(_make_entry(place, row, names, paths))
    if not entries:
        raise UserError(f"{source} lists no pairs. A manifest looks like this:\n{EXAMPLE}")
    return entries


def _read_folders(
    source: Path, inside: Mapping[str, list[Path]], needs_captions: bool
) -> list[Entry]:
    names = next((pair for pair in _FOLDERS if all(name in inside for name in pair)), None)
    captions = _find_table(source, inside, "captions")
    if not names or (needs_captions and not captions):
        raise UserError(
            f"{source} should hold manifest.csv, or else before/, after/ and captions.csv with the "
            "columns id and caption. Or name the manifest file itself."
        )
    folders = [inside[name][0] for name in names]
    if not captions:
        return pair_folders(*folders)
    by_id = [_images_by_id(folder) for folder in folders]

    def find(side: int, name: str, place: str) -> Path:
        found = by_id[side].get(id_key(_fold_case(name)), [folders[side] / name])
        if len(found) > 1:
            raise UserError(f"{place}: {name!r} could be {abridge(found)}. Rename one of them.")
        return found[0]

    rows = list(_read_rows(captions, ("id", "caption")))
    listed = {id_key(_fold_case(_text_field(row, "id", place))) for place, row in rows}
    unlisted = {key: paths[0] for side in by_id[::-1] for key, paths in side.items()}
    rows += [(str(path), {"id": path.name}) for key, path in unlisted.items() if key not in listed]
    entries = []
    for place, row in rows:
        if not (name := _text_field(row, "id", place)):
            raise UserError(f"{place} has no id. Give the name that its two image files share.")
        paths = find(0, name, place), find(1, name, place)
        entries.append(_make_entry(place, row, (str(paths[0]), str(paths[1])), paths))
    return entries


def pair_folders(before: Path, after: Path) -> list[Entry]:
    """Pairs the images of two folders by file name, sorted by name.

    Case and suffix may differ if the match is unambiguous. An image with no partner is paired with
    the path that its partner would have.
    """
    sides, pairs = (_images_by_id(before), _images_by_id(after)), []
    for key in sides[0].keys() | sides[1].keys():
        befores, afters = (side.get(key, []) for side in sides)
        if len(befores) == len(afters) == 1:
            pairs.append((befores[0], afters[0]))
        else:
            pairs += [(before / name, after / name) for name in {x.name for x in befores + afters}]
    pairs.sort(key=lambda pair: (_fold_case(pair[0].name), pair[0].name))
    return [_make_entry(str(a), {"id": a.name}, (str(a), str(b)), (a, b)) for a, b in pairs]


def _images_by_id(folder: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for name, paths in _listing(folder).items():
        if name.endswith(IMAGE_SUFFIXES) and not name.startswith("."):
            images.setdefault(id_key(name), []).extend(paths)
    return images


def _find_table(folder: Path, inside: Mapping[str, list[Path]], stem: str) -> Path | None:
    found = [path for suffix in _SUFFIXES for path in inside.get(stem + suffix, ())]
    if len(found) > 1:
        raise UserError(f"{folder} holds {abridge([path.name for path in found])}. Keep one.")
    return found[0] if found else None


def _make_entry(
    place: str, row: Mapping[str, Any], names: tuple[str, str], paths: tuple[Path, Path]
) -> Entry:
    value = row.get("caption")
    if isinstance(value, str) and re.fullmatch(r'\[\s*".*"\s*\]', value, re.DOTALL):
        value = _parse_json(value, place)  # A list that was saved into one cell.
    texts = value if isinstance(value, list) else [value]
    if not all(text is None or isinstance(text, str) for text in texts):
        raise UserError(f"{place}: the caption must be text, or a list of texts.")
    if any(len(text or "") > MAX_CAPTION_CHARACTERS for text in texts):
        raise UserError(f"{place}: a caption is over {MAX_CAPTION_CHARACTERS:,} characters long.")
    tidy = (" ".join(unicodedata.normalize("NFC", text or "").split()) for text in texts)
    captions = tuple(text for text in tidy if text)
    rest = {name: _text_field(row, name, place) for name in ("id", "type", "split", "group")}
    return Entry(place, names, paths, captions, **rest)


def _text_field(row: Mapping[str, Any], field: str, place: str) -> str:
    value = row.get(field)
    if value is not None and type(value) not in (str, int):
        raise UserError(f"{place}: {field} must be text or a whole number, not {value!r:.60}.")
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _read_rows(path: Path, required: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    aliases = _FOLDER_ALIASES if "id" in required else _ALIASES
    suffix, start = path.suffix.lower(), read_text(path).lstrip()[:1]
    if suffix in (".csv", ".tsv") or (suffix not in _SUFFIXES and start not in ("{", "[")):
        optional = [field for field in _FIELDS if field not in required]
        for row in read_table(path, required, optional, aliases):
            yield f"{path}, row {row.number}", row.cells
        return
    for place, value in _json_values(path, by_id="id" in required):
        if not isinstance(value, dict):
            raise UserError(f"{place} should be an object with {', '.join(required)}.")
        given = {heading_key(key): item for key, item in value.items()}
        fields = {
            field: given[heading_key(k)] for k, field in aliases.items() if heading_key(k) in given
        }
        fields |= {field: given[field] for field in _FIELDS if field in given}
        if missing := [field for field in required if field not in fields]:
            raise UserError(f"{place} has no {missing[0]!r}. It has: {abridge(list(value))}.")
        yield place, fields


def _json_values(path: Path, by_id: bool) -> Iterator[tuple[str, Any]]:
    lines = [(n, line.strip()) for n, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)]
    lines = [(number, line) for number, line in lines if line]
    if len(lines) > 1 and lines[0][1].startswith("{") and lines[1][1].startswith("{"):
        for number, line in lines:
            yield f"{path}, line {number}", _parse_json(line, f"{path}, line {number}")
        return
    content = read_json(path)
    if isinstance(content, dict):
        tables = [v for v in content.values() if v and isinstance(v, list) and type(v[0]) is dict]
        if len(tables) > 1:
            raise UserError(f"{path} holds several lists of pairs. Make one, with a split field.")
        if by_id and not tables and "caption" not in content:
            for key, captions in content.items():
                yield f"{path}, key {key!r}", {"id": key, "caption": captions}
            return
        content = tables[0] if tables else [content]
    for number, value in enumerate(content if isinstance(content, list) else [content], 1):
        yield f"{path}, item {number}", value


def _parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place} is not valid JSON: {error}.") from error


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: Path) -> dict[str, list[Path]]:
    """Indexes a folder's entries by name, ignoring case as Windows and macOS do."""
    entries: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        entries.setdefault(_fold_case(path.name), []).append(path)
    return entries


def _resolve(folder: Path, name: str, listing: Callable[[Path], dict[str, list[Path]]]) -> Path:
    """Resolves a path that may use another system's separators or case. It may not exist."""
    if "\0" in name or len(name) > 1024:
        raise UserError(f"{name[:60]!r} is not a file name. Check the manifest's columns.")
    if (folder / name).exists():
        return folder / name
    for part in Path(name.replace("\\", "/")).parts:
        alike = [] if (folder / part).exists() else listing(folder).get(_fold_case(part), [])
        folder = alike[0] if len(alike) == 1 else folder / part
    return folder
