"""The HTTP API of a real `medic serve`."""

import http.client
import itertools
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from fastapi.openapi.models import OpenAPI

from medic_jax import __version__
from medic_jax.captioning.regions import Region
from medic_jax.io.images import encode_png
from medic_jax.web import schemas
from medic_jax.web.routes import MAX_PAIRS
from tests.support import manual
from tests.support.forms import form
from tests.support.stored_models import PAIR, noise
from tests.support.tiffs import tiff, twelve_bits

pytestmark = pytest.mark.slow


def post(client, before, after, **query):
    return client.post("/caption", files=form((before, after)), params=query)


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
def test_the_manuals_requests(client, captioner):
    def curl(*flags):
        flags = [flag.replace("7860", str(client.base_url.port)) for flag in flags]
        command = ["curl", "--noproxy", "*", *flags]
        return json.loads(subprocess.check_output(command, cwd=PAIR[0].parent))

    one, (first, second) = (
        curl(*flags) for flags in manual.commands("docs/captioning.md", "curl ")
    )
    assert one == first
    assert one["change_probability"] == captioner(*PAIR).change_probability
    assert second["change_probability"] == captioner(*PAIR[::-1]).change_probability


def test_a_batch_keeps_its_order_and_loses_no_pair_to_a_bad_one(client):
    pairs = [(encode_png(noise(seed) // (1 + seed)), PAIR[1].read_bytes()) for seed in range(4)]
    pairs[1] = pairs[1][0], b"no image"
    expected = [post(client, *pair).json() for pair in pairs]
    assert ["error" in record for record in expected] == [False, True, False, False]
    grouped = sorted(form(*pairs), key=lambda part: part[0])  # Every after, then every before.
    for files in (form(*pairs), grouped):
        reply = client.post("/captions", files=files)
        assert (reply.status_code, reply.json()) == (200, expected)
    assert len(client.post("/captions", files=form(*[pairs[1]] * MAX_PAIRS)).json()) == MAX_PAIRS


def test_a_chunked_request_is_answered_like_any_other(client):
    files = form([path.read_bytes() for path in PAIR])
    request = client.build_request("POST", "/caption", files=files)
    headers = {"Content-Type": request.headers["Content-Type"]}
    reply = client.post("/caption", content=iter(list(request.stream)), headers=headers)
    assert reply.request.headers["Transfer-Encoding"] == "chunked"
    assert (reply.status_code, reply.json()) == (200, client.send(request).json())


def test_the_size_limit_holds_for_a_chunked_request(client):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    start = [b'--b\r\nContent-Disposition: form-data; name="before"; filename="a"\r\n\r\n']
    endless = itertools.chain(start, itertools.repeat(bytes(2**16)))
    reply = client.post("/captions", content=endless, headers=headers)
    assert reply.status_code == 413
    assert "over 1 MB" in reply.json()["error"]

    # This client fails if the server closes the connection before the body has been sent.
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
    connection.request("POST", "/caption", iter(start + 100 * [bytes(2**16)]), headers)
    with connection.getresponse() as response:
        assert response.status == 413


def test_the_description_covers_the_routes_and_their_answers(client):
    description = client.get("/openapi.json").json()
    paths = OpenAPI.model_validate(description).paths
    assert list(paths) == ["/caption", "/captions", "/health"]
    assert set(description["paths"]["/caption"]["post"]["responses"]) == {
        "200",
        "4XX",
        "500",
        "503",
    }
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404

    files = form([path.read_bytes() for path in PAIR], (b"", b""))
    reply = client.post("/captions", files=files, params={"heat_maps": True})
    answers = pydantic.TypeAdapter(tuple[schemas.Caption, schemas.Error])
    answers.validate_json(reply.content, strict=True)
    described = description["components"]["schemas"]
    assert set(described["Caption"]["properties"]) == set(reply.json()[0])
    assert set(described["Region"]["properties"]) == set(Region((0, 0, 1, 1), 1, None).to_json())
    assert client.get("/health").json() == {"status": "ok", "version": __version__, "pending": 0}


def test_bad_requests_get_their_cause(client):
    image, pair = PAIR[0].read_bytes(), (b"a", b"b")
    broken = {"content": b"no form", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    replies = {
        (400, "POST /captions"): client.post("/caption", files=form(pair, pair)),
        (400, "use POST /captions"): client.post("/caption", files=form(*[pair] * 9)),
        (400, "2 before and 1 after"): client.post("/captions", files=form(pair, pair)[:3]),
        (400, "0 before"): client.post("/captions", data={"before": "a.png", "after": "b.png"}),
        (400, f"to {MAX_PAIRS}"): client.post("/captions", files=form(*[pair] * (MAX_PAIRS + 1))),
        (400, "Invalid multipart"): client.post("/caption", **broken),
        (400, "heat_maps"): post(client, image, image, heat_maps="please"),
        (400, "b.png"): post(client, image, b"no image"),
        (400, "before and after"): client.post("/caption", files={"before": image}),
        (413, "over 1 MB"): post(client, image, bytes(10**6)),
        (413, "--upload_megabytes"): client.post("/anywhere", content=bytes(10**6 + 1)),
    }
    for (status, cause), reply in replies.items():
        assert reply.status_code == status
        assert cause in reply.json()["error"]
