"""`medic serve` as a real process on loopback, with HTTP clients and a browser."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from medic_jax import Captioner
from medic_jax.io.images import encode_png
from tests.support import manual
from tests.support.cli import command_line
from tests.support.stored_models import EXPORT, PAIR, noise
from tests.support.tiffs import tiff, twelve_bits

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def client(home):
    (home / "pairs.csv").write_text(f"before,after\n{PAIR[0]},{PAIR[1]}")
    (home / "private.png").write_bytes(encode_png(noise(0)))
    (command,) = manual.commands("docs/captioning.md", "medic serve")
    flags = [f"--model={EXPORT}", "--port=0", "--upload_megabytes=1", "--examples=pairs.csv"]
    with subprocess.Popen(
        command_line(*command, "--json", *flags),
        cwd=home,
        env={**os.environ, "TMPDIR": str(home), "GRADIO_ALLOWED_PATHS": str(home)},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not list(home.glob("medic-serve-*"))


@pytest.fixture(scope="module")
def captioner():
    return Captioner.load(EXPORT)


def post(client, before, after, **query):
    files = {"before": ("a.png", before), "after": ("b.png", after)}
    return client.post("/caption", files=files, params=query)


def test_twenty_clients_at_once_each_get_their_own_answer(client, captioner):
    pairs = [(PAIR[0].read_bytes(), encode_png(noise(seed) // (1 + seed))) for seed in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda pair: post(client, *pair).json(), pairs))
    expected = [{"before": "a.png", "after": "b.png", **captioner(*p).to_json()} for p in pairs]
    assert len({record["change_probability"] for record in expected}) == 20
    assert answers == expected
    assert list(post(client, *pairs[0], heat_maps=True).json()["heat_maps"]) == [
        "router",
        "decoder",
    ]


def test_uploaded_tiffs_are_stretched_as_a_pair(client, captioner):
    pair = tiff(twelve_bits(noise(0))), tiff(twelve_bits(noise(0)) // 3)
    assert post(client, *pair).json()["change_probability"] == captioner(*pair).change_probability


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
def test_the_manuals_request(client, captioner):
    ((*flags, url),) = manual.commands("docs/captioning.md", "curl ")
    url = url.replace("7860", str(client.base_url.port))
    answer = subprocess.check_output(["curl", "--noproxy", "*", *flags, url], cwd=PAIR[0].parent)
    assert json.loads(answer)["caption"] == captioner(*PAIR).caption


def test_bad_requests_get_their_cause(client):
    image = PAIR[0].read_bytes()
    replies = {
        (400, "b.png"): post(client, image, b"no image"),
        (400, "before and after"): client.post("/caption", files={"before": image}),
        (413, "over 1 MB"): post(client, image, bytes(10**6)),
        (413, "--upload_megabytes"): client.post("/gradio_api/upload", content=bytes(10**6 + 1)),
        (411, "Content-Length"): client.post("/caption", content=iter([b"endless"])),
        (400, "only to localhost"): client.get("/", headers={"Host": "elsewhere.invalid"}),
    }
    for (status, cause), reply in replies.items():
        assert reply.status_code == status
        assert cause in reply.json()["error"]


def test_it_listens_on_loopback_and_serves_no_file_but_its_own(client, home):
    assert client.base_url.host == "127.0.0.1"
    own, private = next(home.glob("medic-serve-*/1_before.png")), home / "private.png"
    assert client.get(f"/gradio_api/file={own}").content == own.read_bytes()
    assert client.get(f"/gradio_api/file={private}").status_code == 403
    assert client.get(f"/gradio_api/file={client.base_url}/config").status_code == 404

    def describe(path):
        upload = {"path": str(path), "meta": {"_type": "gradio.FileData"}}
        event = {"data": [upload] * 2, "fn_index": index, "session_hash": "test"}
        return client.post("/gradio_api/queue/join", json=event)

    config = client.get("/config").json()
    index = next(d["id"] for d in config["dependencies"] if d["api_name"] == "describe")
    assert not config["analytics_enabled"]
    assert describe(own).status_code == 200
    for foreign in (private, own.parent / ".." / private.name, f"{client.base_url}/config"):
        assert "was not uploaded" in describe(foreign).json()["error"]


@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_the_page_in_a_browser(client, captioner, home):
    url, elsewhere = str(client.base_url), []

    def keep_local(route):
        if route.request.url.startswith(url):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page = browser.new_page()
        page.route("**/*", keep_local)
        page.goto(url)
        button = page.get_by_role("button", name="Describe the change")
        caption, warning = page.get_by_label("Caption"), page.get_by_text("Do not trust")
        button.click()
        expect(page.get_by_text("Add the before image.")).to_be_visible()

        page.locator("#Before input[type=file]").set_input_files(PAIR[0])
        page.locator("#After input[type=file]").set_input_files(home / "private.png")
        expect(page.locator("#Before img, #After img")).to_have_count(2)
        button.click()
        expect(caption).to_have_value(captioner(PAIR[0], home / "private.png").caption)
        expect(warning).to_be_visible()

        page.locator("tbody tr").first.click()
        expect(caption).to_have_value("")
        button.click()
        result = captioner(*PAIR)
        expect(caption).to_have_value(result.caption)
        expect(page.get_by_text(f"{max(result.type_probabilities.values()):.0%}")).to_be_visible()
        expect(page.locator("#maps img")).to_be_visible()
        expect(warning).to_be_hidden()
    assert not elsewhere
