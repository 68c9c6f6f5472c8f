"""Reading the change types of pairs from a file."""

import contextlib
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from medic_jax.errors import UserError
from medic_jax.io.csv_reader import read_table
from medic_jax.io.files import check_surrogates, parse_json, read_text
from medic_jax.io.ids import id_key
from medic_jax.io.workbooks import Sheets, is_workbook, read_sheets
from medic_jax.text.taxonomy import NO_CHANGE, Taxonomy

_JSON_SHAPES = "Write {type: [id, ...]}, {id: type} or {id: [type, ...]}."
_COLUMN_ALIASES = {
    **dict.fromkeys(("image_id", "img_id", "pair_id", "uid"), "id"),
    **dict.fromkeys(("types", "change_type", "change_types", "label"), "type"),
}

_Lists = dict[str, list[str]]


class _Entry(NamedTuple):
    place: str
    id: str
    type: str


def read_type_map(path: Path, taxonomy: Taxonomy, encoding: str = "") -> dict[str, tuple[str, ...]]:
    """Reads each pair's types by `id_key`, spelled as in `taxonomy` and in the file's order.

    The file is JSON of the form `{type: [id, ...]}`, `{id: type}` or `{id: [type, ...]}`, or a
    table with the columns `id` and `type`. An id that is given no type is left out.
    """
    entries = _entries(path, lambda lists: _keys_are_types(path, lists, taxonomy), encoding)
    return _collect(path, entries, functools.cache(taxonomy.canonical))


def read_free_type_map(
    path: Path, ids: Collection[str], encoding: str = ""
) -> dict[str, tuple[str, ...]]:
    """Reads like `read_type_map`, but accepts any type name. `ids` tells ids from types."""
    known = set(map(id_key, ids))

    def keys_are_types(lists: _Lists) -> bool:
        in_keys = known.intersection(map(id_key, lists))
        in_values = known.intersection(map(id_key, itertools.chain(*lists.values())))
        return len(in_values) > len(in_keys)

    return _collect(path, _entries(path, keys_are_types, encoding), _tidy)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _entries(
    path: Path, keys_are_types: Callable[[_Lists], bool], encoding: str
) -> Iterator[_Entry]:
    if is_workbook(path):
        return _table_entries(path, read_sheets(path))
    text = read_text(path, encoding)
    if path.suffix.lower() != ".json" and not text.lstrip().startswith("{"):
        return _table_entries(path, text)
    check_surrogates(path, text)
    return _json_entries(path, parse_json(text, str(path)), keys_are_types)


def _collect(
    path: Path, entries: Iterable[_Entry], canonical: Callable[[str], str]
) -> dict[str, tuple[str, ...]]:
    spellings: dict[str, str] = {}
    types: dict[str, tuple[str, ...]] = {}
    for entry in entries:
        key = id_key(entry.id)
        try:
            if not key:
                raise UserError(f"the type {entry.type!r} has no id. Add one or remove the type.")
            name, known = canonical(entry.type), types.get(key, ())
            first_spelling = spellings.setdefault(key, entry.id)
            if name not in known:
                _check_extra_type(entry.id, name, first_spelling, known)
                types[key] = (*known, name)
        except UserError as error:
            raise UserError(f"{path}, {entry.place}: {error}") from error
    if not types:
        raise UserError(f"{path} gives no pair a type. Check that it is the right file.")
    return types


def _check_extra_type(
    spelling: str, name: str, first_spelling: str, known: tuple[str, ...]
) -> None:
    """Rejects another type for an id that is spelled two ways, or that conflicts with no change."""
    if spelling != first_spelling:
        raise UserError(
            f"{spelling!r} and {first_spelling!r} count as the same id, but one is {name} and the "
            f"other {known[0]}. Spell them alike if they are one pair, or else rename one."
        )
    if known and NO_CHANGE in (name, *known):
        raise UserError(f"id {spelling!r} is both {known[0]} and {name}. Keep one of them.")


def _table_entries(path: Path, text: str | Sheets) -> Iterator[_Entry]:
    for row in read_table(path, text, ("id", "type"), _COLUMN_ALIASES):
        for name in re.split("[,;|]", row.cells["type"]):
            if name.strip():
                yield _Entry(f"row {row.number}", row.cells["id"], name.strip())


def _json_entries(
    path: Path, content: Any, keys_are_types: Callable[[_Lists], bool]
) -> Iterator[_Entry]:
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a JSON object. {_JSON_SHAPES}")
    lists = {key: _strings(path, key, value) for key, value in content.items()}
    types_first = keys_are_types(lists)
    for key, values in lists.items():
        place = f"key {key!r}"
        for value in values:
            yield _Entry(place, value, key) if types_first else _Entry(place, key, value)


def _strings(path: Path, key: str, value: Any) -> list[str]:
    """Returns the ids or types in a JSON value, which may be empty, a single item or a list."""
    if value is None or value == "":
        return []
    items = value if isinstance(value, list) else [value]
    for item in items:
        if not (type(item) in (str, int) or (type(item) is float and item.is_integer())):
            raise UserError(
                f"{path}, key {key!r}: {item!r:.60} is neither an id nor a type. {_JSON_SHAPES}"
            )
    return [str(item) for item in items]


def _keys_are_types(path: Path, lists: _Lists, taxonomy: Taxonomy) -> bool:
    """Decides whether the keys are the types, by which side has the larger share of type names."""
    values = list(itertools.chain.from_iterable(lists.values()))
    if not values:
        return False
    in_keys, in_values = _share_of_types(lists, taxonomy), _share_of_types(values, taxonomy)
    if not in_keys and not in_values:
        raise UserError(
            f"{path} names none of the types {', '.join(taxonomy.names)}. {_JSON_SHAPES}"
        )
    if in_keys == in_values:
        raise UserError(
            f"{path}: cannot tell the ids from the types, since both sides hold names of types. "
            "Use a table with the columns id and type."
        )
    return in_keys > in_values


def _share_of_types(words: Iterable[str], taxonomy: Taxonomy) -> float:
    """Returns the share of the first `words` that are types. The rest are checked later."""
    sample = list(itertools.islice(words, 100))
    known = 0
    for word in sample:
        with contextlib.suppress(UserError):
            taxonomy.canonical(word)
            known += 1
    return known / len(sample)
