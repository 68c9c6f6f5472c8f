"""The page's routes in a real `medic serve`."""

import html

import pytest

from tests.support.stored_models import PAIR

pytestmark = pytest.mark.slow


def test_it_listens_on_loopback_and_serves_no_file_but_its_own(client):
    assert client.base_url.host == "127.0.0.1"
    assert client.get("/").headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert client.get("/assets/serve.js").status_code == 200
    for path in ("/private.png", "/assets/%2e%2e/page.py"):
        assert client.get(path).status_code == 404


def test_an_upload_replaces_its_side_of_an_example(client, captioner, home):
    answer = client.post("/describe?example=0").text
    assert html.escape(captioner(*PAIR).caption) in answer
    assert "Do not trust" not in answer
    files = {"after": (home / "private.png").read_bytes()}
    assert "Do not trust" in client.post("/describe?example=0", files=files).text
    for query in ("", "?example=1"):
        reply = client.post(f"/describe{query}", files=files)
        assert reply.json() == {"error": "Add the before picture again."}
