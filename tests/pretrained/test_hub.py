"""The real Hub client, against a local server that answers as the Hub does."""

import hashlib
import http.server
import re
import threading

import pytest
import safetensors.numpy
from huggingface_hub import constants

from medic_jax.errors import UserError
from medic_jax.photos import networks, vocabulary
from medic_jax.pretrained import hub, siglip

FILE = safetensors.numpy.save({})
REFUSALS = {
    "owner/gated": (401, {"X-Error-Code": "GatedRepo"}),
    "owner/denied": (403, {"X-Error-Code": "GatedRepo"}),
    "owner/typo": (401, {"X-Error-Message": "Invalid username or password."}),
    "owner/absent": (404, {"X-Error-Code": "RepoNotFound"}),
    "owner/tagged": (404, {"X-Error-Code": "RevisionNotFound"}),
    "owner/stale": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        digest = hashlib.sha256(self.path.encode()).hexdigest()
        found = {"X-Repo-Commit": hub.PINNED[siglip.NAME], "ETag": digest}
        status, headers = next((x for k, x in REFUSALS.items() if k in self.path), (200, found))
        body = FILE if status == 200 else b"{}"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture(autouse=True)
def local_hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("owner/gated", "is gated. Ask for access at https://huggingface.co/owner/gated, "),
        ("owner/denied@v1", "owner/denied is gated"),
        ("owner/typo", "no model of that name. Check the spelling"),
        ("owner/absent", "no model of that name. Check the spelling"),
        ("owner/tagged@v9", "owner/tagged has no revision v9"),
        ("owner/stale", "refused your token"),
    ],
)
@pytest.mark.parametrize("get", [hub.fetch, hub.snapshot])
def test_a_refusal_names_its_cause(get, source, message):
    with pytest.raises(UserError, match=rf"{message}.* Remedy\.$"):
        get(source, ["config.json"], "Remedy.")


def test_every_pin_is_a_commit():
    assert all(re.fullmatch("[0-9a-f]{40}", revision) for revision in hub.PINNED.values())


def test_the_download_of_siglip_brings_the_tokeniser_that_own_nouns_need(monkeypatch):
    networks.open_siglip()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    tokenizer = hub.fetch(siglip.NAME, ["tokenizer.json"], "")

    tokenizer.unlink()  # As in a cache that an earlier release filled.
    networks.open_siglip()
    with pytest.raises(UserError, match="--objects needs SigLIP's tokeniser"):
        vocabulary.Vocabulary.of(["teapot"])
