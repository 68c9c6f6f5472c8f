import contextlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io.ignored import Box, ignored_pixels, parse_boxes, parse_ignore
from medic_jax.io.images import encode_png

EDGES = st.lists(st.integers(0, 9999), min_size=2, max_size=2, unique=True).map(sorted)
BOXES = st.lists(
    st.tuples(EDGES, EDGES).map(lambda x: (x[0][0], x[1][0], x[0][1], x[1][1])), max_size=3
)
MARKED = np.zeros((6, 8), bool)
MARKED[2:4, 2:6] = True


@given(BOXES, st.sampled_from([",", ", ", " "]), st.sampled_from([";", " ; ", "|", "\r\n"]))
def test_boxes_survive_any_spelling(boxes, comma, between):
    texts = [comma.join(map(str, box)) for box in boxes]
    arrays = np.reshape(boxes, (-1, 4))
    spellings = (
        between.join(texts),
        texts,
        json.dumps(boxes),
        json.dumps(boxes, indent=1),
        str(boxes),
        boxes,
    )
    for spelling in (*spellings, arrays, arrays.astype(float)):
        assert list(parse_ignore(spelling)) == boxes


@given(st.text("0123456789,;.-[]() ae\n٣", max_size=20))
def test_any_text_gives_proper_boxes_or_a_message(text):
    with contextlib.suppress(UserError):
        for box in parse_boxes(text):
            assert isinstance(box, Box)
            assert 0 <= box.left < box.right
            assert 0 <= box.top < box.bottom


@pytest.mark.parametrize(
    "bad",
    [
        "1,2,3",
        "1,2,3,4,5",
        "5,0,5,9",
        "0,9,5,1",
        "-1,0,5,5",
        "0,0,0.5,0.5",
        "a,b,c,d",
        "1,,2,3,4",
        7,
    ],
)
def test_a_bad_box_is_refused(bad):
    with pytest.raises(UserError, match="X0,Y0,X1,Y1"):
        parse_ignore(bad)


def test_boxes_and_every_kind_of_mask_mark_the_same_pixels():
    white = MARKED * np.uint8(255)
    clear = np.dstack([np.full((6, 8, 3), 255, np.uint8), white])
    masks = (
        MARKED,
        MARKED.astype(np.uint8),
        MARKED * 1.0,
        Image.fromarray(MARKED),
        encode_png(white),
        clear,
    )
    for ignore in (*masks, (2, 2, 6, 4), ["2,2,4,4", (4, 2, 6, 4), "9,0,20,20"]):
        areas = parse_ignore(ignore)
        np.testing.assert_array_equal(ignored_pixels(areas, (8, 6), 1), MARKED)
        np.testing.assert_array_equal(ignored_pixels(areas, (4, 3), 2), MARKED[::2, ::2])


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(UserError, match="is 8 by 6 pixels, and the after image is 6 by 8"):
        ignored_pixels(parse_ignore(MARKED), (6, 8), 1)
