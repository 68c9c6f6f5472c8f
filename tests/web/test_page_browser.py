"""The page in headless browsers. The server is real, but a script stands in for the model."""

import dataclasses
import io
import threading

import numpy as np
import pillow_heif
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from medic_jax import Captioner
from medic_jax.captioning.regions import Region
from medic_jax.captioning.result import Result
from medic_jax.io.images import encode_png
from medic_jax.web import limits, server
from tests.support.paths import ROOT
from tests.support.stored_models import EXPORT, PAIR, noise
from tests.support.tiffs import tiff, twelve_bits

pytestmark = pytest.mark.slow

MARKUP = "<img class=injected src=x>"
PHONE = {"width": 375, "height": 667}
RESULT = Result(
    "the red cube moved",
    True,
    0.9,
    "move",
    {"move": 0.7, "drop": 0.2, "no_change": 0.1},
    confidence=0.62,
    model="shapes",
    regions=(Region((12, 8, 36, 16), 0.9, "move"),),
    image_maps=(np.eye(3), np.eye(3)),
    heat_maps={"decoder": np.eye(3)},
)
DROP = """([slot, name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  return document.querySelector(slot).dispatchEvent(event);
}"""


class Scripted(Captioner):
    """Answers `result`, with the width of the after image. It waits while `free` is not set."""

    models = ("photos", "shapes")

    def reset(self):
        self.result, self.called, self.free = RESULT, threading.Event(), threading.Event()
        self.free.set()

    def __call__(self, before, after, **options):
        result, free, self.options = self.result, self.free, options
        _, after = self.read_pair(before, after)
        self.called.set()
        assert free.wait(60)
        return dataclasses.replace(result, caption=f"{result.caption}. {after.width}")


@pytest.fixture(scope="module")
def model():
    scripted = Scripted.load(EXPORT)
    scripted.photos_name = "photos"
    return scripted


@pytest.fixture(scope="module")
def url(model):
    examples = [PAIR, (ROOT / "docs/images/monday.jpg",) * 2]
    app = server.build_app(model, examples, most_bytes=2 * 10**6, local_only=True)
    running = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with server.listen("127.0.0.1", 0) as listener:
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        running.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def tab(browser):
    expect.set_options(timeout=30_000)
    return browser.new_page(viewport=PHONE)


