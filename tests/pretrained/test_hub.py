"""The real Hub client, against a local server that answers as the Hub does."""

import hashlib
import http.server
import re
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from medic_jax.errors import UserError
from medic_jax.experiment.planning.weights import has_extractor
from medic_jax.photos import networks, vocabulary
from medic_jax.pretrained import hub, partial, siglip

TENSORS = {
    name: np.random.default_rng(size).random(size, np.float32)
    for name, size in (
        ("a", 3),
        ("text_model.x", 9000),
        ("vision_model.x", 50),
        ("vision_model.y", 7),
    )
}
FILE = safetensors.numpy.save(TENSORS, {"format": "pt"})
REFUSALS = {
    "owner/gated": (401, {"X-Error-Code": "GatedRepo"}),
    "owner/denied": (403, {"X-Error-Code": "GatedRepo"}),
    "owner/typo": (401, {"X-Error-Message": "Invalid username or password."}),
    "owner/absent": (404, {"X-Error-Code": "RepoNotFound"}),
    "owner/tagged": (404, {"X-Error-Code": "RevisionNotFound"}),
    "owner/stale": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
}


class Hub(http.server.BaseHTTPRequestHandler):
    has_ranges, most_bytes, sent = True, None, 0

    def do_HEAD(self):
        digest = hashlib.sha256(self.path.encode()).hexdigest()
        found = {"X-Repo-Commit": hub.PINNED[siglip.NAME], "ETag": digest}
        status, headers = next((x for k, x in REFUSALS.items() if k in self.path), (200, found))
        body = FILE if status == 200 else b"{}"
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span and self.has_ranges and status == 200:
            headers = {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(body)}"}
            status, body = 206, body[int(span[1]) : int(span[2]) + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()[: self.most_bytes]
        Hub.sent += len(body)
        self.wfile.write(body)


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
        monkeypatch.setattr(Hub, "sent", 0)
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


def holds(prefix):
    stored = safetensors.numpy.load_file(partial.locate(siglip.NAME, (prefix,)))
    np.testing.assert_equal(stored, {name: TENSORS[name] for name in stored})
    return sorted(stored)


def test_only_the_image_tower_is_downloaded_and_then_works_offline(monkeypatch):
    assert holds("vision_model") == ["vision_model.x", "vision_model.y"]
    assert Hub.sent < len(FILE) - TENSORS["text_model.x"].nbytes

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert networks.open_siglip("vision_model")("vision_model.y", (7,)).any()
    with pytest.raises(UserError, match="--objects needs SigLIP's text encoder"):
        vocabulary.Vocabulary.of(["teapot"])
    with pytest.raises(UserError, match=r"Cannot download.*offline.*Connect to the Hub"):
        networks.open_siglip("text_model")


def test_a_whole_file_in_the_cache_serves_for_both_towers(monkeypatch):
    hub.locate(siglip.NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert holds("vision_model") == holds("text_model") == sorted(TENSORS)


def test_a_server_without_ranges_gives_the_whole_file(monkeypatch):
    monkeypatch.setattr(Hub, "has_ranges", False)
    assert holds("vision_model") == sorted(TENSORS)


def test_a_download_outlasts_dropped_connections(monkeypatch):
    monkeypatch.setattr(Hub, "most_bytes", 10_000)
    assert holds("text_model") == ["text_model.x"]
    assert Hub.sent < len(FILE) + 1000


def test_a_download_that_fails_is_not_used_and_resumes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Hub, "most_bytes", property(lambda _: 30_000 * (Hub.sent < 30_000)))
        with pytest.raises(UserError, match="Cannot download"):
            holds("text_model")
    assert holds("text_model") == ["text_model.x"]
    assert Hub.sent < len(FILE) + 1000


def test_a_plan_knows_of_a_partial_download():
    assert not has_extractor("siglip", siglip.NAME)
    holds("vision_model")
    assert has_extractor("siglip", siglip.NAME)
