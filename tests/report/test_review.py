"""The pictures of the review page."""

import base64

import numpy as np
import pytest
import skimage.data
from PIL import Image

from medic_jax.captioning.regions import Region
from medic_jax.io.images import load_image
from medic_jax.io.scaling import Scaling
from medic_jax.report import review, review_files
from tests.support.scored_runs import gallery_of

RECORD = {
    "id": "a",
    "before": "a",
    "after": "b",
    "regions": [Region((30, 20, 150, 200), 1, None).to_json()],
}


def written(folder, *images, count=1, **fields):
    paths = folder / "before.png", folder / "after.png"
    for path, pixels in zip(paths, images, strict=False):
        Image.fromarray(pixels).save(path)
    review.write_review(
        folder / "a.html",
        [RECORD | fields] * count,
        [paths] * count,
        [],
        lambda _: Scaling().load(*paths),
    )
    return gallery_of(folder / "a.html")["a"]


def decoded(pair):
    return [np.asarray(load_image(base64.b64decode(x.split(",")[1])), int) for x in pair["images"]]


def test_the_pair_is_aligned_and_its_boxes_are_in_pixels(tmp_path):
    photo = skimage.data.coffee()
    pair = written(tmp_path, photo[20:220, 130:430], photo[:200, 100:400])
    before, after = decoded(pair)
    assert pair["aligned"]
    assert np.abs(before - after).mean() < 5 < np.abs(after - photo[20:220, 130:430]).mean() / 4
    assert (pair["canvas"], pair["regions"][0]["box"]) == ([300, 200], [30, 20, 150, 200])


@pytest.mark.parametrize("shape", [(240, 320), (900, 3)])
def test_unrelated_noise_is_shrunk_to_its_share_of_the_page(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(review, "MIN_IMAGE_BYTES", 500)
    monkeypatch.setattr(review, "PICTURE_BYTES", 4000)
    noise = np.random.default_rng(0).integers(256, size=(2, *shape, 3), dtype=np.uint8)
    pair = written(tmp_path, noise[0, :200], noise[1], count=2)
    before, after = decoded(pair)
    assert not pair["aligned"]
    assert before.shape == after.shape
    assert 700 < sum(map(len, pair["images"])) <= 2000


def test_an_image_deleted_since_it_was_captioned_fails_only_its_pair(tmp_path):
    assert "after.png" in written(tmp_path, skimage.data.coffee()[:9, :9])["error"]


def test_a_picture_that_grew_is_not_filled_in_from_the_other(tmp_path):
    photo = skimage.data.coffee()
    pair = written(tmp_path, photo[:400, :300], photo[:200, :300], conditions=["shorter"])
    before, after = decoded(pair)
    assert (pair["aligned"], pair["canvas"], pair["size"]) == (False, [300, 400], [300, 200])
    assert np.abs(before - photo[:, :300]).mean() < 5
    assert np.abs(after[210:] - 211).mean() < 2  # Light grey.


def test_the_fingerprint_that_browsers_and_manifests_hold_stays_the_same(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    assert review_files.fingerprint((tmp_path / "a", tmp_path / "b")) == "p4ac07a449a99b0f4"
