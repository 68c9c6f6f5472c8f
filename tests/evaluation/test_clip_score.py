import numpy as np
import pytest

from medic_jax.evaluation.clip_score import after_images, clip_scores
from medic_jax.io.images import load_image
from tests.support.cli import medic
from tests.support.tiffs import tiff
from tests.support.tiny_clip import CAPTIONS, write_tiny_clip

# From CLIPModel and CLIPImageProcessor in Transformers 5.27. The last two cosines are negative.
EXPECTED = dict(zip(CAPTIONS, [49.9973, 5.9914, 0, 0], strict=True))


@pytest.fixture
def folder(tmp_path):
    write_tiny_clip(tmp_path)
    return tmp_path


def score(folder, status=0):
    captions = folder / "captions.json"
    flags = [f"--clip={folder}", f"--pairs={folder / 'pairs.csv'}", "--metrics=CIDEr", "--json"]
    files = [f"--predictions={captions}", f"--references={captions}"]
    return medic("score", *files, *flags, status=status)


def test_equals_transformers_and_an_empty_caption_scores_zero(folder):
    images = after_images(folder / "pairs.csv", CAPTIONS)
    assert clip_scores(str(folder), CAPTIONS, images) == pytest.approx(EXPECTED, abs=1e-3)
    assert set(clip_scores(str(folder), dict.fromkeys(CAPTIONS, ""), images).values()) == {0}


def test_a_16_bit_tiff_scores_as_its_picture_does(folder):
    images = after_images(folder / "pairs.csv", CAPTIONS)
    for path in images.values():
        path.write_bytes(tiff(np.asarray(load_image(path)) * np.uint16(257)))
    assert clip_scores(str(folder), CAPTIONS, images) == pytest.approx(EXPECTED, abs=1e-3)


def test_the_command_adds_the_mean(folder):
    scores = score(folder).json["scores"]
    assert scores["CLIPScore"] == pytest.approx(np.mean(list(EXPECTED.values())), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "bert"}', "is not a CLIP model"),
        ("model.safetensors", "cut short", "is cut short"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("pairs.csv", "id,before,after\n1,a.png,1.png", "no row with the id 2, 3, 4"),
        ("3.png", None, "3.png"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, message):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    assert message in score(folder, status=2).err
