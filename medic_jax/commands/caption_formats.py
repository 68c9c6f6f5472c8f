"""Formats a pair's result or error as text, JSON Lines or CSV."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from medic_jax.io.table_formats import format_csv_row

Record = Mapping[str, Any]

FORMATS = ("text", "jsonl", "csv")
BY_SUFFIX = {".txt": "text", ".jsonl": "jsonl", ".csv": "csv"}

_COLUMNS = ("before", "after", "caption", "changed", "change_probability", "change_type")
_LAST_COLUMNS = ("unfamiliar", "id", "picture", "error", "model")
_MAX_REGION_LINES = 10
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def csv_header(types: Sequence[str], more_types: Sequence[str] = ()) -> str:
    """Returns the header. `more_types` come last, so the other columns do not vary by model."""
    first, last = ([f"probability_{name}" for name in names] for names in (types, more_types))
    details = "regions", "confidence", "conditions"
    return format_csv_row([*_COLUMNS, *first, *_LAST_COLUMNS, *details, *last])


def format_record(
    record: Record, form: str, types: Sequence[str], more_types: Sequence[str] = (), *, alone: bool
) -> str:
    """Formats one record. `alone` means the only pair: its text has details but no file names."""
    probs, regions = record.get("type_probabilities") or {}, record.get("regions")
    confidence, conditions = record.get("confidence"), record.get("conditions")
    if form == "jsonl":
        return json.dumps(record)
    if "caption" in record:  # It may quote writing that was read in the pictures.
        record = {**record, "caption": _printable(" ".join(record["caption"].split()))}
    if form == "csv":
        cells = [
            *map(record.get, _COLUMNS),
            *map(probs.get, types),
            *map(record.get, _LAST_COLUMNS),
        ]
        details = _json_cell(regions), confidence, _json_cell(conditions)
        return format_csv_row([*cells, *details, *map(probs.get, more_types)])
    if not alone:
        text = f"error: {record['error']}" if "error" in record else record["caption"]
        flag = " (unfamiliar)" if record.get("unfamiliar") else ""
        return f"{record['before']} -> {record['after']}: {text}{flag}"
    lines = [record["caption"]]
    if probs and record.get("model") != "photos":
        ranked = sorted(probs.items(), key=lambda item: -item[1])
        lines.append("routers: " + ", ".join(f"{name} {prob:.0%}" for name, prob in ranked))
    if conditions:
        lines.append("conditions: " + ", ".join(conditions))
    has_pages = any(region["page"] > 1 for region in regions or ())
    for region in (regions or ())[:_MAX_REGION_LINES]:
        left, top, right, bottom = region["box"]
        what = (
            ", ".join(dict.fromkeys(filter(None, (region["type"], region["object"])))) or "change"
        )
        page = f"page {region['page']}, " if has_pages else ""
        text = ': "{before}" -> "{after}"'.format(**region["text"]) if region["text"] else ""
        where = f"{page}x {left} to {right}, y {top} to {bottom}"
        lines.append(_printable(f"region: {where} ({what}){text}"))
    if regions and len(regions) > _MAX_REGION_LINES:
        lines.append(f"These are {_MAX_REGION_LINES} of {len(regions)} regions. --json lists all.")
    if confidence is not None:
        lines.append(f"confidence: {confidence:.0%}")
    return "\n".join(lines)


def _json_cell(value: Any) -> str | None:
    return None if value is None else _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    """Spells out, as JSON does, the characters that could command or reorder a terminal's text."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
