"""`medic serve` as a real process on loopback, shared by the tests of the page and the API."""

import json
import os
import subprocess

import httpx
import pytest

from medic_jax import Captioner
from medic_jax.io.images import encode_png
from tests.support import manual
from tests.support.cli import command_line
from tests.support.stored_models import EXPORT, PAIR, noise


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="session")
def client(home):
    (home / "pairs.csv").write_text(f"before,after\n{PAIR[0]},{PAIR[1]}")
    (home / "private.png").write_bytes(encode_png(noise(0)))
    (command,) = manual.commands("docs/captioning.md", "medic serve")
    flags = [f"--model={EXPORT}", "--port=0", "--upload_megabytes=1", "--examples=pairs.csv"]
    with subprocess.Popen(
        command_line(*command, "--json", *flags),
        cwd=home,
        env={**os.environ, "TMPDIR": str(home)},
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


@pytest.fixture(scope="session")
def captioner():
    return Captioner.load(EXPORT)
