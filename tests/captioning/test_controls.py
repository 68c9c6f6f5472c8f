"""`ignore`, `sensitivity` and `--exit_code`, and writing that was read in a picture."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax import Captioner, Result, UserError
from medic_jax.captioning import trained
from medic_jax.captioning.exact import make_strict
from medic_jax.captioning.pair import Differences
from medic_jax.captioning.regions import Region, Text
from medic_jax.io.images import load_image
from medic_jax.web import schemas, server
from tests.support import faults
from tests.support.cli import medic
from tests.support.pages import load_with, page, paged
from tests.support.profiles import ADOBE_RGB, with_profile
from tests.support.stored_models import EXPORT, PAIR
from tests.support.tiffs import picture, tiff

FIRST, SECOND = (8, 4, 12, 8), (30, 20, 34, 24)
FILES = "old.png", "new.png"
QUIET = Result("all is still", False, 0.1, "no_change", None)


@pytest.fixture(autouse=True)
def _files(spotter):
    """The after picture has a spot in each of two boxes, and the mask covers the second."""
    page(0).save(FILES[0])
    page(0, FIRST[:2], SECOND[:2]).save(FILES[1])
    save_mask(SECOND)


def save_mask(box):
    mask = Image.new("1", (48, 32))
    mask.paste(1, box)
    mask.save("mask.png")


def caption(*arguments, status=0):
    return medic("caption", *arguments, "--model=photos", status=status)


def boxes(record):
    return [tuple(region["box"]) for region in record["regions"]]


def client_of(captioner):
    return TestClient(server.build_app(captioner, [], most_bytes=10**6, local_only=False))


def test_a_pair_adds_its_own_areas_to_those_of_the_batch(spotter):
    pairs = [FILES, (*FILES, "mask.png"), (*FILES, "absent.png"), (*FILES, (1, 2, 3))]
    first, both, absent, bad = spotter.captioner.attempt(pairs, ignore=FIRST, sensitivity="low")
    assert (boxes(first.to_json()), both.changed) == ([SECOND], False)
    assert ("absent.png" in str(absent), "X0,Y0,X1,Y1" in str(bad)) == (True, True)
    assert {options.sensitivity for _, options in spotter.calls} == {"low"}
    with pytest.raises(UserError, match="Did you mean 'strict'"):
        spotter.captioner(*FILES, sensitivity="strikt")


def test_a_trained_model_sees_the_after_picture_in_the_ignored_area():
    captioner, (before, after) = Captioner.load(EXPORT), map(load_image, PAIR)
    patched = before.copy()
    patched.paste(after.crop((0, 0, 30, 32)))
    assert captioner(before, after, ignore=(0, 0, 30, 32)) == captioner(patched, after)
    assert captioner(patched, after) != captioner(before, after)


def test_at_low_sensitivity_a_trained_model_reports_only_what_it_is_sure_of(monkeypatch):
    captioner = Captioner.load(EXPORT)
    usual = captioner(*PAIR)
    monkeypatch.setattr(trained, "_SURE", usual.change_probability - 1e-4)
    assert captioner(*PAIR, sensitivity="low") == usual
    monkeypatch.setattr(trained, "_SURE", usual.change_probability + 1e-4)
    low = captioner(*PAIR, sensitivity="low")
    assert (low.caption, low.changed, low.regions) == ("nothing has changed", False, ())
    assert captioner(*PAIR) == usual


def test_strict_adds_what_the_model_missed(spotter):
    def strict(after, **options):
        result = spotter.captioner(page(0), after, sensitivity="strict", **options)
        assert result.changed == bool(result.regions)
        return result.caption, boxes(result.to_json())

    faint, both, dot = page(0), page(0, FIRST[:2]), (40, 30, 41, 31)
    for image in (faint, both):
        image.putpixel(dot[:2], (0, 0, 201))
    assert strict(faint) == ("1 pixel differs", [dot])
    assert strict(faint, ignore=dot) == ("nothing has changed", [])
    assert strict(both) == ("a spot is at 8; 1 other pixel differs", [FIRST, dot])
    assert strict(both, ignore=dot) == ("a spot is at 8", [FIRST])
    resized = "the size has changed from 48 by 32 to 48 by 33 pixels", [(0, 0, 48, 33)]
    assert strict(page(0).resize((48, 33))) == resized


@pytest.mark.parametrize(
    ("save", "dtype", "old"),
    [
        (tiff, np.uint16, 30_000),
        (lambda x: tiff(np.dstack([picture(), x])), np.uint8, 9),
        (
            lambda x: with_profile(Image.fromarray(np.dstack([0 * x, x, 0 * x])), ADOBE_RGB),
            "u1",
            254,
        ),
        (lambda x: tiff(np.where(np.eye(32, 48), np.nan, x)), np.float32, 5),
    ],
    ids=["16 bits", "a fourth band", "beyond sRGB", "with NaN"],
)
def test_strict_sees_a_difference_that_is_lost_in_8_bit_rgb(spotter, save, dtype, old):
    before, after = np.full((2, 32, 48), old, dtype)
    after[3, 7] += 1
    result = spotter.captioner(save(before), save(after), sensitivity="strict")
    assert boxes(result.to_json()) == [(7, 3, 8, 4)]


@given(st.integers(0, 99), st.sampled_from([1e-4, 1e-3, 0.1]), st.integers(1, 900))
def test_strict_boxes_every_differing_pixel_in_few_regions(seed, share, height):
    mask = np.random.default_rng(seed).random((height, 700)) < share
    result = make_strict(QUIET, Differences(mask, mask, mask), ["no_change"])
    assert (result.changed, len(result.regions) <= 100) == (mask.any(), True)
    for left, top, right, bottom in boxes(result.to_json()):
        mask[top:bottom, left:right] = False
    assert not mask.any()


def test_the_flags_and_the_exit_code():
    first = "--ignore=8,4,12,8"
    assert boxes(caption(*FILES, first, "--json").json) == [SECOND]
    caption(*FILES, first, "--exit_code", status=3)
    caption(*FILES, first, "--ignore=mask.png", "--exit_code", "--sensitivity=strict")
    page(1).save("faint.png")
    caption(FILES[0], "faint.png", "--exit_code")
    caption(FILES[0], "faint.png", "--exit_code", "--sensitivity=strict", status=3)
    Image.new("1", (9, 9)).save("small.png")
    for flag, cause in {
        "--ignore=8,4,2,2": "X1 must exceed X0",
        "--ignore=absent.png": "absent.png does not exist",
        "--ignore=small.png": "small.png is 9 by 9",
        "--sensitivity=high": "strict",
    }.items():
        assert cause in caption(*FILES, flag, status=2).err


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_manifest_gives_each_pair_its_areas_and_the_batch_is_counted(suffix):
    cells = [None, "../MASK.png", "8,4,12,8; ../mask.png", [list(FIRST)], "absent.png"]
    path = Path(f"lists/pairs.{suffix}")
    path.parent.mkdir()

    def write(cells):
        rows = [{"before": "../old.png", "after": "../new.png", "Ignore": x} for x in cells]
        with path.open("w", newline="") as file:
            table = [rows[0], *(row.values() for row in rows)]
            csv.writer(file).writerows(table) if suffix == "csv" else json.dump(rows, file)

    write(cells)
    out, err = caption(f"--pairs={path}", "--exit_code", status=1)
    *records, _ = map(json.loads, out.splitlines())
    assert list(map(boxes, records)) == [[(8, 4, 34, 24)], [FIRST], [], [SECOND]]
    assert err.splitlines()[-1] == "5 pairs: 3 changed, 1 unchanged, 1 failed."
    write(["", "1,2,3"])
    assert f"{path}, " in caption(f"--pairs={path}", status=2).err


@pytest.mark.parametrize(
    ("change", "flags", "calls"),
    [
        (lambda: None, ["--exit_code"], 0),
        (lambda: save_mask(FIRST), [], 1),
        (lambda: Path("pairs.tsv").write_text("before\tafter\tignore\nold.png\tnew.png\t"), [], 1),
        (lambda: None, ["--sensitivity=low"], 1),
        (lambda: None, ["--ignore=0,0,1,1"], 1),
    ],
    ids=["the exit code", "the mask", "the cell", "the sensitivity", "a box"],
)
def test_a_resumed_batch_notices_other_controls(spotter, change, flags, calls):
    Path("pairs.tsv").write_text("before\tafter\tignore\nold.png\tnew.png\tmask.png")
    command = "--pairs=pairs.tsv", "--report=a.html"
    with faults.injected("SIGTERM", "medic_jax.report.review.write_review", 1):
        caption(*command, status=143)
    change()
    caption(*command, *flags, status=3 * ("--exit_code" in flags))
    assert len(spotter.calls) == 1 + calls


def test_the_server_takes_the_controls_from_the_form_or_the_query(spotter):
    client = client_of(spotter.captioner)
    files = dict(zip(("before", "after"), (Path(x).read_bytes() for x in FILES), strict=True))
    masked = files | {"ignore": Path("mask.png").read_bytes()}
    assert boxes(client.post("/caption?ignore=8,4,12,8", files=files).json()) == [SECOND]
    assert boxes(client.post("/captions", files=masked).json()[0]) == [FIRST]
    fields = {"ignore": ["8,4,12,7"], "sensitivity": "low"}
    assert boxes(client.post("/caption", files=masked, data=fields).json()) == [(8, 7, 12, 8)]
    assert spotter.calls[-1][1].sensitivity == "low"
    for route in ("/caption", "/captions", "/describe"):
        for bad, cause in (({"ignore": "mask.png"}, "X0,Y0"), ({"sensitivity": "no"}, "strict")):
            reply = client.post(route, files=files, data=bad)
            assert (reply.status_code, cause in reply.json()["error"]) == (400, True)
    body = client.get("/openapi.json").json()["paths"]["/caption"]["post"]["requestBody"]
    described = body["content"]["multipart/form-data"]["schema"]["properties"]
    assert described["sensitivity"]["enum"] == ["low", "normal", "strict"]


def test_the_server_does_not_reduce_a_strict_pair(spotter, monkeypatch):
    monkeypatch.setattr("medic_jax.web.memory._SMALL_PIXELS", 100)
    monkeypatch.setattr("medic_jax.web.memory._MODEL_BYTES", 0)
    app = server.build_app(
        spotter.captioner, [], most_bytes=10**6, local_only=False, memory_bytes=10**6 + 40_000
    )
    files = {"before": paged([page(0)], "PNG"), "after": paged([page(0, SECOND[:2])], "PNG")}
    for route in ("/caption", "/describe"):
        assert TestClient(app).post(route, files=files).is_success
        assert spotter.calls[-1][0].after.width == 24
        reply = TestClient(app).post(route, files=files, data={"sensitivity": "strict"})
        assert (reply.status_code, "every pixel" in reply.json()["error"]) == (413, True)


def test_writing_stays_text(monkeypatch):
    old, new = '=1+"É"', "<b>\x1b[2J\x9b\u202e"
    region = Region(FIRST, 0.9, "text", text=Text(old, new))
    maps = np.eye(2), np.eye(2)
    said = dataclasses.replace(QUIET, caption=old + new, regions=(region,), image_maps=maps)
    captioner = load_with(monkeypatch, lambda *_: said)
    spelled = r"<b>\u001b[2J\u009b\u202e"
    assert caption(*FILES).out.splitlines() == [
        old + spelled,
        f'region: x 8 to 12, y 4 to 8 (text): "{old}" -> "{spelled}"',
    ]
    (row,) = csv.DictReader(io.StringIO(table := caption(*FILES, "--format=csv").out))
    assert table.replace("\n", "").isprintable()
    assert (row["caption"], list(row)[-2:]) == (
        f"'{old}{spelled}",
        ["probability_replace", "probability_text"],
    )
    assert json.loads(row["regions"])[0]["text"] == {"before": old, "after": new}
    files = dict.fromkeys(("before", "after"), Path(FILES[0]).read_bytes())
    record = schemas.Caption(**client_of(captioner).post("/caption", files=files).json())
    assert record.regions[0].text.after == new
    assert "<ins>&lt;b&gt;" in client_of(captioner).post("/describe", files=files).text
