"""The review page in headless Chromium and Firefox."""

import csv
import json
import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from medic_jax.captioning.regions import Region, Text
from medic_jax.datasets.manifest import read_manifest
from medic_jax.io.columns import Reading
from medic_jax.io.scaling import Scaling
from medic_jax.report import review_files
from medic_jax.report.review import write_review
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

MARKUP = "</script><img class=injected src=absent.png onerror=alert(1)> {{ 7 }}"
REGION = Region((100, 0, 200, 150), 1, "text", "sign", Text(MARKUP, "93.20"), page=2)
TYPES = ["add", "drop", "no_change"]
ANSWERS = {  # The type, caption and confidence of each pair.
    "gate": ("add", "a red car has appeared", 0.95),
    "yard": ("no_change", "nothing has changed", 0.4),
    "-door": ("drop", "a bike has disappeared", 0.2),
    "shed": ("add", "a car has appeared", 0.6),
    **{f"wall{n}": ("no_change", "nothing has changed", 0.99) for n in range(8)},
    "roof": ("add", MARKUP, 0.8),
}
MODELS_BOX = {"box": [100, 0, 200, 150], "type": "text", "object": "sign"}


def paths_of(folder, id):
    return folder / "é, before.png", folder / "after" / f"{id}.png"


def records_of(answers):
    records = [{"id": "lost", "error": f"Cannot read {MARKUP}."}] + [
        {"id": id, "change_type": kind, "changed": kind != "no_change", "caption": caption}
        | {"confidence": confidence, "regions": [REGION.to_json()] * (kind != "no_change")}
        for id, (kind, caption, confidence) in answers.items()
    ]
    return [record | {"before": "1.png", "after": "2.png", "model": MARKUP} for record in records]


def write(folder, answers=ANSWERS, green=0, **options):
    """Writes a page, and returns its address. Another `green` changes only the pictures."""
    (folder / "after").mkdir(parents=True, exist_ok=True)
    for id in answers:
        colours = "red", (0, green, 10 * list(ANSWERS).index(id))
        for path, colour in zip(paths_of(folder, id), colours, strict=True):
            Image.new("RGB", (400, 300), colour).save(path)
    records, page = records_of(answers), folder / "changes.html"
    paths = [paths_of(folder, record["id"]) for record in records]
    write_review(page, records, paths, TYPES, lambda row: Scaling().load(*paths[row]), **options)
    return page.as_uri()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("review")


@pytest.fixture(scope="module")
def address(folder):
    return write(folder)


@pytest.fixture
def page(offline_page, address):
    offline_page.goto(address)
    return offline_page


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def write_in(page, key, text, end="Enter"):
    page.keyboard.press(key)
    page.keyboard.insert_text(text)
    page.keyboard.press(end)


def button(within, name):
    return within.get_by_role("button", name=name)


def card(page, id):
    return page.locator("article").filter(has=page.get_by_role("heading", name=id, exact=True))


def expect_progress(page, text):
    expect(page.locator("#progress")).to_have_text(text)


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def load(page, name, text):
    """Playwright cannot choose a file in a stock Firefox."""
    script = """(input, [name, text]) => {
        const chosen = new DataTransfer();
        chosen.items.add(new File([text], name));
        input.files = chosen.files;
        input.dispatchEvent(new Event("change"));
    }"""
    page.locator("#file").evaluate(script, [name, text])


def rows_of(manifest):
    rows = csv.DictReader(manifest.read_text("utf-8-sig").splitlines())
    return {x["id"]: (x["caption"], x["type"], json.loads(x["regions"] or "null")) for x in rows}


def download_manifest(page, downloads, label="Download manifest"):
    button(page, label).click()
    for _ in range(300):
        for path in downloads.iterdir():
            if path.suffix in ("", ".csv") and path.stat().st_size:  # It is complete.
                return path.replace(downloads.with_name("reviewed.csv"))
        page.wait_for_timeout(100)
    pytest.fail("Nothing was downloaded.")


def shown(page):
    return page.locator("article .id").all_text_contents()


