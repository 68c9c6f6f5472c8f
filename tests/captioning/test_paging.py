"""Files of several pages, through Python, the command and the server."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from medic_jax import Captioner
from medic_jax.io.images import load_image
from medic_jax.web import schemas, server
from tests.support.cli import medic
from tests.support.pages import FORMATS, page, paged
from tests.support.scored_runs import gallery_of
from tests.support.stored_models import EXPORT, PAIR

A, B, C, D = map(page, (0, 80, 160, 240))
SPOTTED_C = page(160, (8, 4))


@pytest.mark.parametrize("file_format", FORMATS)
def test_only_the_page_that_differs_is_captioned(spotter, file_format):
    files = paged([A, B, C], file_format), paged([A, B, SPOTTED_C], file_format)
    opened = [Image.open(io.BytesIO(data)) for data in files]
    where = "on page" if file_format == "TIFF" else "in frame"
    for result in spotter.captioner.batch([files, opened, opened]):
        assert (result.caption, result.model) == (f"{where} 3, a spot is at 8", "photos")
        assert [(x.box, x.page) for x in result.regions] == [((8, 4, 12, 8), 3)]
    assert len(spotter.calls) == 3


@pytest.mark.parametrize(
    ("before", "after", "caption", "pages"),
    [
        ([A, B, C], [A, B, C], "nothing has changed", (1, 1)),
        ([A, B, C], [A, D, B, C], "page 2 has been added", (None, 2)),
        ([A, B, C], [B, C], "page 1 has been removed", (1, None)),
        ([A], [A, A, B, C], "pages 2 to 4 have been added", (None, 2)),
        ([C] * 4, [C, SPOTTED_C, C, C], "on page 2, a spot is at 8", (2, 2)),
        ([A, B, C], [A, SPOTTED_C], "on page 2, a spot is at 8; page 2 has been removed", (3, 2)),
        ([A, B], [A, page(81)], "all is still", (2, 2)),
    ],
)
def test_pages_find_their_partners(spotter, before, after, caption, pages):
    result = spotter.captioner(paged(before), paged(after))
    assert (result.caption, result.pages) == (caption, pages)
    assert result.changed == bool(result.regions) == ("page" in caption)
    assert len(spotter.calls) == ("spot" in caption or "still" in caption)


def test_a_change_that_stays_in_an_animation_is_captioned_and_said_once(spotter):
    frames = [[page(0, (4 * n, 20), *spot * (n != 2)) for n in range(9)] for spot in ([], [(8, 4)])]
    result = spotter.captioner(*(paged(x, "GIF") for x in frames))
    assert result.caption == "in frames 1, 2 and 4 to 9, a spot is at 8"
    assert (len(result.regions), len(spotter.calls), result.confidence) == (8, 1, 0.5)


def test_many_changed_pages_are_counted(spotter):
    result = spotter.captioner(paged([A] * 7), paged([page(0, (n, 0)) for n in range(7)]))
    assert result.caption.endswith("on page 4, a spot is at 3; pages 5 to 7 have changed too")
    assert ([x.page for x in result.regions], result.confidence) == ([1, 2, 3, 4, 5, 6, 7], 0.5**4)


def test_controls_apply_to_every_page(spotter):
    files = paged([A, B, C]), paged([A, page(81), SPOTTED_C])
    result = spotter.captioner(*files, ignore=(8, 4, 12, 8), sensitivity="strict")
    assert (result.caption, len(spotter.calls)) == ("on page 2, 1,520 pixels differ", 1)


@pytest.mark.parametrize("model", [None, EXPORT])
def test_a_trained_model_captions_a_later_page_as_it_would_a_picture(spotter, model):
    captioner, (before, after) = Captioner.load(model), map(load_image, PAIR)
    alone, later = captioner(before, after), captioner(paged([A, before]), paged([A, after]))
    assert (later.caption, later.model) == (f"on page 2, {alone.caption}", alone.model)
    assert [(x.box, x.page) for x in later.regions] == [(alone.regions[0].box, 2)]


def greens(addresses):
    images = (load_image(base64.b64decode(x.split(",")[1])) for x in addresses)
    return [image.getpixel((image.width - 1, image.height - 1))[1] for image in images]


def test_every_output_shows_the_page_that_changed_with_only_its_boxes(spotter):
    files = {"before": paged([A, B, C, D]), "after": paged([A, SPOTTED_C, page(240, (30, 20))])}
    for name, data in files.items():
        Path(name).write_bytes(data)
    text = medic("caption", *files, "--model=photos", "--report=a.html", "--heat_maps=maps").out
    assert "region: page 3, x 30 to 34, y 20 to 24 (add)" in text
    (pair,) = gallery_of(Path("a.html")).values()
    assert (pair["page"], pair["drawable"]) == (2, False)
    assert [region["box"] for region in pair["regions"]] == [[8, 4, 12, 8]]
    assert greens(pair["images"]) == pytest.approx([160, 160], abs=8)
    drawn = np.asarray(load_image("maps/1_after.png"))[28:348, 496:976]
    rows, columns = np.nonzero((drawn == (0, 230, 118)).all(2))
    assert (drawn[-1, -1].tolist(), rows.max() < 100, columns.min()) == ([0, 160, 200], True, 77)

    client = TestClient(server.build_app(spotter.captioner, [], most_bytes=10**6, local_only=False))
    record = schemas.Caption(**client.post("/caption", files=files).json())
    assert (record.pages, [x.page for x in record.regions]) == ((3, 2), [2, 3, 2])
    html = client.post("/describe", files=files).text
    assert (html.count('class="box"'), "Before, page 3" in html) == (1, True)
    assert greens(re.findall('src="(.*?)"', html)[:2]) == pytest.approx([160, 160], abs=8)
    assert (
        "After: no such page"
        in client.post("/describe", files=files | {"after": paged([A, B])}).text
    )
