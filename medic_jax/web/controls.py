"""Reads `ignore` and `sensitivity` from a request, for the API and for the page."""

from typing import Any, NamedTuple, get_args

import fastapi
from starlette.datastructures import FormData, UploadFile

from medic_jax.captioning.interface import Sensitivity
from medic_jax.errors import UserError, unknown_choice
from medic_jax.io.ignored import Area, parse_boxes

SCHEMAS = {  # Of the form's fields, for OpenAPI.
    "ignore": {
        "type": "array",
        "items": {"anyOf": [{"type": "string"}, {"type": "string", "format": "binary"}]},
        "description": "Where changes do not count: boxes as X0,Y0,X1,Y1 in pixels of the after "
        "image, and at most one picture of that image's size that is white there.",
    },
    "sensitivity": {
        "type": "string",
        "enum": get_args(Sensitivity),
        "default": "normal",
        "description": "`low` reports only clear changes, and `strict` every differing pixel.",
    },
}


class Controls(NamedTuple):
    """A request's boxes, its mask if it has one, and its sensitivity."""

    boxes: tuple[Area, ...]
    masks: list[UploadFile]
    sensitivity: Any

    @classmethod
    def read(cls, request: fastapi.Request, form: FormData) -> "Controls":
        """Takes them from the form or the query. Text never names a file on the server."""
        ignore, levels = ([*request.query_params.getlist(x), *form.getlist(x)] for x in SCHEMAS)
        masks = [x for x in ignore if isinstance(x, UploadFile)]
        if len(masks) > 1:
            raise UserError("Send at most one mask as ignore. It applies to every pair.")
        if (level := levels[-1] if levels else "normal") not in get_args(Sensitivity):
            raise unknown_choice("sensitivity", str(level)[:60], get_args(Sensitivity))
        boxes = parse_boxes(";".join(x for x in ignore if isinstance(x, str)))
        return cls(boxes, masks, level)

    @property
    def is_strict(self) -> bool:
        return bool(self.sensitivity == "strict")
