"""Reading captions by id, from the files that datasets, tools and people keep them in."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError, abridge
from medic_jax.files import read_json, read_text
from medic_jax.tables import read_table

MAX_CAPTION_CHARACTERS = 5_000

# In order of precedence: beside `image_id`, a COCO record's `id` numbers the caption.
_ID_FIELDS = ("image_id", "img_id", "uid", "pair_id", "id", "filename")
_CAPTION_FIELDS = ("caption", "captions", "sentences", "sents", "sentence")
_COLUMN_ALIASES = dict.fromkeys(_ID_FIELDS, "id") | dict.fromkeys(_CAPTION_FIELDS, "caption")
_JSON_SHAPES = 'Write {id: [caption, ...]}, {id: caption} or [{"id": ..., "caption": ...}, ...].'
_JSON_START = re.compile(r"\s*(?:\{|\[\s*[{\]])")

_Entry = tuple[str, Any, Any]
"""The place in the file, the id and the caption or captions, before they are checked."""


def read_captions(*paths: Path) -> dict[str, list[str]]:
    """Each id's captions, in the order of the files. An id that repeats gathers all of its own.

    A file is one of these:

    - JSON of the form `{id: [caption, ...]}` or `{id: caption}`;
    - records with an id and captions, as a JSON list or as JSON Lines, which covers COCO result
      files and the annotations of Spot-the-Diff and Image Editing Request;
    - a COCO annotation file, or LEVIR-CC's;
    - a table with the columns `id` and `caption`.

    Ids and captions lose only their outer spaces. Empty captions are kept.
    """
    captions: dict[str, list[str]] = {}
    for path in paths:
        count = 0
        for place, raw_id, raw_captions in _entries(path):
            try:
                texts = _captions(raw_captions)
                captions.setdefault(_id(raw_id), []).extend(texts)
            except UserError as error:
                raise UserError(f"{path}, {place}: {error}") from error
            count += len(texts)
        if not count:
            raise UserError(f"{path} holds no captions. Check that it is the right file.")
    return captions


def _entries(path: Path) -> Iterator[_Entry]:
    text, suffix = read_text(path), path.suffix.lower()
    lines = [(n, line) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    named_as_lines = suffix in (".jsonl", ".ndjson") and not text.lstrip().startswith("[")
    if named_as_lines or (len(lines) > 1 and _is_json_object(lines[0][1])):
        return (_record(path, f"line {n}", _parse_line(path, n, line)) for n, line in lines)
    if suffix == ".json" or _JSON_START.match(text):
        return _json_entries(path, read_json(path))
    rows = read_table(path, required=("id", "caption"), aliases=_COLUMN_ALIASES)
    return (
        (f"row {row.number}", row.cells["id"], row.cells["caption"])
        for row in rows
        if row.cells["id"] != "```"  # It closes a table that was copied from Markdown.
    )


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _parse_line(path: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}, line {number} is not valid JSON. Put one whole record on each line."
        ) from error


def _json_entries(path: Path, content: Any) -> Iterator[_Entry]:
    if isinstance(content, dict):
        nested = (content.get(key) for key in ("annotations", "images"))
        if (records := next(filter(_is_record_list, nested), None)) is not None:
            content = records
        elif _field(content, _ID_FIELDS) and _field(content, _CAPTION_FIELDS):
            content = [content]  # JSON Lines with a single line.
        else:
            return ((f"key {key!r}", key, value) for key, value in content.items())
    if not isinstance(content, list):
        raise UserError(f"{path} is neither a JSON object nor a list. {_JSON_SHAPES}")
    return (_record(path, f"record {n}", record) for n, record in enumerate(content, start=1))


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _record(path: Path, place: str, record: Any) -> _Entry:
    if not isinstance(record, dict):
        raise UserError(f"{path}, {place}: {record!r:.60} is not a record. {_JSON_SHAPES}")
    id_field, caption_field = _field(record, _ID_FIELDS), _field(record, _CAPTION_FIELDS)
    if id_field is None or caption_field is None:
        raise UserError(
            f"{path}, {place} has no field {'id' if id_field is None else 'caption'!r}, only: "
            f"{abridge(list(record)) or 'none'}. Add it, or rename the field that holds it."
        )
    return place, record[id_field], record[caption_field]


def _field(record: dict[str, Any], names: Sequence[str]) -> str | None:
    """The key of `record` that is the first of `names`, whatever its case."""
    keys = {key.strip().casefold(): key for key in record}
    return next((keys[name] for name in names if name in keys), None)


def _id(value: Any) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)  # A data frame may have turned 7 into 7.0.
    if type(value) not in (str, int):
        raise UserError(f"{value!r:.60} is not an id. Use text or a whole number.")
    if not str(value).strip():
        raise UserError("the id is empty. Give the caption an id, or remove it.")
    return str(value).strip()


def _captions(value: Any) -> list[str]:
    texts = []
    for item in value if isinstance(value, list) else [value]:
        text = item.get("raw", item.get("caption")) if isinstance(item, dict) else item
        if not isinstance(text, str):
            raise UserError(f"{item!r:.60} is not a caption. {_JSON_SHAPES}")
        if len(text) > MAX_CAPTION_CHARACTERS:
            raise UserError(
                f"a caption has {len(text):,} characters, over the limit of "
                f"{MAX_CAPTION_CHARACTERS:,}. Shorten it, or split it into several."
            )
        texts.append(text.strip())
    return texts
