"""The server for the web page and the HTTP API."""

import socket
from collections.abc import Sequence
from pathlib import Path

import fastapi
import uvicorn

from medic_jax.api import Captioner
from medic_jax.errors import UserError
from medic_jax.web import limits, origins, refusals, uploads
from medic_jax.web.page import add_page
from medic_jax.web.routes import build_api

MEMORY_BYTES = 1_800 * 10**6


def build_app(
    captioner: Captioner,
    examples: Sequence[tuple[Path, Path]],
    *,
    most_bytes: int,
    local_only: bool,
    memory_bytes: int = MEMORY_BYTES,
    photos_error: str = "",
) -> fastapi.FastAPI:
    """Builds the page and the API. `photos_error` says why that model did not load, if so."""
    room_bytes = uploads.room(most_bytes, memory_bytes)
    admission = limits.Admission(captioner.scaling, memory_bytes - room_bytes)
    app = build_api(captioner, admission)
    add_page(app, captioner, admission, examples, most_bytes, photos_error)
    refusals.install(app)
    uploads.install(app, most_bytes, room_bytes)
    app.add_middleware(origins.guard, local_only=local_only)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port."
        ) from error


def serve(app: fastapi.FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])
