"""Bounds the memory of the pictures that are being captioned, and the queue that waits for it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import anyio
import fastapi
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from medic_jax.io.heap import return_freed_memory
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from medic_jax.web import memory
from medic_jax.web.refusals import Refusal

MAX_BATCHES = 10

_QUEUE_LENGTH = 8  # In pairs that each take all of the memory. More of smaller ones fit.
_BATCHES_AT_ONCE = 2

T = TypeVar("T")


class Admission:
    """Runs work on uploaded pictures in order of arrival, as much at once as fits in memory."""

    def __init__(self, scaling: Scaling, memory_bytes: int) -> None:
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
        """Waits for a turn to caption a batch. Read its form first, or a slow client blocks it."""
        if self._batches >= MAX_BATCHES:
            raise Refusal.busy()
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
                raise Refusal.busy()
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
                f"take {plan.peak / 1e6:,.0f} MB, and {self._memory_bytes / 1e6:,.0f} MB are "
                "available. Scale them down, or start the server with more --memory_megabytes.",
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


async def _wait_for_disconnect(request: fastapi.Request) -> None:
    """Skips what is left of the body, since a request without a form has not been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _read(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()
