"""The routes of the web page. They keep nothing between requests, and are not part of the API."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import fastapi
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.datastructures import UploadFile

from medic_jax.api import Captioner
from medic_jax.errors import UserError
from medic_jax.web.answer import preview, render_answer, templates
from medic_jax.web.limits import Admission, Refusal, Upload

_SIDES = "before", "after"
_OWN_FILES_ONLY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"


def add_page(
    app: fastapi.FastAPI,
    captioner: Captioner,
    admission: Admission,
    examples: Sequence[tuple[Path, Path]],
    most_bytes: int,
) -> None:
    html = templates.get_template("page.html").render(
        models=captioner.models,
        photos_name=captioner.photos_name,
        dataset=captioner.settings.data.name,
        changes=captioner.taxonomy.changes,
        examples=[list(map(preview, captioner.read_pair(*pair))) for pair in examples],
        most_bytes=most_bytes,
    )
    router = fastapi.APIRouter(include_in_schema=False)

    @router.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": _OWN_FILES_ONLY})

    @router.post("/preview")
    async def preview_picture(request: fastapi.Request) -> PlainTextResponse:
        async with request.form(max_files=1, max_fields=0) as form:
            if not isinstance(file := form.get("picture"), UploadFile):
                raise Refusal(400, "Send a form with the file picture.")
            work = functools.partial(_preview, captioner)
            return PlainTextResponse(await admission.run(request, [file], work))

    @router.post("/describe")
    async def describe(request: fastapi.Request, example: int = -1) -> HTMLResponse:
        """Captions the form's pair. A side that the form lacks is taken from the `example`."""
        async with contextlib.AsyncExitStack() as stack:
            form = await stack.enter_async_context(request.form(max_files=2, max_fields=0))
            files = []
            for index, side in enumerate(_SIDES):
                if not isinstance(file := form.get(side), UploadFile):
                    if not 0 <= example < len(examples):
                        raise Refusal(400, f"Add the {side} picture again.")
                    path = examples[example][index]
                    file = UploadFile(stack.enter_context(path.open("rb")), filename=path.name)
                files.append(file)
            work = functools.partial(_describe, captioner)
            return HTMLResponse(await admission.run(request, files, work))

    app.include_router(router)
    folders = [("medic_jax.web", "assets"), ("medic_jax.report", "assets")]
    app.mount("/assets", StaticFiles(packages=[*folders]))


def _preview(captioner: Captioner, upload: Upload) -> str:
    return preview(*_read(captioner, upload))


def _describe(captioner: Captioner, *uploads: Upload) -> str:
    pair = _read(captioner, *uploads)
    try:
        result = captioner(*pair, heat_maps=True)
    except UserError as error:
        raise Refusal(400, str(error)) from error
    return render_answer(captioner, pair, result)


def _read(captioner: Captioner, *uploads: Upload) -> list[Image.Image]:
    names, contents, reductions = zip(*uploads, strict=True)
    try:
        return captioner.scaling.load(*contents, names=names, reductions=reductions)
    except UserError as error:
        raise Refusal(400, str(error)) from error