@pytest.fixture
def page(tab, model, url):
    """The page on a phone. A script error or a request to another site fails the test."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "request": lambda sent: sent.url.startswith((url, "data:")) or problems.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    model.reset()
    tab.goto(url)
    yield tab
    model.free.set()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


def drop(page, side, name, data):
    browser_opens_it = page.evaluate(DROP, [f"#{side} label", name, list(data)])
    assert not browser_opens_it


def choose(page, side, path):
    page.locator(f"#{side} input").set_input_files(path)


def show_example(page, number=1):
    page.get_by_label(f"Example {number}").click()
    expect(page.locator("#caption")).to_be_visible()


def describe(page):
    page.get_by_role("button", name="Describe the change").click()


@pytest.mark.parametrize("action", ["remove", "replace", "example"])
def test_an_answer_never_arrives_beside_another_pair(page, model, action):
    (held := model.free).clear()
    page.get_by_label("Example 1").click()
    assert model.called.wait(60)
    expect(page.locator("#answer")).to_have_text("Describing the change…")
    model.reset()
    if action == "remove":
        page.get_by_label("Remove the after picture").click()
    elif action == "replace":
        drop(page, "after", "new.png", encode_png(noise(0)))
        expect(page.locator("#answer")).to_be_empty()
    else:
        show_example(page, 2)
    held.set()
    page.evaluate("async () => { while ((await (await fetch('health')).json()).pending); }")
    expected = ["the red cube moved. 640"] if action == "example" else []
    assert page.locator("#caption, #answer .error").all_inner_texts() == expected


def test_a_bad_file_leaves_the_picture_and_its_error_stays(page, tmp_path):
    show_example(page)
    picture, error = page.locator("#after img"), page.locator("#after-error")
    source = picture.get_attribute("src")
    drop(page, "after", f"{MARKUP}.pdf", b"%PDF-1.7")
    expect(error).to_contain_text(f"{MARKUP}.pdf is not an image in a known format")
    expect(error).to_contain_text("The after picture has not been replaced.")
    expect(error).to_be_in_viewport(ratio=0.99)
    assert error.bounding_box()["width"] > 0.8 * PHONE["width"]
    expect(page.locator("#answer")).to_be_empty()
    describe(page)
    expect(page.locator("#caption")).to_have_text("the red cube moved. 48")
    expect(error).to_be_visible()

    (large := tmp_path / "large.png").write_bytes(bytes(2_000_001))
    choose(page, "after", large)
    expect(error).to_contain_text("large.png is 2.1 MB, over the limit of 2 MB.")
    expect(page.get_by_text("up to 2 MB for the pair")).to_be_visible()
    expect(picture).to_be_visible()
    assert picture.get_attribute("src") == source
    choose(page, "after", PAIR[0])
    expect(error).to_be_hidden()


def test_on_a_phone_an_example_is_captioned_in_view_and_can_be_read(page):
    expect(page.locator("#answer")).not_to_be_in_viewport()
    show_example(page)
    for part in ("#caption", "#confidence", ".box"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    labels = page.locator("#maps figcaption, #legend").all()
    assert len(labels) == 4
    assert all(label.bounding_box()["height"] >= 16 for label in labels)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_caption_comes_into_view_from_below(page, model):
    page.add_style_tag(content="footer { height: 300vh }")
    model.free.clear()
    page.get_by_label("Example 1").click()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    model.free.set()
    expect(page.locator("#caption")).to_be_in_viewport(ratio=1)


def test_a_doubtful_caption_looks_doubtful(page, model):
    for confidence, warnings, style in ((0.05, 1, "italic"), (0.95, 0, "normal")):
        model.result = dataclasses.replace(RESULT, confidence=confidence)
        show_example(page)
        expect(page.locator("meter")).to_have_js_property("value", 100 * confidence)
        expect(page.get_by_text("more likely wrong than right")).to_have_count(warnings)
        expect(page.locator("#caption")).to_have_css("font-style", style)


def test_the_focus_outlasts_a_removed_picture(page):
    show_example(page)
    page.get_by_label("Remove the after picture").press("Enter")
    expect(page.get_by_label("Choose the after picture")).to_be_focused()


def test_the_page_marks_its_requests_for_the_sake_of_proxies(page):
    with page.expect_request("**/describe*") as sent:
        show_example(page)
    assert "medic-page" in sent.value.headers


def test_the_model_and_its_answer_are_explained_in_plain_words(page):
    expect(page.locator("#models li")).to_contain_text(["photographs", "cubes, spheres"])
    show_example(page)
    expect(page.locator("#confidence")).to_have_text("Confidence 62%")
    bars = ["something moved 70%", "something disappeared 20%", "nothing changed 10%"]
    expect(page.locator("#bars label")).to_have_text(bars)
    expect(page.locator("#answer")).to_contain_text("classifiers inside the model")
    expect(page.locator("#legend")).to_have_text("Weak Strong")
    expect(page.locator(".warning")).to_have_count(0)
    expect(page.locator("#regions")).to_have_text("1 something moved")
    box, frame = (page.locator(x).bounding_box() for x in (".box", ".frame:has(.box) img"))
    found = [box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]]
    np.testing.assert_allclose(np.divide(found, frame["width"] / 48), [12, 8, 24, 8], atol=0.2)


def test_warnings_come_first_and_stand_out(page, model):
    caption = f"the red cube is missing. {MARKUP}"
    model.result = dataclasses.replace(RESULT, caption=caption, unfamiliar=True)
    show_example(page)
    first = page.locator("#answer > :nth-child(-n + 3)")
    disagreement = "says “something disappeared”, but the bars give that only 20%"
    expect(first).to_contain_text(["Do not trust the caption", disagreement, caption])
    expect(first.first).to_be_in_viewport(ratio=1)
    expect(first.first).to_have_css("background-color", "rgb(255, 237, 179)")


def test_heic_and_tiff_have_previews_and_outlast_their_files(page, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(noise(0))).save(heic := io.BytesIO())
    files = {"before": heic.getvalue(), "after": tiff(twelve_bits(noise(1)[:, :40]))}
    for (side, data), path in zip(files.items(), ("a.heic", "b.tif"), strict=True):
        (path := tmp_path / path).write_bytes(data)
        choose(page, side, path)
        expect(page.locator(f"#{side} img")).to_have_js_property("naturalWidth", 640)
        path.unlink()
    describe(page)
    expect(page.locator("#caption")).to_have_text("the red cube moved. 40")


def test_a_box_drawn_on_the_picture_is_ignored(page, model, tmp_path):
    show_example(page)
    page.get_by_text("Ignore parts of the picture").click()
    page.get_by_label("Sensitivity").select_option("strict")
    expect(page.locator("#answer")).to_be_empty()
    page.locator("#canvas").scroll_into_view_if_needed()
    frame = page.locator("#canvas").bounding_box()
    for corners in ([(24, 16), (12, 4)], [(5, 5), (5, 5)], [(40, 20), (49, 33)]):
        start, end = np.array([frame["x"], frame["y"]]) + np.multiply(corners, frame["width"] / 48)
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end)
        page.mouse.up()
    expect(page.get_by_label("Boxes", exact=True)).to_have_value("12,4,24,16; 40,20,48,32")
    expect(page.locator("#canvas span")).to_have_count(2)
    page.get_by_label("a mask").set_input_files(PAIR[0])
    describe(page)
    expect(page.locator("#caption")).to_be_visible()
    *boxes, mask = model.options["ignore"]
    assert (boxes, mask.name) == ([(12, 4, 24, 16), (40, 20, 48, 32)], "before.png")
    assert model.options["sensitivity"] == "strict"
    page.get_by_text("Ignore nothing").click()
    expect(page.locator("#canvas span")).to_have_count(0)


def test_each_failure_names_its_cause_and_can_be_retried(page, model, monkeypatch):
    error = page.locator("#answer .error")
    describe(page)
    expect(error).to_have_text("Add the before picture.")
    show_example(page)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "_QUEUE_LENGTH", 0)
        describe(page)
        expect(error).to_contain_text("The server is busy. Try again in")
        choose(page, "before", PAIR[1])
        expect(page.locator("#before-error")).to_contain_text("The server is busy.")
    page.route("**/describe*", lambda route: route.abort(), times=1)
    describe(page)
    expect(error).to_contain_text("The server did not answer.")
    model.result = None
    describe(page)
    expect(error).to_contain_text("The server failed (AttributeError).")
    model.reset()
    describe(page)
    expect(page.locator("#caption")).to_be_visible()