def test_from_the_keyboard_to_a_manifest(page, folder, downloads):
    button(page, "Download manifest").click()
    expect(page.locator(".notice")).to_contain_text("none yet")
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
    press(page, "j Enter z j j j")
    expect(page.locator("article:focus .id")).to_have_text("wall3")  # It was not yet listed.

    page.reload()
    expect_progress(page, "5 reviewed")
    manifest = download_manifest(page, downloads)
    assert rows_of(manifest) == {
        "gate": ("''@home", "add", None),
        "yard": ('\'=1+1, "a ladder" é', "left_open", None),
        "'-door": ("a bike has disappeared", "drop", [MODELS_BOX]),
        "shed": ("", "drop", None),
        "roof": (MARKUP, "add", [MODELS_BOX]),
    }
    assert folder.name not in manifest.read_text("utf-8")
    gate, yard, door, *_ = read_manifest(
        manifest, needs_captions=True, reading=Reading(root=folder)
    )
    assert (gate.paths, door.regions) == (paths_of(folder, "gate"), ((REGION.box, "text", "sign"),))
    assert (*gate.captions, *yard.captions, door.id) == ("'@home", '=1+1, "a ladder" é', "-door")
    assert gate.fingerprint == review_files.fingerprint(gate.paths)


def test_corrections_follow_the_pictures(offline_page, tmp_path):
    (page := offline_page).goto(write(tmp_path))
    press(page, "j")
    write_in(page, "e", "a van has appeared")
    page.goto(write(tmp_path, green=200))
    expect_progress(page, "0 reviewed")
    page.goto(write(tmp_path, {"shed": ANSWERS["shed"], "gate": ("drop", "it is gone", 0.1)}))
    expect_progress(page, "1 reviewed")
    expect(card(page, "gate").get_by_label("Sentence")).to_have_value("a van has appeared")

    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press(page, "r Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot store")
    expect_progress(page, "2 reviewed")


OLD_PAGE = """
import json, sys
from pathlib import Path
from medic_jax.io.scaling import Scaling
from medic_jax.report import review

assert Path(review.__file__).is_relative_to(Path.cwd())
records, paths, types = json.load(sys.stdin)
paths = [tuple(map(Path, pair)) for pair in paths]
read = lambda *given: Scaling().load(*(given if given[1:] else paths[given[0]]))
review.write_review(Path("changes.html"), records, paths, types, read)
"""


@pytest.fixture(scope="session")
def old_page(request, tmp_path_factory):
    """The pictures' folder, and the page that an earlier commit's own code makes of them."""
    code, pictures = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("pictures")
    archive = ["git", "archive", f"--output={code}/code.tar", request.param, "medic_jax"]
    if subprocess.run(archive, cwd=ROOT, check=False).returncode:
        pytest.skip(f"the history lacks {request.param}")
    subprocess.run(["tar", "xf", "code.tar"], cwd=code, check=True)
    write(pictures)
    records = records_of(ANSWERS)
    given = json.dumps(
        [records, [paths_of(pictures, x["id"]) for x in records], TYPES], default=str
    )
    subprocess.run([sys.executable, "-c", OLD_PAGE], input=given, text=True, cwd=code, check=True)
    return pictures, (code / "changes.html").read_bytes()


@pytest.mark.parametrize(
    ("old_page", "is_same_model"), [("e39bc59", False), ("b8c3fff", True)], indirect=["old_page"]
)
def test_corrections_of_earlier_pages_carry_over(offline_page, old_page, downloads, is_same_model):
    page, (folder, html) = offline_page, old_page
    (folder / "changes.html").write_bytes(html)
    page.goto((folder / "changes.html").as_uri())
    press(page, "j Enter")
    write_in(page, "t", "leak")
    write_in(page, "e", "the roof leaks")
    old_manifest = download_manifest(page, downloads).read_text("utf-8")

    page.goto(write(folder, ANSWERS | ({} if is_same_model else {"gate": ("drop", "gone", 1)})))
    if not is_same_model:
        expect_progress(page, "0 reviewed")
        expect(page.locator(".notice")).to_contain_text("“the roof leaks” for roof")
        button(page, "Carry them over").click()
    expected = {"gate": (ANSWERS["gate"][1], "add", None), "roof": ("the roof leaks", "leak", None)}
    assert rows_of(download_manifest(page, downloads)) == expected
    press(page, "j u j u")
    page.reload()
    expect_progress(page, "0 reviewed")  # They are carried over only once.
    expect(page.locator(".notice")).to_have_count(0)
    load(page, "old.csv", old_manifest)
    expect_progress(page, "2 reviewed")


