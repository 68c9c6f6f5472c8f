"""The HTTP API: `POST /caption`, `POST /captions` and `GET /health`."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Annotated, Any

import fastapi
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from medic_jax import __version__
from medic_jax.api import Captioner
from medic_jax.errors import UserError
from medic_jax.io.sources import Named
from medic_jax.web import schemas
from medic_jax.web.controls import SCHEMAS, Controls
from medic_jax.web.limits import Admission
from medic_jax.web.refusals import Refusal

MAX_PAIRS = 64

_SIDES = "before", "after"
_ONE_PAIR = "Send a form with the files before and after. For several pairs, use POST /captions."
_MANY_PAIRS = f"Send a form with the files before and after, once each for 1 to {MAX_PAIRS} pairs."
_FILE = {"type": "string", "format": "binary"}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Error, "description": "The request is malformed or too large."},
    500: {"model": schemas.Error, "description": "The server failed."},
    503: {
        "model": schemas.Error,
        "description": "The queue is full.",
        "headers": {"Retry-After": {"description": "In seconds.", "schema": {"type": "integer"}}},
    },
}

_Files = tuple[UploadFile, UploadFile]
HeatMaps = Annotated[bool, fastapi.Query(description="Adds `heat_maps` and `image_maps`.")]


def build_api(captioner: Captioner, admission: Admission) -> fastapi.FastAPI:
    """Builds an app with the API and its description. It needs `refusals.install`."""
    # FastAPI's pages for the description load their scripts from other sites.
    app = fastapi.FastAPI(title="medic-jax", version=__version__, docs_url=None, redoc_url=None)
    app.include_router(build_router(captioner, admission))
    return app


def build_router(captioner: Captioner, admission: Admission) -> fastapi.APIRouter:
    router = fastapi.APIRouter(generate_unique_id_function=lambda route: route.name)
    post = functools.partial(router.post, responses=_ERRORS)

    async def run(
        request: fastapi.Request,
        pair: _Files,
        controls: Controls,
        heat_maps: bool,
        **queueing: bool,
    ) -> dict[str, Any]:
        files, work = (
            [*pair, *controls.masks],
            functools.partial(_record, captioner, controls, heat_maps),
        )
        record = await admission.run(request, files, work, is_strict=controls.is_strict, **queueing)
        return _names(pair) | record

    @post("/caption", response_model=schemas.Caption, openapi_extra=_form_of(_FILE))
    async def caption(request: fastapi.Request, heat_maps: HeatMaps = False) -> JSONResponse:
        """Captions one pair. A picture that cannot be read gives status 400."""
        async with _pairs(request, 1, _ONE_PAIR) as ((pair,), controls):
            record = await run(request, pair, controls, heat_maps)
        return JSONResponse(record, 400 if "error" in record else 200)

    @post(
        "/captions",
        response_model=list[schemas.Caption | schemas.Error],
        openapi_extra=_form_of(
            {"type": "array", "items": _FILE, "minItems": 1, "maxItems": MAX_PAIRS}
        ),
    )
    async def captions(request: fastapi.Request, heat_maps: HeatMaps = False) -> JSONResponse:
        """Captions the nth `before` with the nth `after`. A bad pair gets an error in its place."""
        records: list[dict[str, Any]] = []
        async with _pairs(request, MAX_PAIRS, _MANY_PAIRS) as (pairs, controls), admission.batch():
            for pair in pairs:  # One by one, so no batch size is compiled and others get turns.
                try:
                    records.append(await run(request, pair, controls, heat_maps, always_wait=True))
                except Refusal as refusal:
                    records.append({**_names(pair), "error": refusal.detail})
        return JSONResponse(records)

    @router.get("/health")
    async def health() -> schemas.Health:
        """Answers at once, even when the queue is full."""
        return schemas.Health(status="ok", version=__version__, pending=admission.pending)

    return router


@contextlib.asynccontextmanager
async def _pairs(
    request: fastapi.Request, most: int, usage: str
) -> AsyncIterator[tuple[list[_Files], Controls]]:
    """Parses the form. FastAPI's own parsing would keep the last of several files, and 1,000."""
    try:  # A few other fields and files are ignored.
        form = await request.form(max_files=2 * most + 2, max_fields=64, max_part_size=2**14)
    except HTTPException as error:
        cause = "Too many files." if error.detail.startswith("Too many files") else error.detail
        raise Refusal(400, f"{cause} {usage}") from error
    try:
        parts = [form.getlist(side) for side in _SIDES]
        before, after = ([x for x in side if isinstance(x, UploadFile)] for side in parts)
        if not 1 <= len(before) == len(after) <= most or [before, after] != parts:
            counts = f"The form has {len(before)} before and {len(after)} after files."
            raise Refusal(400, f"{counts} {usage}")
        yield list(zip(before, after, strict=True)), Controls.read(request, form)
    finally:
        await form.close()


def _form_of(files: dict[str, Any]) -> dict[str, Any]:
    """Describes, for OpenAPI, a form whose `before` and `after` have the schema `files`."""
    fields = dict.fromkeys(_SIDES, files) | SCHEMAS
    schema = {"type": "object", "properties": fields, "required": _SIDES}
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}}


def _names(pair: _Files) -> dict[str, Any]:
    return {side: file.filename for side, file in zip(_SIDES, pair, strict=True)}


def _record(
    captioner: Captioner,
    controls: Controls,
    heat_maps: bool,
    before: Named,
    after: Named,
    *masks: Named,
) -> dict[str, Any]:
    ignore, sensitivity = [*controls.boxes, *masks], controls.sensitivity
    try:
        result = captioner(
            before, after, heat_maps=heat_maps, ignore=ignore, sensitivity=sensitivity
        )
    except UserError as error:
        return {"error": str(error)}
    record = result.to_json()
    for region in record["regions"]:
        region["box"] = [after.reduction * edge for edge in region["box"]]
    if result.heat_maps is not None:
        record["heat_maps"] = {name: grid.tolist() for name, grid in result.heat_maps.items()}
    if result.image_maps is not None:
        record["image_maps"] = [grid.tolist() for grid in result.image_maps]
    return record
