"""Bounds the size and number of requests, and the memory of the pictures that are being decoded."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import anyio
import fastapi
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medic_jax.errors import UserError
from medic_jax.io.heap import return_freed_memory
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from medic_jax.web import memory

MAX_REQUESTS = 64  # POST requests that are being uploaded, are waiting or are being answered.
MAX_BATCHES = 10
MEMORY_BYTES = 1_400 * 10**6
RETRY_SECONDS = 5
STALL_SECONDS = 60

_QUEUE_LENGTH = 8  # In pairs that each take all of the memory. More of smaller ones fit.
_BATCHES_AT_ONCE = 2
_LINGER_SECONDS = 1

T = TypeVar("T")


class Refusal(fastapi.HTTPException):
    """Raise it in a route to answer `{"error": message}` with an HTTP status."""

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.detail}, self.status_code, self.headers)


def install(app: fastapi.FastAPI, most_bytes: int) -> None:
    """Limits every request to `app`, and lets its routes raise `Refusal`, or `UserError` for 400.

    Call it after adding any middleware that reads a request's body.
    """
    app.add_middleware(_RequestLimits, most_bytes=most_bytes)
    app.exception_handler(Refusal)(lambda request, refusal: refusal.response())
    app.exception_handler(UserError)(lambda request, error: Refusal(400, str(error)).response())


class Admission:
    """Runs work on uploaded pictures in order of arrival, as much at once as fits in memory."""

    def __init__(self, scaling: Scaling, memory_bytes: int = MEMORY_BYTES) -> None:
        self._keep_bands, self._memory_bytes = bool(scaling.bands), memory_bytes
        self._batches, self._batch_turns = 0, asyncio.Semaphore(_BATCHES_AT_ONCE)
        self._jobs: dict[asyncio.Future[Any], int] = {}  # The bytes of each, running or waiting.
        self._reading_headers = anyio.CapacityLimiter(1)  # It holds whole files in memory.

    @property
    def pending(self) -> int:
        """The number of jobs that are running or waiting."""
        return len(self._jobs)

    @contextlib.asynccontextmanager
    async def batch(self) -> AsyncIterator[None]:
        """Waits for a turn to read a form of many files, since the small ones stay in memory."""
        if self._batches >= MAX_BATCHES:
            raise _busy()
        self._batches += 1
        try:
            async with self._batch_turns:
                yield
        finally:
            self._batches -= 1

    async def run(
        self,
        request: fastapi.Request,
        files: Sequence[UploadFile],
        work: Callable[..., T],
        *,
        always_wait: bool = False,
        is_strict: bool = False,
    ) -> T:
        """Waits for a turn, then calls `work` on a thread, with a `Named` for each of `files`.

        Args:
            request: A request whose body has been read. If its client leaves, `work` is skipped.
            always_wait: Whether to join even a full queue, as the rest of a batch does.
            is_strict: Whether every pixel will be compared, so that no picture may be reduced.

        Raises:
            Refusal: With status 503 if the queue is full, or 413 if the pictures can never fit.
        """
        gone: asyncio.Future[Any] = asyncio.ensure_future(_wait_for_disconnect(request))
        job = asyncio.get_running_loop().create_future()
        try:
            plan = await anyio.to_thread.run_sync(
                self._plan, files, is_strict, limiter=self._reading_headers
            )
            ahead = dict(self._jobs)
            is_full = sum(ahead.values()) + plan.peak > _QUEUE_LENGTH * self._memory_bytes
            if is_full and not always_wait:
                raise _busy()
            self._jobs[job] = plan.peak
            while sum(ahead.values()) + plan.peak > self._memory_bytes and not gone.done():
                await asyncio.wait([gone, *ahead], return_when=asyncio.FIRST_COMPLETED)
                ahead = {other: size for other, size in ahead.items() if not other.done()}
            if gone.done():
                raise ClientDisconnect
            return await anyio.to_thread.run_sync(self._work, files, plan, work)
        finally:
            gone.cancel()
            self._jobs.pop(job, None)
            job.set_result(None)

    def _plan(self, files: Sequence[UploadFile], is_strict: bool) -> memory.Plan:
        contents = [_read(file) for file in files]
        plan = memory.plan(
            contents, self._memory_bytes, keep_bands=self._keep_bands, is_strict=is_strict
        )
        if plan.peak > self._memory_bytes:
            verb = "Comparing every pixel of" if is_strict else "Decoding"
            raise Refusal(
                413,
                f"{verb} {' and '.join(file.filename or 'a picture' for file in files)} would "
                f"take {plan.peak / 1e6:,.0f} MB, over the limit of {self._memory_bytes / 1e6:,.0f}"
                " MB. Scale the pictures down, or start the server with more --memory_megabytes.",
            )
        return plan

    def _work(self, files: Sequence[UploadFile], plan: memory.Plan, work: Callable[..., T]) -> T:
        # Freed blocks of other sizes would stay resident beside this job's, or after them.
        trim = return_freed_memory if plan.peak > self._memory_bytes / 4 else lambda: None
        trim()
        try:
            parts = zip(files, plan.reductions, strict=True)
            return work(
                *(
                    Named(_read(file), file.filename or "The image", factor)
                    for file, factor in parts
                )
            )
        finally:
            trim()


class _RequestLimits:
    """ASGI middleware. It counts a body's bytes as they arrive, since a chunked one has no length.

    Starlette's `RequestBodyLimitMiddleware` answers in plain text, and without naming the limit.
    """

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most_bytes, self._posts = app, most_bytes, 0
        self._too_large = f"The upload is over {most_bytes / 1e6:g} MB. See --upload_megabytes."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > self._most_bytes:
            return await Refusal(413, self._too_large).response()(scope, receive, send)
        is_post = scope["method"] == "POST"
        if is_post and self._posts >= MAX_REQUESTS:
            return await _busy().response()(scope, receive, send)
        self._posts += is_post
        try:
            with contextlib.suppress(ClientDisconnect):
                return await self._count_body(scope, receive, send)
        finally:
            self._posts -= is_post

    async def _count_body(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the app. If the body is refused, the app sees a client that has disconnected."""
        size, is_uploading, is_refused = 0, True, False

        async def receive_within_limits() -> Message:
            nonlocal size, is_uploading, is_refused
            refusal = Refusal(408, f"The upload stalled for {STALL_SECONDS} seconds.")
            with anyio.move_on_after(STALL_SECONDS if is_uploading else None):
                message = await receive()
                size += len(message.get("body", b""))
                is_uploading = message.get("more_body", False)
                if size <= self._most_bytes:
                    return message
                refusal = Refusal(413, self._too_large)
            is_refused = True
            await _answer_and_close(refusal.response(), receive, send)
            return {"type": "http.disconnect"}

        async def send_unless_refused(message: Message) -> None:
            if not is_refused:
                await send(message)

        await self._app(scope, receive_within_limits, send_unless_refused)


async def _answer_and_close(response: JSONResponse, receive: Receive, send: Send) -> None:
    """Closes after a moment, because many clients read no answer until they have sent the rest."""
    headers = [*response.raw_headers, (b"connection", b"close")]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(_LINGER_SECONDS):
        while (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})


async def _wait_for_disconnect(request: fastapi.Request) -> None:
    """Skips what is left of the body, since a request without a form has not been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _busy() -> Refusal:
    message = f"The server is busy. Try again in {RETRY_SECONDS} seconds."
    return Refusal(503, message, {"Retry-After": str(RETRY_SECONDS)})


def _read(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()
