"""Reads a manifest's `regions` cell: the boxes of a pair's changes."""

import ast
import contextlib
import json
import math
import re
from typing import Any, NamedTuple

from medic_jax.errors import UserError

_NAMES_A_BOX = re.compile(r"""\{.*\bbox["']?\s*:""", re.DOTALL)
_REMEDY = 'Write the regions as [{"box": [x0, y0, x1, y1], "type": "add"}], or leave them empty.'


class LabelledBox(NamedTuple):
    """A change's left, top, right and bottom in pixels of the upright after image."""

    box: tuple[int, int, int, int]
    type: str | None = None
    object: str | None = None


def parse_regions(cell: Any) -> tuple[LabelledBox, ...] | None:
    """Returns None if the boxes are unknown, or if the column holds something else, such as a
    place's name. Training reads only first pages, so a box on another page makes them unknown."""
    if isinstance(cell, str) and (cell.strip() == "[]" or _NAMES_A_BOX.search(cell)):
        cell = _decode(cell.strip())
    items = [cell] if isinstance(cell, dict) else cell
    if not isinstance(items, list) or (items and not any(map(_has_box, items))):
        return None
    boxes = tuple(map(_labelled_box, items))
    return boxes if all(item.get("page") in (None, 1) for item in items) else None


def _decode(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):  # pandas prints a list as Python does.
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
            return parse(text)
    raise UserError(f"{text!r:.60} is not valid JSON. {_REMEDY}")


def _has_box(item: Any) -> bool:
    return isinstance(item, dict) and "box" in item


def _labelled_box(item: Any) -> LabelledBox:
    edges = item["box"] if _has_box(item) else None
    is_numbers = isinstance(edges, list | tuple) and len(edges) == 4
    if not (edges and is_numbers and all(type(x) in (int, float) and 0 <= x < 1e9 for x in edges)):
        raise UserError(f"{item!r:.80} needs a box of four numbers, none negative. {_REMEDY}")
    left, top, right, bottom = edges
    if right <= left or bottom <= top:
        raise UserError(f"the box {edges} is empty. Give left, top, right and bottom, not a size.")
    if max(edges) <= 1 and any(x % 1 for x in edges):
        raise UserError(f"the box {edges} is in fractions. Give it in pixels of the after image.")
    kind, thing = item.get("type"), item.get("object")
    if not all(isinstance(name, str | None) for name in (kind, thing)):
        raise UserError(f"the type and the object of the box {edges} must be text. {_REMEDY}")
    box = math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
    return LabelledBox(box, (kind or "").strip() or None, (thing or "").strip() or None)