def test_a_colleague_goes_on_from_the_manifest(page, downloads, tmp_path):
    press(page, "j Enter")
    write_in(page, "e", '=a "van", é')
    write_in(page, "t", "leak")
    button(card(page, "shed"), "Remove box 1").click()
    text = download_manifest(page, downloads).read_text("utf-8")

    page.evaluate("localStorage.clear()")
    page.goto(write(tmp_path))  # The same pictures in another folder.
    press(page, "j 2")
    load(page, "notes.csv", "before,after\n1,2")
    expect(page.locator(".notice")).to_contain_text("Cannot load notes.csv. It lacks the columns")
    load(page, "theirs.csv", text.replace("100,0,200", "300,0,200"))
    expect(page.locator(".notice").last).to_contain_text("The regions of after/gate.png")
    with (tmp_path / "saved.csv").open("w", encoding="utf-8") as file:  # As a spreadsheet does.
        csv.writer(file, delimiter=";").writerows(csv.reader(text.splitlines()))
    load(page, "theirs.csv", (tmp_path / "saved.csv").read_text("utf-8"))
    expect(page.locator(".notice").last).to_contain_text("disagree on 1 pair.")
    assert rows_of(download_manifest(page, downloads))["gate"] == ("", "drop", None)
    button(page, "Replace mine").click()
    assert download_manifest(page, downloads).read_text("utf-8") == text


def test_a_page_starts_from_its_corrections_once(offline_page, address, folder, tmp_path):
    correction = {"caption": "the roof leaks", "type": "Roof leak", "regions": None}
    corrections = {review_files.fingerprint(paths_of(folder, "roof")): correction}
    (page := offline_page).goto(write(tmp_path, corrections=corrections))
    expect(card(page, "roof").locator("[aria-pressed=true]")).to_have_text("4roof leak")
    press(page, "j j u")
    page.reload()
    expect_progress(page, "0 reviewed")


def test_typing_survives_a_reload(page):
    press(page, "j e")
    page.keyboard.type("a van h")
    page.reload()
    expect(card(page, "gate").get_by_label("Sentence")).to_have_value("a van h")
    card(page, "roof").get_by_label("Another type").press_sequentially("door op")
    page.reload()
    expect(card(page, "roof").get_by_label("Another type")).to_have_value("door op")
    expect_progress(page, "1 reviewed")


@pytest.mark.parametrize("label", ["Sentence", "Another type"])
def test_the_first_click_after_an_edit_counts(page, label):
    page.set_viewport_size({"width": 360, "height": 700})
    gate = card(page, "gate")
    gate.get_by_label(label).fill("a name that needs a whole line of its own")
    page.mouse.click(*middle(button(gate, "Accept")))
    expect(page.locator("article:focus .id")).to_have_text("roof")
    expect(gate.locator("h4")).to_contain_text("corrected")


def test_a_double_click_accepts_one_pair(page):
    page.locator("[name=changed]").select_option("unchanged")  # Their cards are alike.
    press(page, "Tab")
    button(page, "Review").click()
    press(page, "j")
    accept = page.locator("article:focus .accept")
    accept.evaluate("button => button.closest('article').scrollIntoView({block: 'end'})")
    page.mouse.dblclick(*middle(accept))
    expect_progress(page, "1 reviewed")
    page.mouse.click(*middle(accept))
    expect_progress(page, "2 reviewed")


def test_every_step_can_be_undone_and_redone(page):
    sentence = card(page, "gate").get_by_label("Sentence")
    press(page, "j e")
    page.keyboard.type("a van")
    press(page, "Enter u")
    page.reload()
    button(card(page, "gate"), "Restore").click()
    expect(sentence).to_have_value("a van")
    press(page, "e")
    page.keyboard.type("a bus")
    press(page, "Enter r Enter")
    expect(card(page, "-door")).to_have_count(0)
    button(page, "Undo").click()
    expect(page.locator("article:focus .id")).to_have_text("-door")
    press(page, "z")
    expect(sentence).to_have_value("a van")
    press(page, "y y")
    expect_progress(page, "2 reviewed")
    expect(button(page, "Redo")).to_be_disabled()


def test_new_types_are_on_every_card_and_keep_their_keys(page):
    press(page, "j j")
    write_in(page, "t", "zebra")
    press(page, "k")
    write_in(page, "t", "ant")
    for _ in range(2):
        labels = card(page, "shed").locator("[aria-pressed]")
        expect(labels).to_have_text(["1add", "2drop", "3no change", "4zebra", "5ant"])
        page.reload()


