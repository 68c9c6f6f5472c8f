"""The comparison of pages, which needs no pretrained download."""

import dataclasses
import os
import random
import subprocess
import sys

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.comparison import compare_pages
from medic_jax.photos.screens.elements import Page
from medic_jax.photos.screens.recognition import are_pages
from tests.support.screens import EDITS, RENDERINGS, WIDTH, draw, edited, random_page

TYPES = {
    **dict.fromkeys(("digit", "word"), "text"),
    **dict.fromkeys(("ink", "panel"), "color"),
    **dict.fromkeys(("hidden", "removed"), "drop"),
    **dict.fromkeys(("inserted", "grown"), "add"),
    "icon": "replace",
    "moved": "move",
}
ROWS = random_page(random.Random(0))


def findings(before, after, **options):
    return compare_pages(Page.of(before), Page.of(after), **options).findings


def replaced(index, **changes):
    return [dataclasses.replace(x, **changes) if n == index else x for n, x in enumerate(ROWS)]


def written(*lines, size=16):
    image = Image.new("RGB", (WIDTH, 3 * size * len(lines) // 2 + 40), "white")
    for row, line in enumerate(lines):
        place = 20, 20 + 3 * size // 2 * row
        ImageDraw.Draw(image).text(place, line, "black", ImageFont.load_default(size))
    return np.asarray(image)


@pytest.mark.parametrize("rendering", RENDERINGS)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_found_and_boxed_under_any_rendering(edit, rendering):
    rng = random.Random(f"{edit} {rendering}")
    rows, renderings = random_page(rng), rng.sample(["same", rendering], 2)
    changed, (top, bottom), text = edited(rng, rows, edit)
    old, new = (Page.of(draw(*x)) for x in zip((rows, changed), renderings, strict=True))
    assert are_pages(old, new)
    first = compare_pages(old, new).findings[0]
    height = max(len(draw(x)) for x in (rows, changed))  # The last row takes the margin with it.
    assert first.type == TYPES[edit]
    assert top - 3 <= first.box[1] < bottom
    assert first.box[3] <= bottom + 3 or bottom + 20 >= height
    assert first.text == text or not text


@pytest.mark.parametrize("rendering", RENDERINGS[1:])
@pytest.mark.parametrize("seed", range(4))
def test_another_rendering_alone_is_no_change(seed, rendering):
    rng = random.Random(f"{seed} {rendering}")
    rows = random_page(rng)
    assert findings(*(draw(rows, x, seed) for x in rng.sample(["same", rendering], 2))) == []


def test_an_inserted_row_is_one_change():
    row = dataclasses.replace(ROWS[0], words="silver bridge", price="10.99", color="black")
    (found,) = findings(draw(ROWS), draw([*ROWS[:2], row, *ROWS[2:]]))
    assert (found.type, found.text) == ("add", ("", "silver bridge 10.99"))


def test_a_block_that_moved_and_was_edited_is_both():
    before = written("Invoice 1234", "Rotterdam harbour", "Due in thirty days")
    after = np.roll(written("Invoice 1235", "Rotterdam harbour", "Due in thirty days"), 9, 1)
    assert [x.type for x in findings(before, np.roll(before, 9, 1))] == ["move"]
    edit, move = findings(before, after)
    assert (edit.text, move.type, move.shift.tolist()) == (("1234", "1235"), "move", [9, 0])


def test_words_that_flow_to_the_next_line_have_not_changed():
    before = written("Returns are accepted for thirty", "days after the parcel has arrived")
    after = written("Returns are gladly accepted for", "thirty days after the parcel has arrived")
    assert [x.text for x in findings(before, after)] == [("", "gladly")]


@pytest.mark.parametrize("new", ["12.5", "2.50", "1250", "12,50", "-12.50"])
def test_the_smallest_edit_at_any_place_is_read(new):
    old = "12.50"
    lines = "Postage is free", "Gift wrapping is not"
    (found,) = findings(written(old, *lines), written(new, *lines))
    assert found.text == (old, new)


def test_large_letters_are_not_taken_for_borders():
    (found,) = findings(written("HELLO", size=80), written("HILLS", size=80))
    assert found.text == ("HELLO", "HILLS")


def test_a_stroke_across_writing_is_not_read_as_an_edit():
    before = written(*["order basket total north garden"] * 5)
    after = cv2.line(before.copy(), (30, 10), (200, 150), (220, 0, 0), 3, cv2.LINE_AA)
    (found,) = findings(before, after)
    assert (found.type, found.is_over_text, found.text) == ("add", True, None)


def test_a_long_page_hides_no_digit():
    rng = random.Random(1)
    rows = [row for _ in range(30) for row in random_page(rng)]
    new, _, text = edited(rng, rows, "digit")
    assert len(after := draw(new)) > 8000
    assert [x.text for x in findings(draw(rows), after)] == [text]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_canvas_that_grew_by_blank_space_has_changed_unless_by_a_pixel(axis):
    def grown(pixels):
        return np.pad(draw(ROWS), [(0, pixels * (axis == n)) for n in range(3)], "edge")

    (found,) = findings(draw(ROWS), grown(60))
    assert (found.type, boxes.sides(found.box)[1 - axis]) == ("add", pytest.approx(60, abs=5))
    assert findings(draw(ROWS), grown(1)) == []


def test_an_ignored_area_hides_its_own_change_alone_even_after_a_shift():
    rows = [dataclasses.replace(ROWS[0], words="silver bridge"), *replaced(3, price="11.11")]
    after = draw(rows)
    assert [x.type for x in findings(draw(ROWS), after)] == ["add", "text"]
    ignored = np.zeros(after.shape[:2], bool)
    top = 50 + sum(row.height for row in rows[:4])
    ignored[top : top + 40, 430:500] = True
    assert [x.type for x in findings(draw(ROWS), after, ignored=ignored)] == ["add"]


def test_a_higher_tolerance_lets_a_faint_panel_pass_but_no_digit():
    after = draw(replaced(1, panel="#f8f8f8", price="11.11"))
    assert {x.type for x in findings(draw(ROWS), after)} == {"color", "text"}
    assert {x.type for x in findings(draw(ROWS), after, tolerance=2.5)} == {"text"}


def test_photographs_and_ragged_scans_are_not_pages():
    photo, rng = skimage.data.coffee(), np.random.default_rng(0)
    assert not are_pages(Page.of(photo), Page.of(np.roll(photo, 1, 0)))
    tracks = np.zeros((400, 400, 3), np.float32)
    for top in range(20, 400, 30):
        cv2.line(tracks, (30, top), (370, top + 8), (1, 1, 1), 9)
    soft = cv2.blur(tracks, (3, 3))
    scans = (255 * (soft > rng.uniform(0.1, 0.9, (400, 400, 1))).astype(np.uint8) for _ in "ab")
    assert not are_pages(*map(Page.of, scans))


def test_the_reader_turns_off_telemetry_before_its_runtime_is_imported():
    script = """
import os, sys, numpy
from medic_jax.photos.reading import read_line
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watcher())
read_line(numpy.zeros((20, 60, 3), numpy.uint8))
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split() == [b"1"]


@pytest.mark.parametrize("rendering", ["same", "ratio_1.5"])
def test_a_faint_hairline_is_a_change(rendering):
    after = draw(ROWS).copy()
    after[-10, 100:300] = 215
    (found,) = findings(draw(ROWS, rendering), after)
    assert (found.type, found.box[0]) == ("add", pytest.approx(100, abs=4))
