"""The review page in headless Chromium and Firefox."""

import csv

import pytest
from PIL import Image
from playwright.sync_api import expect

from medic_jax.captioning.regions import Region, Text
from medic_jax.datasets.manifest import read_manifest
from medic_jax.io.scaling import Scaling
from medic_jax.report.review import write_review

pytestmark = pytest.mark.slow

MARKUP = "</script><img class=injected src=absent.png onerror=alert(1)> {{ 7 }}"
REGION = Region((100, 0, 200, 150), 1, "text", text=Text(MARKUP, "93.20"), page=2)
ANSWERS = {  # The type, caption and confidence of each pair.
    "gate": ("add", "a red car has appeared", 0.95),
    "yard": ("no_change", "nothing has changed", 0.4),
    "-door": ("drop", "a bike has disappeared", 0.2),
    "shed": ("add", "a car has appeared", 0.6),
    **{f"wall{n}": ("no_change", "nothing has changed", 0.99) for n in range(8)},
    "roof": ("add", MARKUP, 0.8),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("review")


def write(folder, colour="blue"):
    """Writes a page, and returns its address. Another `colour` changes only the pictures."""
    paths = folder / "é, before.png", folder / "after.png"
    for path, fill in zip(paths, ("red", colour), strict=True):
        Image.new("RGB", (400, 300), fill).save(path)
    records = [{"id": "lost", "error": f"Cannot read {MARKUP}."}] + [
        {"id": id, "change_type": kind, "changed": kind != "no_change", "caption": caption}
        | {"confidence": confidence, "regions": [REGION.to_json()], "model": MARKUP}
        for id, (kind, caption, confidence) in ANSWERS.items()
    ]
    records = [record | {"before": "1.png", "after": "2.png"} for record in records]
    page, types = folder / "changes.html", ["add", "drop", "no_change"]
    write_review(page, records, [paths] * len(records), types, lambda _: Scaling().load(*paths))
    return page.as_uri()


@pytest.fixture(scope="module")
def address(folder):
    return write(folder)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def write_in(page, key, text, end="Enter"):
    page.keyboard.press(key)
    page.keyboard.insert_text(text)
    page.keyboard.press(end)


def download_manifest(page, downloads):
    page.get_by_role("button", name="Download manifest").press("Enter")
    for _ in range(300):
        for path in downloads.iterdir():
            if path.suffix in ("", ".csv") and path.stat().st_size:  # It is complete.
                return path.replace(downloads.with_name("reviewed.csv"))
        page.wait_for_timeout(100)
    pytest.fail("Nothing was downloaded.")


def shown(page):
    return page.locator("article .id").all_text_contents()


def test_from_the_keyboard_to_a_manifest(offline_page, address, folder, downloads):
    (page := offline_page).goto(address)
    expect(page.get_by_role("button", name="Download manifest")).to_be_disabled()
    press(page, "r")
    assert shown(page)[:5] == ["-door", "yard", "shed", "roof", "gate"]
    write_in(page, "e", "never mind", end="Escape")
    press(page, "Enter")
    write_in(page, "e", '=1+1, "a ladder" é')  # "No change" is now stale.
    expect(page.locator("article:focus [aria-pressed=true]")).to_have_count(0)
    write_in(page, "t", "Left, open")
    press(page, "Enter 2 Enter")  # Another type takes the model's sentence away,
    press(page, "4 1 j")  # and the model's own type brings it back.
    write_in(page, "e", "'@home")
    press(page, "j Enter k u j j j")
    expect(page.locator("article:focus .id")).to_have_text("wall3")  # It was not yet listed.

    page.reload()
    expect(page.locator("#progress")).to_have_text("5 reviewed")
    manifest = download_manifest(page, downloads)
    header, *rows = csv.reader(manifest.read_text("utf-8").splitlines())
    assert header == ["\ufeffid", "before", "after", "caption", "type"]
    assert [[id, *rest] for id, _, _, *rest in rows] == [
        ["gate", "''@home", "add"],
        ["yard", '\'=1+1, "a ladder" é', "left_open"],
        ["'-door", "a bike has disappeared", "drop"],
        ["shed", "", "drop"],
        ["roof", MARKUP, "add"],
    ]
    gate, yard, door, *_ = read_manifest(manifest, needs_captions=True)
    assert gate.paths == (folder / "é, before.png", folder / "after.png")
    assert (*gate.captions, *yard.captions, door.id) == ("'@home", '=1+1, "a ladder" é', "-door")


def test_corrections_belong_to_one_report(offline_page, tmp_path):
    (page := offline_page).goto(write(tmp_path))
    press(page, "j Enter")
    for colour, reviewed in (("green", 0), ("blue", 1)):
        page.goto(write(tmp_path, colour))
        expect(page.locator("#progress")).to_have_text(f"{reviewed} reviewed")

    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press(page, "r Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot store")
    expect(page.locator("#progress")).to_have_text("2 reviewed")


def test_sorting_filtering_and_the_slider_on_a_phone(offline_page, address):
    (page := offline_page).set_viewport_size({"width": 360, "height": 700})
    page.goto(address)
    assert shown(page)[:5] == ["gate", "roof", "shed", "-door", "wall0"]
    assert page.locator(".injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    slider = page.locator(".slider").first
    frame, box = slider.bounding_box(), slider.locator(".box").bounding_box()
    assert box["x"] - frame["x"] == pytest.approx(frame["width"] / 4, abs=1)
    assert box["height"] == pytest.approx(frame["width"] * 3 / 8, abs=1)
    press(page, "j")
    for share in ("100%", "0%"):
        press(page, "b")
        expect(slider).to_have_css("--at", share)

    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("article")).to_have_text(f"lost✗ failedCannot read {MARKUP}.")
    page.locator("[name=changed]").select_option("changed")
    page.locator("[name=type]").select_option("add")
    page.locator("[name=order]").select_option("doubtful")
    assert shown(page) == ["shed", "roof", "gate"]
    page.locator("[name=confidence]").select_option(label="70% or more")
    assert shown(page) == ["roof", "gate"]
    page.locator("[name=confidence]").select_option("")
    page.get_by_label("Search").fill("car red")
    assert shown(page) == ["gate"]


def test_a_card_shows_its_page_and_the_writing_as_text(offline_page, address):
    offline_page.goto(address)
    card = offline_page.locator("article").first
    expect(card.locator("h4")).to_contain_text("page 2")
    expect(card.locator(".texts")).to_have_text(f"{MARKUP} → 93.20")
