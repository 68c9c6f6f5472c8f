"""The routes of the web page. They keep nothing between requests, and are not part of the API."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastapi
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import UploadFile

from medic_jax.api import Captioner
from medic_jax.captioning.backdrop import choose_backdrop
from medic_jax.io.colors import WHITE, on_backdrop
from medic_jax.io.pages import Pages
from medic_jax.io.sources import Named, named
from medic_jax.text.taxonomy import PHOTO_TYPES
from medic_jax.web.answer import preview, render_answer, templates
from medic_jax.web.controls import Controls
from medic_jax.web.limits import Admission
from medic_jax.web.refusals import Refusal

_SIDES = "before", "after"
_OWN_FILES_ONLY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"


def add_page(
    app: fastapi.FastAPI,
    captioner: Captioner,
    admission: Admission,
    examples: Sequence[tuple[Path, Path]],
    most_bytes: int,
    photos_error: str,
) -> None:
    html = templates.get_template("page.html").render(
        models=[x for x in captioner.models if not (photos_error and x == captioner.photos_name)],
        photos_error=photos_error,
        photos_name=captioner.photos_name,
        dataset=captioner.settings.data.name,
        changes=captioner.taxonomy.changes,
        learned=[x for x in captioner.taxonomy.changes if x not in PHOTO_TYPES],
        examples=[[_preview(captioner, named(path)) for path in pair] for pair in examples],
        most_bytes=most_bytes,
    )
    router = fastapi.APIRouter(include_in_schema=False)

    @router.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": _OWN_FILES_ONLY})

    @router.post("/preview")
    async def preview_picture(request: fastapi.Request) -> JSONResponse:
        async with request.form(max_files=1, max_fields=0) as form:
            if not isinstance(file := form.get("picture"), UploadFile):
                raise Refusal(400, "Send a form with the file picture.")
            work = functools.partial(_preview, captioner)
            return JSONResponse(await admission.run(request, [file], work))

    @router.post("/describe")
    async def describe(request: fastapi.Request, example: int = -1) -> HTMLResponse:
        """Captions the form's pair. A side that the form lacks is taken from the `example`."""
        async with contextlib.AsyncExitStack() as stack:
            form = await stack.enter_async_context(request.form(max_files=3, max_fields=2))
            files, controls = [], Controls.read(request, form)
            for index, side in enumerate(_SIDES):
                if not isinstance(file := form.get(side), UploadFile):
                    if not 0 <= example < len(examples):
                        raise Refusal(400, f"Add the {side} picture again.")
                    path = examples[example][index]
                    file = UploadFile(stack.enter_context(path.open("rb")), filename=path.name)
                files.append(file)
            work = functools.partial(_describe, captioner, controls)
            files += controls.masks
            answer = await admission.run(request, files, work, is_strict=controls.is_strict)
            return HTMLResponse(answer)

    app.include_router(router)
    folders = [("medic_jax.web", "assets"), ("medic_jax.report", "assets")]
    app.mount("/assets", StaticFiles(packages=[*folders]))


def _preview(captioner: Captioner, image: Named) -> dict[str, Any]:
    """The first page as a data URL, and its size, from which the page works out a box's pixels."""
    layers = captioner.scaling.layers(Pages(image, keep_bands=bool(captioner.scaling.bands))[1])
    picture = on_backdrop(layers[0], choose_backdrop(layers) or WHITE)
    return {"src": preview(picture), "size": [image.reduction * side for side in picture.size]}


def _describe(
    captioner: Captioner, controls: Controls, before: Named, after: Named, *masks: Named
) -> str:
    ignore = [*controls.boxes, *masks]
    result = captioner(
        before, after, heat_maps=True, ignore=ignore, sensitivity=controls.sensitivity
    )
    pair = captioner.read_pair(before, after, pages=result.pages, ignore=ignore)
    return render_answer(captioner, pair, result)