def test_doubtful_rows_are_flagged_before_the_download(page, downloads):
    for id, text in {
        "gate": "the car has disappeared",
        "roof": "a van has appeared, and the car has not moved",
        "shed": "nothing has changed",
        "wall0": "a poster hangs there",
    }.items():
        card(page, id).get_by_label("Sentence").fill(text)
    expect_progress(page, "4 reviewed, 3 to check")
    button(page, "Download manifest").click()
    button(page, "Show them").click()
    assert shown(page) == ["gate", "shed", "wall0"]
    expect(page.locator("article .error")).to_contain_text(
        ["contradicts", "contradicts", "no type"]
    )
    press(page, "2 j 3")
    expect_progress(page, "4 reviewed, 1 to check")
    assert not list(downloads.iterdir())
    button(page, "Download manifest").click()
    assert len(rows_of(download_manifest(page, downloads, "Download anyway"))) == 4


def test_the_models_own_contradiction_is_flagged(offline_page, tmp_path):
    offline_page.goto(write(tmp_path, {"gate": ("no_change", "a car has appeared", 0.5)}))
    press(offline_page, "j Enter")
    expect_progress(offline_page, "1 reviewed, 1 to check")


def test_the_list_and_its_count_follow_edits(page):
    page.locator("[name=type]").select_option("add")
    card(page, "gate").press("2")
    expect(page.locator("#matches")).to_have_text("2 of 14 pairs")
    assert shown(page) == ["gate", "roof", "shed"]  # It stays while it is being corrected.
    press(page, "j")
    assert shown(page) == ["roof", "shed"]
    page.locator("[name=order]").select_option("caption")
    card(page, "roof").get_by_label("Sentence").fill("zebras have appeared")
    assert shown(page) == ["shed", "roof"]
    expect(card(page, "roof").get_by_label("Sentence")).to_be_focused()


def drag_with_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_with_finger(page, start, end):
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("Playwright can drag a finger only in Chromium")
    session = page.context.new_cdp_session(page)
    for kind, points in {"touchStart": [start], "touchMove": [end], "touchEnd": []}.items():
        touches = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


@pytest.mark.parametrize("drag", [drag_with_mouse, drag_with_finger])
def test_boxes_are_removed_and_drawn(page, downloads, drag):
    def draw(id):
        button(card(page, id), "Draw a box").click()
        centre = middle(pad := card(page, id).locator(".pad"))
        frame = pad.bounding_box()
        drag(page, centre, (frame["x"] - 5, frame["y"] + frame["height"] / 5))  # Past the edge.
        expect(pad).to_be_hidden()

    page.set_viewport_size({"width": 360, "height": 700})
    for id in ("gate", "roof", "shed", "wall0"):
        draw(id)
    button(card(page, "gate"), "Remove box 1").click()
    card(page, "roof").get_by_label("Type of box 2").select_option("drop")
    card(page, "shed").press("2")
    expect_progress(page, "4 reviewed, 1 to check")  # A box takes "no change" away.
    card(page, "wall0").press("1")
    card(page, "-door").press("3")
    page.reload()
    drawn = pytest.approx([0, 60, 200, 150], abs=2)
    assert {id: row[2] for id, row in rows_of(download_manifest(page, downloads)).items()} == {
        "gate": [{"box": drawn, "type": "add"}],
        "roof": [MODELS_BOX, {"box": drawn, "type": "drop"}],
        "shed": [{"box": MODELS_BOX["box"]}, {"box": drawn, "type": "drop"}],
        "wall0": [{"box": drawn, "type": "add"}],
        "'-door": [],
    }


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
    for share, name in {"100%": "Before", "0%": "After"}.items():
        press(page, "b")
        expect(slider).to_have_css("--at", share)
        expect(slider.locator("b:visible")).to_have_text(name)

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


def test_a_card_shows_its_page_and_the_writing_as_text(page):
    expect(card(page, "gate").locator("h4")).to_contain_text("page 2")
    expect(card(page, "gate").locator(".texts")).to_have_text(f"{MARKUP} → 93.20")


def test_a_confidence_under_a_half_stands_out(page):
    page.locator("[name=order]").select_option("doubtful")
    marked = page.locator(".badge.wrong", has_text="confidence")
    expect(marked).to_have_text(["⚠ confidence 20%", "⚠ confidence 40%"])
