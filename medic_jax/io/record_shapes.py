"""Turns the nested shapes in which tools save captions into flat rows."""

import ast
import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError, abridge
from medic_jax.io.csv_reader import heading_key

logger = logging.getLogger(__name__)

Rows = list[tuple[str, Any]]
"""Each row's place in its file, such as `line 3`, and its value."""

JSON_SHAPES = 'Write {id: [caption, ...]}, {id: caption} or [{"id": ..., "caption": ...}, ...].'
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TYPE_OF_FLAG = {"0": "no_change", "1": "change"}  # LEVIR-CC's `changeflag`.

_IMAGE_LISTS = ("image", "images", "filenames", "imagepaths")
# The `heading_key` of every field that makes `flatten` look into a record.
_NESTING = frozenset(
    ("data", "conversations", "messages", "conversation", "imgid", "sentences", *_IMAGE_LISTS)
)
_ANSWERERS = ("gpt", "assistant", "model", "bot")
_MAX_LIST_CHARACTERS = 1_000_000
_LIST_CELL = re.compile(
    r"""(?s)(?:array\()?(\[\s*(?:(?:['"{]|np\.str_\().*)?\])(?:,\s+dtype=.*\))?"""
)
_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_LIST_ITEM = re.compile(rf"""(?:np\.str_\(({_STRING})\)|({_STRING})|None|nan)(\s+(?=['"Nn]))?""")


def json_rows(path: Path, content: Any, is_record: Callable[[Sequence[str]], bool]) -> Rows:
    """Lists the records of a JSON document. `is_record` says whether some keys are columns."""
    if isinstance(content, dict):
        if (records := _records_in(path, content, is_record)) is None:
            return [
                (
                    f"key {key!r}",
                    {"id": key, **(x if _has_fields(x, is_record) else {"caption": x})},
                )
                for key, x in content.items()
            ]
        content = records
    if not isinstance(content, list):
        raise UserError(f"{path} is neither a JSON object nor a list. {JSON_SHAPES}")
    return [(f"record {number}", record) for number, record in enumerate(content, 1)]


def _has_fields(value: Any, is_record: Callable[[Sequence[str]], bool]) -> bool:
    return isinstance(value, dict) and is_record(["id", *value])


def _records_in(
    path: Path, content: dict[str, Any], is_record: Callable[[Sequence[str]], bool]
) -> list[Any] | None:
    """Returns the records that a JSON object holds, or None if its keys are ids."""
    lists = {key: value for key, value in content.items() if value and _dicts(value) == value}
    if "annotations" in lists and "result" not in lists["annotations"][0]:  # COCO.
        images = {str(image.get("id")): image for image in lists.get("images", ())}
        return [images.get(str(a.get("image_id")), {}) | a for a in lists["annotations"]]
    if "images" in lists:
        return lists["images"]
    if is_record(list(content)):
        columns = [dict(enumerate(x)) if isinstance(x, list) else x for x in content.values()]
        if all(isinstance(x, dict) and x.keys() == columns[0].keys() for x in columns):  # pandas.
            return [dict(zip(content, (x[i] for x in columns), strict=True)) for i in columns[0]]
        return [content]  # JSON Lines with a single line.
    if lists and all(key.lower() in SPLIT_NAMES for key in lists):
        return [{"split": key} | record for key, records in lists.items() for record in records]
    if len(lists) == 1 and set((only := next(iter(lists.values())))[0]) - {
        "raw",
        "caption",
        "tokens",
    }:
        return only
    if any({"before", "after"} <= set(records[0]) for records in lists.values()):
        raise UserError(f"{path} holds several lists of pairs. Make one, with a split field.")
    return None


