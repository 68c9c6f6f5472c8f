"""How `caption` writes a pair's result or its error: as text, JSON Lines or CSV."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from medic_jax.display import format_csv_row

Record = Mapping[str, Any]

FORMATS = ("text", "jsonl", "csv")
BY_SUFFIX = {".txt": "text", ".jsonl": "jsonl", ".csv": "csv"}

_COLUMNS = ("before", "after", "caption", "changed", "change_probability", "change_type")
_LAST_COLUMNS = ("unfamiliar", "id", "picture", "error")


def csv_header(types: Sequence[str]) -> str:
    return format_csv_row([*_COLUMNS, *(f"probability_{name}" for name in types), *_LAST_COLUMNS])


def format_record(record: Record, form: str, types: Sequence[str], *, alone: bool) -> str:
    """`alone` is for the one pair that the user named, whose text need not name it again."""
    shares = record.get("type_probabilities") or {}
    if form == "jsonl":
        return json.dumps(record)
    if form == "csv":
        return format_csv_row(
            [*map(record.get, _COLUMNS), *map(shares.get, types), *map(record.get, _LAST_COLUMNS)]
        )
    if not alone:
        said = f"error: {record['error']}" if "error" in record else record["caption"]
        flag = " (unfamiliar)" if record.get("unfamiliar") else ""
        return f"{record['before']} -> {record['after']}: {said}{flag}"
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    routers = ", ".join(f"{name} {share:.0%}" for name, share in ranked)
    return record["caption"] + (f"\nrouters: {routers}" if routers else "")
