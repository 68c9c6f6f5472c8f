"""Keeps uploads in memory, and bounds the size of each and of all together."""

import contextlib
import dataclasses
import math

import anyio
import fastapi
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medic_jax.web.refusals import Refusal

STALL_SECONDS = 60
_LINGER_SECONDS = 1


def room(most_bytes: int, memory_bytes: int) -> int:
    """The part of the memory that is set aside for uploads: eight of the largest, if it allows.

    If they shared all of it with the work, waiting uploads could leave no room for any to start.
    """
    return max(most_bytes, min(8 * most_bytes, memory_bytes // 4))


def install(app: fastapi.FastAPI, most_bytes: int, room_bytes: int) -> None:
    MultiPartParser.spool_max_size = 0  # Otherwise a file of over 1 MB is moved to disk.
    app.add_middleware(_Uploads, most_bytes=most_bytes, room_bytes=room_bytes)


@dataclasses.dataclass
class _Upload:
    handling: anyio.CancelScope
    refusal: Refusal  # The answer if `handling` is cancelled.
    size: int = 0
    is_arriving: bool = True

    def refuse(self, refusal: Refusal) -> None:
        self.refusal, self.size = refusal, 0
        self.handling.cancel()


class _Uploads:
    """ASGI middleware. It counts bytes as they arrive, so a slow client holds only what it sent.

    Starlette's `RequestBodyLimitMiddleware` answers in plain text, and without naming the limit.
    """

    def __init__(self, app: ASGIApp, most_bytes: int, room_bytes: int) -> None:
        self._app, self._most_bytes, self._room_bytes = app, most_bytes, room_bytes
        self._uploads: list[_Upload] = []  # Of the requests not yet answered, the oldest first.
        limit = f"{most_bytes / 1e6:g} MB"
        self._too_large = Refusal(413, f"The upload is over {limit}. See --upload_megabytes.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":  # No other route reads a body.
            return await self._app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > self._most_bytes:
            return await self._too_large.response()(scope, receive, send)
        stalled = Refusal(408, f"The upload stalled for {STALL_SECONDS} seconds.")
        self._uploads.append(upload := _Upload(anyio.CancelScope(), stalled))
        try:
            with upload.handling, contextlib.suppress(ClientDisconnect):
                await self._app(scope, lambda: self._receive(upload, receive), send)
        finally:
            self._uploads.remove(upload)
        if not upload.handling.cancelled_caught:
            return None
        return await _answer_early(upload.refusal, receive, send)

    async def _receive(self, upload: _Upload, receive: Receive) -> Message:
        if not upload.is_arriving:
            return await receive()
        upload.handling.deadline = anyio.current_time() + STALL_SECONDS
        message = await receive()
        upload.handling.deadline = math.inf
        upload.size += len(message.get("body", b""))
        if upload.size > self._most_bytes:
            upload.refuse(self._too_large)
        # The oldest unfinished upload gives way, so that slow clients cannot keep others out.
        while sum(each.size for each in self._uploads) > self._room_bytes:
            next(x for x in self._uploads if x.is_arriving and x.size).refuse(Refusal.busy())
        await anyio.lowlevel.checkpoint_if_cancelled()
        upload.is_arriving = message.get("more_body", False)
        return message


async def _answer_early(refusal: Refusal, receive: Receive, send: Send) -> None:
    """Many clients read no answer until they have sent the rest, so that is taken and dropped.

    A body that has stalled or may be endless gets only a moment before the connection is closed.
    """
    response, closes = refusal.response(), refusal.status_code != 503
    headers = response.raw_headers + closes * [(b"connection", b"close")]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(closes * _LINGER_SECONDS):
        while (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})
