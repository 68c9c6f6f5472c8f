"""Registering a pair, alone and in a run."""

import json

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from medic_jax import Captioner
from medic_jax.vision import alignment
from tests.support.cli import medic
from tests.support.stored_models import noise

PHOTO = cv2.resize(skimage.data.coffee(), (240, 160), interpolation=cv2.INTER_AREA)
CORNERS = np.float32([(0, 0), (240, 0), (240, 160), (0, 160)])


def shaken(seed):
    """The photograph in another pose and exposure, and where its corners went."""
    moved = CORNERS + np.random.default_rng(seed).uniform(-14, 14, (4, 2)).astype(np.float32)
    pose = cv2.getPerspectiveTransform(CORNERS, moved)
    warped = cv2.warpPerspective(PHOTO, pose, (240, 160), borderMode=cv2.BORDER_REFLECT)
    return (0.7 * warped).astype(np.uint8), moved


@pytest.mark.parametrize("seed", range(4))
def test_the_pose_is_recovered_despite_a_change_and_another_size(seed):
    before, moved = shaken(seed)
    before[20:70, 30:90] = 255
    scale = 1 + seed % 2
    homography = alignment.register(cv2.resize(before, None, fx=scale, fy=scale), PHOTO)
    back = cv2.perspectiveTransform(scale * moved[None], homography)[0]
    assert np.abs(back - CORNERS).max() < 2.5


def test_a_still_camera_is_not_corrected():
    np.testing.assert_array_equal(alignment.register(PHOTO // 2, PHOTO), np.eye(3))


def test_a_pair_that_cannot_be_registered_is_left_alone():
    for other in (skimage.data.chelsea(), noise(0), np.zeros((1, 1, 3), np.uint8)):
        before = Image.fromarray(other)
        assert alignment.align(before, Image.fromarray(PHOTO)) is before


@pytest.mark.slow
def test_a_run_trains_tests_and_captions_on_aligned_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["id,before,after,caption,type,split"]
    for index, split in enumerate(["train"] * 4 + ["validation", "test"]):
        Image.fromarray(shaken(index)[0]).save(f"{index}a.png")
        Image.fromarray(PHOTO // (1 + index)).save(f"{index}b.png")
        said = "it is dark,dimmed" if index % 2 else "no change,no_change"
        rows.append(f"{index},{index}a.png,{index}b.png,{said},{split}")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    settings = "data.name=custom data.source=pairs.csv features.align=True train.steps=5"
    medic("--config=smoke", *(f"--config.{x}" for x in settings.split()))
    (tested,) = json.loads((tmp_path / "runs/smoke/predictions/test.json").read_text())

    # The run's features, which are cached, are those that captioning computes again.
    captioner, expected = Captioner.load("runs/smoke"), tested["type_probabilities"]
    assert captioner("5a.png", "5b.png").type_probabilities == pytest.approx(expected, abs=1e-4)
    monkeypatch.setattr(alignment, "register", lambda *_, **__: None)
    assert captioner("5a.png", "5b.png").type_probabilities != pytest.approx(expected, abs=1e-4)
