"""The server for the web page and the HTTP API."""

import socket
from collections.abc import Sequence
from pathlib import Path

import fastapi
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from medic_jax.api import Captioner
from medic_jax.errors import UserError
from medic_jax.runtime.addresses import is_loopback
from medic_jax.web import limits
from medic_jax.web.page import add_page
from medic_jax.web.routes import build_api

_LOCAL_ONLY = "This server answers only to localhost. Start it with --host."


def build_app(
    captioner: Captioner,
    examples: Sequence[tuple[Path, Path]],
    *,
    most_bytes: int,
    local_only: bool,
    memory_bytes: int = limits.MEMORY_BYTES,
) -> fastapi.FastAPI:
    admission = limits.Admission(captioner.scaling, memory_bytes)
    app = build_api(captioner, admission)
    add_page(app, captioner, admission, examples, most_bytes)
    limits.install(app, most_bytes)
    if local_only:
        app.add_middleware(_local_only)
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


def _local_only(app: ASGIApp) -> ASGIApp:
    """Blocks DNS rebinding, where another site points its host name at this machine.

    It is plain ASGI, because `app.middleware` would delay the news that a client has left.
    """

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not is_loopback(fastapi.Request(scope).url.hostname or ""):
            return await limits.Refusal(400, _LOCAL_ONLY).response()(scope, receive, send)
        return await app(scope, receive, send)

    return guard
