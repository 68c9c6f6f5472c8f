"""Reads captions by id from JSON, JSON Lines, COCO and CSV files."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError, abridge
from medic_jax.io.csv_reader import read_table
from medic_jax.io.files import read_json, read_text

MAX_CAPTION_CHARACTERS = 5_000

# In order of precedence: a COCO record has both, and its `id` numbers the caption.
_ID_FIELDS = ("image_id", "img_id", "uid", "pair_id", "id", "filename")
_CAPTION_FIELDS = ("caption", "captions", "sentences", "sents", "sentence")
# One file may hold both references and predictions.
_REFERENCE_FIELDS = (*_CAPTION_FIELDS, "reference", "references")
_PREDICTION_FIELDS = ("prediction", "hypothesis", *_CAPTION_FIELDS)
_JSON_SHAPES = 'Write {id: [caption, ...]}, {id: caption} or [{"id": ..., "caption": ...}, ...].'
_JSON_START = re.compile(r"\s*(?:\{|\[\s*[{\]])")

_Entry = tuple[str, Any, Any]
"""An unvalidated entry: its place in the file, its id, and its caption or captions."""


def read_captions(*paths: Path) -> dict[str, list[str]]:
    """Reads each id's captions in file order. The captions of a repeated id are concatenated.

    A file is one of these:

    - JSON of the form `{id: [caption, ...]}` or `{id: caption}`;
    - records with an id and captions, as a JSON list or as JSON Lines, which covers COCO result
      files and the annotations of Spot-the-Diff and Image Editing Request;
    - a COCO annotation file, or LEVIR-CC's;
    - a table with the columns `id` and `caption`.

    Ids and captions are only stripped of outer whitespace. Empty captions are kept.
    """
    captions: dict[str, list[str]] = {}
    for path in paths:
        count = 0
        for place, raw_id, raw_captions in _entries(path, _REFERENCE_FIELDS):
            with _errors_at(path, place):
                texts = _parse_captions(raw_captions)
                captions.setdefault(_parse_id(raw_id), []).extend(texts)
            count += len(texts)
        if not count:
            raise UserError(f"{path} holds no captions. Check that it is the right file.")
    return captions


def read_predictions(path: Path) -> list[tuple[str, str]]:
    """Reads every (id, caption), repeats included, from any format of `read_captions`.

    An invalid caption, such as null, NaN or overlong text, is read as an empty one, so that a
    system's failure on one pair affects only that pair's score.
    """
    predictions, readable = [], False
    for place, raw_id, raw_captions in _entries(path, _PREDICTION_FIELDS):
        texts = [""]
        with contextlib.suppress(UserError):
            texts, readable = _parse_captions(raw_captions) or texts, True
        with _errors_at(path, place):
            predictions += [(_parse_id(raw_id), text) for text in texts]
    if not readable:
        raise UserError(f"{path} holds no captions. {_JSON_SHAPES}")
    return predictions


def read_image_types(path: Path) -> tuple[dict[str, tuple[str, ...]], bool]:
    """Reads the `types`, or else the `type`, of each image in a COCO annotation file.

    Other formats give no types. The returned flag says whether any image has a `types` field.
    """
    try:
        images, types = json.loads(read_text(path))["images"], {}
        for image in images:
            given = image["types"] if isinstance(image.get("types"), list) else [image.get("type")]
            if names := tuple(dict.fromkeys(name for name in given if isinstance(name, str))):
                types[_parse_id(image["id"])] = names
        return types, any(isinstance(image.get("types"), list) for image in images)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}, False


@contextlib.contextmanager
def _errors_at(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}, {place}: {error}") from error


def _entries(path: Path, fields: Sequence[str]) -> Iterator[_Entry]:
    """Reads a file's entries. `fields` are the names of the caption field, preferred first."""
    text, suffix = read_text(path), path.suffix.lower()
    lines = [(n, line) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    named_as_lines = suffix in (".jsonl", ".ndjson") and not text.lstrip().startswith("[")
    if named_as_lines or (len(lines) > 1 and _is_json_object(lines[0][1])):
        return (_record(path, f"line {n}", _parse_line(path, n, line), fields) for n, line in lines)
    if suffix == ".json" or _JSON_START.match(text):
        return _json_entries(path, read_json(path), fields)
    aliases = dict.fromkeys(_ID_FIELDS, "id") | dict.fromkeys(fields, fields[0])
    rows = read_table(path, required=("id", fields[0]), aliases=aliases)
    return (
        (f"row {row.number}", row.cells["id"], _cell_captions(row.cells[fields[0]]))
        for row in rows
        if row.cells["id"] != "```"  # It closes a table that was copied from Markdown.
    )


def _cell_captions(cell: str) -> list[str]:
    """Returns the captions in a cell: its text, or the Python list that a data frame wrote."""
    if cell.startswith(("['", '["')):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return list(ast.literal_eval(cell))
    return [cell]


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


def _json_entries(path: Path, content: Any, fields: Sequence[str]) -> Iterator[_Entry]:
    if isinstance(content, dict):
        nested = (content.get(key) for key in ("annotations", "images"))
        if (records := next(filter(_is_record_list, nested), None)) is not None:
            content = records
        elif _find_key(content, _ID_FIELDS) and _find_key(content, fields):
            content = [content]  # JSON Lines with a single line.
        else:
            return ((f"key {key!r}", key, value) for key, value in content.items())
    if not isinstance(content, list):
        raise UserError(f"{path} is neither a JSON object nor a list. {_JSON_SHAPES}")
    return (_record(path, f"record {n}", record, fields) for n, record in enumerate(content, 1))


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _record(path: Path, place: str, record: Any, fields: Sequence[str]) -> _Entry:
    if not isinstance(record, dict):
        raise UserError(f"{path}, {place}: {record!r:.60} is not a record. {_JSON_SHAPES}")
    id_field, caption_field = _find_key(record, _ID_FIELDS), _find_key(record, fields)
    if id_field and not caption_field and "error" in record:
        return place, record[id_field], None  # A pair that its system could not caption.
    if id_field is None or caption_field is None:
        raise UserError(
            f"{path}, {place} has no field {'id' if id_field is None else 'caption'!r}, only: "
            f"{abridge(list(record)) or 'none'}. Add it, or rename the field that holds it."
        )
    return place, record[id_field], record[caption_field]


def _find_key(record: dict[str, Any], names: Sequence[str]) -> str | None:
    """Returns the key of `record` that matches the first of `names`, ignoring case."""
    keys = {key.strip().casefold(): key for key in record}
    return next((keys[name] for name in names if name in keys), None)


def _parse_id(value: Any) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)  # A data frame may have turned 7 into 7.0.
    if type(value) not in (str, int):
        raise UserError(f"{value!r:.60} is not an id. Use text or a whole number.")
    if not str(value).strip():
        raise UserError("the id is empty. Give the caption an id, or remove it.")
    return str(value).strip()


def _parse_captions(value: Any) -> list[str]:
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