def flatten(path: Path, rows: Rows, named: Sequence[str]) -> Rows:
    """Adds plain fields for what records nest. `named` may hold paths such as `data.images.0`."""
    flat, long_chats = [], []
    if not named and _NESTING.isdisjoint(map(heading_key, set().union(*(row for _, row in rows)))):
        return rows
    for place, row in rows:
        found = {name: value for name in named for value in _follow(row, name.split("."))}
        if isinstance(row.get("data"), dict) and "annotations" in row:
            row = _label_studio(row)
        turns = _dicts(row.get("conversations") or row.get("messages") or row.get("conversation"))
        answers = [turn for turn in turns if turn.get("from", turn.get("role")) in _ANSWERERS]
        if len(answers) > 1:
            long_chats.append(place)
        if answers:
            found["caption"] = _said(answers[0])
        if "imgid" in row and "filename" in row:  # Karpathy's `imgid` only numbers the records.
            found["image_id"] = row.get("id", row["filename"])
        if "sentences" in row and str(row.get("changeflag")) in TYPE_OF_FLAG:
            found["change_type"] = TYPE_OF_FLAG[str(row["changeflag"])]
        if len(images := _listed_images(row) or _chat_images(turns)) == 2:
            found |= {"before": images[0], "after": images[1]}
        given = set(map(heading_key, row))
        flat.append((place, row | {k: v for k, v in found.items() if heading_key(k) not in given}))
    if long_chats:
        message = "%s has chats with several answers. Only the first is the caption: %s."
        logger.warning(message, path, abridge(long_chats))
    return flat


def list_in_cell(cell: str) -> Any:
    """Parses a list that JSON, Python or NumPy printed into one cell. Other text stays as it is."""
    if cell.startswith('{"text": ['):  # Label Studio's CSV.
        cell = cell.removeprefix('{"text": ').removesuffix("}")
    if len(cell) > _MAX_LIST_CHARACTERS or not (match := _LIST_CELL.fullmatch(cell.strip())):
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(match[1])
    # NumPy prints no commas, and Python would join its adjacent strings into one.
    source = _LIST_ITEM.sub(lambda m: (m[1] or m[2] or "None") + "," * bool(m[3]), match[1])
    try:
        return list(ast.literal_eval(source))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise UserError(f'{cell!r:.60} is a broken list. Write it as ["one", "two"].') from error


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _follow(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict) and steps[0] in value:
        yield from _follow(value[steps[0]], steps[1:]) if steps[1:] else [value[steps[0]]]


def _label_studio(task: dict[str, Any]) -> dict[str, Any]:
    """Returns a task's data, and what its annotators entered under the name of each control."""
    texts: dict[str, Any] = {}
    choices: dict[str, list[str]] = {}
    for annotation in _dicts(task["annotations"]):
        for result in [] if annotation.get("was_cancelled") else _dicts(annotation.get("result")):
            name, value = str(result.get("from_name")), result.get("value")
            if isinstance(value, dict) and isinstance(value.get("text"), list):
                texts.setdefault(name, []).extend(value["text"])
            elif isinstance(value, dict) and isinstance(value.get("choices"), list):
                choices[name] = [*choices.get(name, ()), *map(str, value["choices"])]
    chosen = {name: ", ".join(dict.fromkeys(values)) for name, values in choices.items()}
    return {"id": task.get("id")} | task["data"] | texts | chosen


def _listed_images(row: dict[str, Any]) -> list[Any]:
    for value in (value for key, value in row.items() if heading_key(key) in _IMAGE_LISTS):
        with contextlib.suppress(UserError):
            if isinstance(images := list_in_cell(value) if type(value) is str else value, list):
                return images
    return []


def _said(turn: dict[str, Any]) -> Any:
    content = turn.get("value", turn.get("content"))
    parts = [part["text"] for part in _dicts(content) if isinstance(part.get("text"), str)]
    return " ".join(parts) if parts else content


def _chat_images(turns: Sequence[dict[str, Any]]) -> list[Any]:
    images = []
    for turn in turns:
        images += re.findall(r"<img>([^<]*)</img>", str(_said(turn)))
        for part in _dicts(turn.get("content")):
            image = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            images += [image.get("url", image) if isinstance(image, dict) else image] * bool(image)
    return images
