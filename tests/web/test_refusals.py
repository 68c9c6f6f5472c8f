"""Who is refused, and the form of every error."""

import errno

import pytest
from fastapi.testclient import TestClient

from medic_jax.web import memory, server
from tests.support.forms import form

FILES = form((b"a", b"b"))


def client_of(captioner, local_only=True):
    app = server.build_app(captioner, [], most_bytes=10**6, local_only=local_only)
    return TestClient(app, "http://localhost:7860", raise_server_exceptions=False)


@pytest.mark.parametrize(
    ("local_only", "headers", "status"),
    [
        (True, {}, 200),
        (True, {"Host": "[::1]:7860"}, 200),
        (True, {"Origin": "http://localhost:7860"}, 200),
        (True, {"Origin": "http://localhost:8000", "Sec-Fetch-Site": "same-site"}, 403),
        (True, {"Origin": "https://other.invalid"}, 403),
        (True, {"Origin": "null"}, 403),
        (True, {"Origin": "http://other.invalid", "Host": "other.invalid"}, 400),
        (True, {"Host": "odd{name}.invalid"}, 400),
        (False, {"Origin": "http://lab.invalid:7860", "Host": "lab.invalid:7860"}, 200),
        (False, {"Origin": "http://other.invalid", "Host": "lab.invalid:7860"}, 403),
        (True, {"Origin": "https://proxy.invalid", "Sec-Fetch-Site": "same-origin"}, 200),
        (True, {"Origin": "http://proxy.invalid", "Medic-Page": "1"}, 200),
    ],
)
def test_only_programs_and_the_servers_own_page_may_post(captioner, local_only, headers, status):
    reply = client_of(captioner, local_only).post("/captions", files=FILES, headers=headers)
    assert reply.status_code == status
    assert status == 200 or list(reply.json()) == ["error"]


def test_another_site_gets_no_leave_to_send_the_pages_header(captioner):
    asked = {"Origin": "http://other.invalid", "Access-Control-Request-Method": "POST"}
    reply = client_of(captioner).options("/caption", headers=asked)
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_every_error_is_json(captioner, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "/private/path")

    monkeypatch.setattr(memory, "plan", fail)
    client = client_of(captioner)
    replies = {
        (404, "no GET /nowhere"): client.get("/nowhere"),
        (404, "no GET /assets/absent.js"): client.get("/assets/absent.js"),
        (405, "no GET /caption"): client.get("/caption"),
        (400, "Too many files"): client.post("/preview", files=FILES),
        (500, "(No space left on device)."): client.post("/caption", files=FILES),
    }
    for (status, cause), reply in replies.items():
        assert reply.status_code == status
        assert cause in reply.json()["error"]
