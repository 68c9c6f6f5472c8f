"""The server's queue, with a model that waits until the test lets it answer."""

import contextlib
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import uvicorn

from medic_jax.captioning.regions import Region
from medic_jax.captioning.result import Result
from medic_jax.io.images import encode_png
from medic_jax.web import limits, memory, server, uploads
from tests.support.forms import form, png_header

UPLOAD = 2 * 10**6
MEMORY = 8 * UPLOAD + 400 * 10**6  # Two small pairs fit beside the uploads, and 21 in the queue.


class WaitingCaptioner:
    """Records the width of each pair that it starts on, and finds a change in all of the image."""

    def __init__(self, real):
        self.real, self.widths, self.may_answer = real, [], threading.Event()

    def __getattr__(self, name):
        return getattr(self.real, name)

    def __call__(self, before, after, **options):
        _, after = self.real.read_pair(before, after)
        self.widths.append(after.width)
        assert self.may_answer.wait(60)
        region = Region((0, 0, *after.size), 1, None)
        return Result("changed", True, None, None, None, regions=(region,))


@pytest.fixture
def model(captioner):
    return WaitingCaptioner(captioner)


@pytest.fixture
def api(model, caplog):
    """A client of a server on a thread. Its `submit` posts without waiting for the answer."""
    app = server.build_app(model, [], most_bytes=UPLOAD, local_only=True, memory_bytes=MEMORY)
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
    with server.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(32) as pool:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = pool.submit(web.run, [listener])
        with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
            client.submit = lambda path, *pairs: pool.submit(client.post, path, files=form(*pairs))
            yield client
            model.may_answer.set()
        web.should_exit = True
        running.result()
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def pair(width, height=1):
    return [encode_png(np.zeros((height, width, 3), np.uint8))] * 2


def padded(megabytes):
    before, after = pair(1)
    return before + bytes(round(megabytes * 10**6)), after


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_for_pending(api, count):
    wait_until(lambda: api.get("/health").json()["pending"] == count)


def assert_busy(reply):
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
    assert "busy" in reply.json()["error"]


@contextlib.contextmanager
def raw_post(api, path, *pairs, missing_bytes=0):
    request = api.build_request("POST", path, files=form(*pairs))
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    data = f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        connection.sendall(data[: len(data) - missing_bytes])
        yield connection


def test_pairs_wait_for_memory_until_the_queue_is_full(api, model):
    replies = [api.submit("/caption", pair(1)) for _ in range(21)]
    wait_for_pending(api, 21)
    assert_busy(api.submit("/caption", pair(1)).result())
    assert len(model.widths) == 2
    model.may_answer.set()
    assert [reply.result().status_code for reply in replies] == [200] * 21
    wait_for_pending(api, 0)


def test_a_large_pair_runs_alone_and_is_not_overtaken(api, model):
    replies = []
    for images in (pair(1), pair(2000, 2000), pair(3)):
        replies.append(api.submit("/caption", images))
        wait_for_pending(api, len(replies))
    wait_until(lambda: model.widths)
    assert model.widths == [1]
    model.may_answer.set()
    assert all(reply.result().is_success for reply in replies)
    assert model.widths == [1, 2000, 3]


def test_a_client_that_leaves_gives_up_its_place_but_not_memory_in_use(api, model):
    with raw_post(api, "/captions", pair(1), pair(2)), raw_post(api, "/caption", pair(1)):
        wait_until(lambda: len(model.widths) == 2)
        with raw_post(api, "/caption", pair(3)):
            wait_for_pending(api, 3)
    wait_for_pending(api, 2)
    model.may_answer.set()
    wait_for_pending(api, 0)
    assert api.submit("/caption", pair(4)).result().is_success
    assert model.widths == [1, 1, 4]


def test_the_number_of_batches_is_limited(api, model, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BATCHES", 1)
    first = api.submit("/captions", pair(1))
    wait_for_pending(api, 1)
    assert_busy(api.submit("/captions", pair(1)).result())
    model.may_answer.set()
    assert first.result().is_success
    wait_until(lambda: api.submit("/captions", pair(1)).result().is_success)


def test_a_stalled_upload_is_dropped(api, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.05)
    with raw_post(api, "/caption", pair(1), missing_bytes=9) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_slow_uploads_hold_up_nobody(api, model):
    model.may_answer.set()
    with contextlib.ExitStack() as stack:
        for _ in range(70):
            slow = stack.enter_context(raw_post(api, "/captions", pair(1), missing_bytes=4))
        assert api.submit("/captions", pair(1)).result().is_success
        slow.sendall(b"--\r\n")
        assert slow.recv(12) == b"HTTP/1.1 200"


def test_uploads_count_towards_the_memory_and_the_slowest_gives_way(api, model):
    with raw_post(api, "/caption", padded(1.9), missing_bytes=4) as slow:
        replies = [api.submit("/caption", padded(1.9)) for _ in range(8)]
        assert slow.recv(12) == b"HTTP/1.1 503"
    wait_for_pending(api, 8)
    assert_busy(api.submit("/caption", padded(1.9)).result())
    model.may_answer.set()
    assert all(reply.result().is_success for reply in replies)
    assert api.submit("/caption", padded(1.9)).result().is_success


def test_no_upload_is_written_to_disk(api, model, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    model.may_answer.set()
    assert api.submit("/captions", padded(1.5)).result().is_success
    assert api.post("/preview", files={"picture": padded(1.5)[0]}).is_success


def test_a_pair_that_can_never_fit_is_refused_from_its_header(api, model):
    model.may_answer.set()
    huge = [png_header(10_000, 10_000)] * 2
    reply = api.submit("/caption", huge).result()
    assert reply.status_code == 413
    assert "--memory_megabytes" in reply.json()["error"]
    refused, answered = api.submit("/captions", huge, pair(1)).result().json()
    assert refused == {"before": "a.png", "after": "b.png", **reply.json()}
    assert answered["caption"] == "changed"


def test_a_reduced_picture_has_boxes_in_its_own_pixels(api, model, monkeypatch):
    monkeypatch.setattr(memory, "plan", lambda *_, **__: memory.Plan((1, 3), 1))
    model.may_answer.set()
    (region,) = api.submit("/caption", pair(31, 12)).result().json()["regions"]
    assert (model.widths, region["box"]) == ([10], [0, 0, 30, 12])
