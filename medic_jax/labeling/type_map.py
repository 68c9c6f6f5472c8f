"""Reading the change types of pairs from a file."""

import contextlib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from medic_jax.errors import UserError
from medic_jax.files import read_json, read_text
from medic_jax.tables import read_table
from medic_jax.taxonomy import NO_CHANGE, Taxonomy

_JSON_SHAPES = "Write {type: [id, ...]}, {id: type} or {id: [type, ...]}."
_COLUMN_ALIASES = {
    **dict.fromkeys(("image_id", "img_id", "pair_id", "uid"), "id"),
    **dict.fromkeys(("types", "change_type", "change_types", "label"), "type"),
}
_IMAGE_EXTENSION = re.compile(r"(?<=.)\.(?i:png|jpe?g|gif|bmp|tiff?|webp|hei[cf])(?=(?:_n)?\Z)")
# A spreadsheet or data frame may have turned 7 into 7.0.
_NUMBER = re.compile(r"([0-9]+)(?:\.0+)?(_n)?")


class _Entry(NamedTuple):
    place: str
    id: str
    type: str


def id_key(value: str | int) -> str:
    """What the spellings of one id share: 7, "7", "7.png" and "000007.png" all give "7".

    CLEVR-Change's mark for a scene's unchanged pair is kept: "000007.png_n" gives "7_n".
    """
    key = _IMAGE_EXTENSION.sub("", unicodedata.normalize("NFC", str(value).strip()))
    if number := _NUMBER.fullmatch(key):
        return (number[1].lstrip("0") or "0") + (number[2] or "")
    return key


def read_type_map(path: Path, taxonomy: Taxonomy) -> dict[str, tuple[str, ...]]:
    """Each pair's types under its `id_key`, by their names in `taxonomy` and in the file's order.

    The file is JSON of the form `{type: [id, ...]}`, `{id: type}` or `{id: [type, ...]}`, or a
    table with the columns `id` and `type`. An id that is given no type is left out.
    """
    is_json = path.suffix.lower() == ".json" or read_text(path).lstrip().startswith("{")
    entries = _json_entries(path, taxonomy) if is_json else _table_entries(path)
    canonical = functools.cache(taxonomy.canonical)
    spellings: dict[str, dict[str, list[str]]] = {}  # key -> id as written -> types
    for entry in entries:
        try:
            if not entry.id.strip():
                raise UserError(f"the type {entry.type!r} has no id. Add one or remove the type.")
            by_spelling = spellings.setdefault(id_key(entry.id), {})
            _add_type(by_spelling.setdefault(entry.id, []), canonical(entry.type), entry.id)
        except UserError as error:
            raise UserError(f"{path}, {entry.place}: {error}") from error
    if not spellings:
        raise UserError(f"{path} gives no pair a type. Check that it is the right file.")
    return {key: _agreed_types(path, by_spelling) for key, by_spelling in spellings.items()}


def _add_type(names: list[str], name: str, pair_id: str) -> None:
    if name not in names:
        names.append(name)
    if NO_CHANGE in names and len(names) > 1:
        raise UserError(f"id {pair_id!r} is both {names[0]} and {name}. Keep one of them.")


def _agreed_types(path: Path, by_spelling: dict[str, list[str]]) -> tuple[str, ...]:
    """The types of one pair. Ids such as 7.png and 7.jpg that disagree may be meant as two."""
    (first_id, first), *others = by_spelling.items()
    for other_id, other in others:
        if set(other) != set(first):
            raise UserError(
                f"{path}: {first_id!r} ({', '.join(first)}) and {other_id!r} ({', '.join(other)}) "
                "count as the same id, but their types differ. Keep one, or rename one."
            )
    return tuple(first)


def _table_entries(path: Path) -> Iterator[_Entry]:
    for row in read_table(path, required=("id", "type"), aliases=_COLUMN_ALIASES):
        for name in re.split("[,;|]", row.cells["type"]):
            if name.strip():
                yield _Entry(f"row {row.number}", row.cells["id"], name.strip())


def _json_entries(path: Path, taxonomy: Taxonomy) -> Iterator[_Entry]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a JSON object. {_JSON_SHAPES}")
    lists = {key: _strings(path, key, value) for key, value in content.items()}
    types_first = _keys_are_types(path, lists, taxonomy)
    for key, values in lists.items():
        place = f"key {key!r}"
        for value in values:
            yield _Entry(place, value, key) if types_first else _Entry(place, key, value)


def _strings(path: Path, key: str, value: Any) -> list[str]:
    """The ids or types that a JSON value holds: none, one or a list."""
    if value is None or value == "":
        return []
    items = value if isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | float):
            raise UserError(
                f"{path}, key {key!r}: {item!r:.60} is neither an id nor a type. {_JSON_SHAPES}"
            )
    return [str(item) for item in items]


def _keys_are_types(path: Path, lists: dict[str, list[str]], taxonomy: Taxonomy) -> bool:
    """Which way the map runs, judged by the side on which the types make up the greater share."""
    values = list(itertools.chain.from_iterable(lists.values()))
    if not values:
        return False
    in_keys, in_values = _share_of_types(lists, taxonomy), _share_of_types(values, taxonomy)
    if in_keys == in_values:
        raise UserError(
            f"{path}: cannot tell the ids from the types, as {'both' if in_keys else 'neither of'} "
            f"its keys and values hold the names {', '.join(taxonomy.names)}. {_JSON_SHAPES}"
        )
    return in_keys > in_values


def _share_of_types(words: Iterable[str], taxonomy: Taxonomy) -> float:
    """How many of the first `words` are types; the rest are checked as they are read."""
    sample = list(itertools.islice(words, 100))
    known = 0
    for word in sample:
        with contextlib.suppress(UserError):
            taxonomy.canonical(word)
            known += 1
    return known / len(sample)
