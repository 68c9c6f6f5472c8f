"""The `photos` model, with its pretrained networks, on pairs that the tests make."""

import csv
import io
import json
import random
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.photos.generated import cut_out
from medic_jax import Captioner, UserError
from medic_jax.config.flags import load_config
from medic_jax.experiment.resolve import resolve
from medic_jax.photos import networks
from medic_jax.photos.model import OPPOSITES
from medic_jax.photos.sentences import CONDITIONS
from medic_jax.storage.locating import BUNDLED_PHOTOS, locate_model
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import PHOTO_TYPES
from tests.support.cli import medic, refusal
from tests.support.manual import ROOT
from tests.support.screens import draw, edited, random_page
from tests.support.stored_models import EXPORT

pytestmark = pytest.mark.slow

SHAPES = [ROOT / "docs/images" / name for name in ("before.png", "after.png")]
LAUNCH = [ROOT / "docs/images" / name for name in ("monday.jpg", "tuesday.jpg")]
SIZE = 480, 320
QUIET = "nothing has changed", "nothing else has changed"


@pytest.fixture(scope="module")
def default(resnet18, photo_networks):
    return Captioner.load()


@pytest.fixture(scope="module")
def describe(default):
    """Captions a pair, and checks that the record agrees with itself."""

    def checked(before, after, **options):
        result = default(before, after, **options)
        shares = result.type_probabilities
        assert (result.model, result.unfamiliar, tuple(shares)) == ("photos", False, PHOTO_TYPES)
        assert sum(shares.values()) == pytest.approx(1)
        assert result.change_type == max(shares, key=shares.get)
        assert result.changed == (result.change_probability > 0.5) == bool(result.regions)
        assert result.changed == (not result.caption.endswith(QUIET))
        assert result.change_type == (result.regions[0].type if result.changed else "no_change")
        assert 0 < result.confidence <= 1
        json.dumps(result.to_json(), allow_nan=False)
        return result

    return checked


def lawn(*objects):
    """Grass with objects, each given by its name, its left and top, and its width."""
    grass = skimage.data.grass()[: SIZE[1], : SIZE[0], None] * [[[0.35, 0.6, 0.25]]] + 30
    scene = Image.fromarray(grass.astype(np.uint8))
    for name, left, top, width in objects:
        sticker = Image.fromarray((255 * cut_out(name)).astype(np.uint8))
        sticker.thumbnail((width, 1000))
        scene.paste(sticker, (left, top), sticker)
    return np.asarray(scene)


def as_jpeg(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, "JPEG", quality=quality)
    return file.getvalue()


def hand_held(pixels):
    pose = np.array([[1.03, 0.03, -14], [-0.02, 1.02, 3], [4e-5, -3e-5, 1]])
    moved = cv2.warpPerspective(pixels, pose, pixels.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return as_jpeg((moved * [[[0.8, 0.75, 0.68]]]).astype(np.uint8), 60)


def screen(total):
    image, font = Image.new("RGB", (1920, 1080), "white"), ImageFont.load_default(16)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, 1920, 60), "#23395d")
    for row, column in np.ndindex(28, 4):
        text = f"Invoice {1000 + 37 * row + column}: {row * column % 97} items"
        pen.text((60 + 380 * column, 100 + 32 * row), text, "#205090" if row % 5 else "#222", font)
    pen.text((1700, 900), f"Total {total}", "#222", font)
    return image


def holds(region, x, y):
    left, top, right, bottom = region.box
    return left <= x <= right and top <= y <= bottom


CAT, CUP = ("cat", 340, 10, 120), ("cup", 20, 200, 110)


def test_an_object_appears_or_disappears_under_a_moving_camera(describe):
    added = describe(hand_held(lawn(CUP)), lawn(CUP, CAT))
    assert added.caption.endswith("cat has appeared at the top right")
    (region,) = added.regions
    assert (region.type, region.object) == ("add", "cat")
    assert region.box == pytest.approx((340, 10, 460, 118), abs=10)
    dropped = describe(hand_held(lawn(CUP, CAT)), lawn(CUP))
    assert dropped.caption.endswith("cat has disappeared from the top right")
    assert dropped.regions[0].box == pytest.approx(region.box, abs=10)


def test_a_move_is_one_change_whose_box_is_where_it_ended(describe):
    result = describe(lawn(CAT), lawn(("cat", 30, 200, 120)))
    assert result.caption.endswith("cat has moved from the top right to the bottom left")
    assert [holds(region, 90, 250) for region in result.regions] == [True]


def test_a_replacement_names_both_objects(describe):
    result = describe(lawn(CAT), lawn(("cup", 340, 10, 120)))
    assert result.change_type == "replace"
    assert "cat at the top right has been replaced by" in result.caption


def test_a_new_colour_is_named(describe):
    before = lawn(CAT, CUP)
    after = before.copy()
    cup = after[200:305, 20:130]
    is_red = cup[..., 0] > 1.5 * cup[..., 1]
    cup[is_red] = cup[is_red][:, ::-1]
    result = describe(before, after)
    assert result.change_type == "color"
    assert result.caption.endswith("to blue")


def test_several_changes_come_largest_first(describe):
    result = describe(lawn(("cup", 20, 220, 80)), lawn(CAT))
    assert [region.type for region in result.regions] == ["add", "drop"]
    assert result.caption.index("appeared at the top") < result.caption.index("disappeared from")


def test_viewpoint_exposure_a_shadow_and_jpeg_are_no_change(describe):
    photo = cv2.resize(skimage.data.coffee(), SIZE, interpolation=cv2.INTER_AREA)
    shadow = cv2.fillPoly(np.ones(SIZE[::-1]), [np.array([(0, 40), (300, 320), (90, 320)])], 0.55)
    shaded = (photo * cv2.GaussianBlur(shadow, (0, 0), 3)[..., None]).astype(np.uint8)
    assert not describe(hand_held(shaded), photo).changed
    assert not describe(photo, shaded).changed
    assert not describe((photo * 1.7).clip(0, 255).astype(np.uint8), photo).changed
    assert not describe(*skimage.data.stereo_motorcycle()[:2]).changed


@pytest.mark.parametrize(
    "save", [np.asarray, lambda image: as_jpeg(image, 70)], ids=["PNG", "JPEG"]
)
def test_one_digit_of_a_screen_is_a_change(describe, save):
    result = describe(screen(1234), save(screen(1284)))
    (region,) = result.regions
    assert holds(region, 1762, 910)
    assert region.box[2] - region.box[0] < 50
    assert (region.type, region.text) == ("text", ("1234", "1284"))
    assert result.caption == 'the text at the bottom right has changed from "1234" to "1284"'


@pytest.mark.parametrize(
    ("edit", "caption"),
    [
        ("inserted", r'a row with the text "[a-z ]+[\d.]*" has appeared .*; the picture is taller'),
        ("removed", r"a row with the text .* has disappeared .*; the picture is shorter"),
        ("panel", r"the background .*has changed color from white to light gray"),
        ("moved", r'the text "[a-z ]+" .*has moved (right|from the left to the middle)'),
        ("ink", r'the text "[a-z ]+" .* has changed color from black to \w+'),
        ("icon", r"the icon at the .*left has changed"),
    ],
)
def test_each_edit_of_a_page_has_its_sentence_and_its_maps(describe, edit, caption):
    rows = random_page(rng := random.Random(2))
    new, (top, bottom), _ = edited(rng, rows, edit)
    result = describe(draw(rows), after := draw(new), heat_maps=True)
    assert re.fullmatch(caption, result.caption)
    assert [x.any() for x in result.image_maps] == [edit != "inserted", edit != "removed"]
    heat = result.heat_maps["router"].sum(1)
    assert top < np.average(np.arange(len(heat)), weights=heat) * len(after) / len(heat) < bottom


def test_a_turned_page_is_said_to_be_turned_and_still_read(describe):
    rows = random_page(rng := random.Random(2))
    new, _, text = edited(rng, rows, "digit")
    result = describe(draw(rows)[::-1, ::-1], draw(new))
    assert (result.conditions, [x.text for x in result.regions]) == (("rotated",), [text])


def test_a_clock_in_a_photograph_is_read_unless_it_is_ignored(describe):
    def frame(time, *objects):
        image = Image.fromarray(lawn(*objects))
        font = ImageFont.load_default(22)
        ImageDraw.Draw(image).rectangle((0, 0, 125, 38), "#202020")
        ImageDraw.Draw(image).text((10, 8), time, "white", font)
        return as_jpeg(image, 90)

    before, clock = frame("09:41:07"), [(0, 0, 130, 40)]
    assert describe(before, frame("09:56:32")).regions[0].text == ("09:41:07", "09:56:32")
    assert not describe(before, frame("09:56:32"), ignore=clock).changed
    (region,) = describe(before, frame("09:56:32", CAT), ignore=clock).regions
    assert region.object == "cat"


def test_a_crop_or_a_wider_canvas_is_a_change_and_a_pan_is_none(describe):
    photo = skimage.data.coffee()
    cropped = describe(photo, as_jpeg(photo[:, :400], 90))
    assert cropped.caption == "an area has disappeared from the right; the picture is narrower"
    (region,) = describe(photo[100:], as_jpeg(photo, 90)).regions
    assert (region.type, region.box) == ("add", pytest.approx((0, 0, 600, 100), abs=3))
    assert not describe(photo[:, 60:], as_jpeg(photo[:, :-60], 90)).changed
    assert not describe(photo, cv2.resize(photo, (450, 300), interpolation=cv2.INTER_AREA)).changed


def test_a_speck_painted_on_a_copy_is_found_unless_sensitivity_is_low(describe):
    photo = skimage.data.coffee()
    painted = cv2.circle(photo.copy(), (520, 60), 2, (150, 150, 120), -1)
    assert holds(describe(photo, painted).regions[0], 520, 60)
    assert not describe(photo, painted, sensitivity="low").changed
    assert describe(photo, photo.copy()).confidence == 1


def test_a_compressed_screen_is_no_change(describe):
    assert not describe(screen(1234), as_jpeg(screen(1234), 40)).changed


def test_two_scenes_are_reported_as_that(describe):
    result = describe(skimage.data.chelsea(), LAUNCH[1])
    assert result.caption == "the pictures show two different scenes"
    assert result.regions[0].box == (0, 0, 640, 427)


def test_a_lone_object_on_a_blank_page_is_not_taken_for_the_camera(describe):
    page = cv2.circle(np.full((320, 480, 3), 255, np.uint8), (70, 160), 40, (220, 20, 20), -1)
    assert describe(page, np.roll(page, 300, axis=1)).change_type == "move"


def test_images_of_one_pixel_and_of_two_sizes(describe):
    black = np.zeros((2, 3, 3), np.uint8)
    assert not describe(black[:1, :1], black).changed
    large = cv2.resize(lawn(CAT), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert describe(lawn(), large).regions[0].box == pytest.approx((1360, 40, 1840, 472), abs=40)


def test_each_image_gets_its_own_map(describe):
    shifted = np.roll(lawn(CUP, ("cat", 200, 60, 120)), 80, axis=1)
    result = describe(shifted, lawn(CUP), beam_size=3, heat_maps=True)
    assert list(result.heat_maps) == ["router", "decoder"]
    grids = [*result.image_maps, result.heat_maps["decoder"]]
    columns = [
        np.average(np.arange(x.shape[1]) + 0.5, weights=x.sum(0)) / x.shape[1] for x in grids
    ]
    assert np.multiply(columns, SIZE[0]) == pytest.approx([340, 260, 260], abs=20)


def test_the_default_chooses_for_each_pair(default):
    pairs = [SHAPES, LAUNCH, (SHAPES[0], "absent.png"), SHAPES]
    first, second, absent, last = default.attempt(pairs, batch_size=4)
    assert [x.model for x in (first, second, last)] == ["shapes", "photos", "shapes"]
    assert isinstance(absent, UserError)
    assert first.caption == Captioner.load("shapes")(*SHAPES).caption
    assert default.settings.data.name == "synthetic"
    assert "replace" not in default.taxonomy.names


def test_ones_own_nouns_and_the_tables_columns(photo_networks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()  # A folder of pictures does not hide the model of that name.
    Path("nouns.txt").write_text("Object\nLaunch vehicle\nsubmarine\n")
    flags = ["--model=photos", "--objects=nouns.txt", "--format=csv"]
    (row,) = csv.DictReader(io.StringIO(medic("caption", *LAUNCH, *flags).out))
    assert "launch vehicle has appeared" in row["caption"]
    assert json.loads(row["regions"])[0]["object"] == "launch vehicle"
    assert (row["model"], list(row)[-1]) == ("photos", "probability_text")
    assert (
        Captioner.load("photos", objects="nouns.txt")(lawn(), lawn(CAT)).regions[0].object is None
    )
    with pytest.raises(UserError, match="Only the model photos"):
        Captioner.load(EXPORT, objects="nouns.txt")


def test_without_its_networks_a_photograph_gets_an_error(resnet18, monkeypatch):
    def refuse(name, remedy=""):
        raise UserError(f"Cannot download {name}. {remedy}")

    monkeypatch.setattr(networks.hub, "locate", refuse)
    assert "Connect to the Hub" in refusal("caption", *LAUNCH)
    assert "green" in medic("caption", *SHAPES).out


@pytest.mark.parametrize(
    ("edit", "condition"),
    [
        (lambda x: x.point(lambda value: 0.3 * value), "darker"),
        (lambda x: x.convert("L"), "black_and_white"),
        (lambda x: x.filter(ImageFilter.GaussianBlur(6)), "blurred"),
        (lambda x: x.transpose(Image.Transpose.ROTATE_90), "rotated"),
        (lambda x: x.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "mirrored"),
    ],
)
def test_a_condition_of_the_whole_picture_is_said_and_is_no_change(describe, edit, condition):
    photo = Image.fromarray(skimage.data.coffee())
    result = describe(photo, edit(photo))
    assert (result.changed, result.conditions) == (False, (condition,))
    assert result.caption == f"{CONDITIONS[condition]}; nothing else has changed"
    assert describe(edit(photo), photo).conditions == (OPPOSITES.get(condition, condition),)


def test_like_changes_are_counted_and_each_has_a_region(describe):
    cups = [("cup", 20 + 150 * column, 30 + 150 * row, 70) for row, column in np.ndindex(2, 3)]
    result = describe(lawn(*cups[:2]), lawn(*cups))
    assert re.fullmatch(r"four \w+ have appeared", result.caption)
    assert [sum(holds(x, cup[1] + 35, cup[2] + 30) for x in result.regions) for cup in cups] == [
        *(0, 0, 1, 1, 1, 1)
    ]


def test_a_small_building_in_a_large_scene_is_found(describe):
    before = np.tile(lawn(), (9, 6, 1))
    after = cv2.rectangle(
        (before * 1.07).astype(np.uint8), (700, 2000), (740, 2028), (235,) * 3, -1
    )
    (region,) = describe(before, after).regions
    assert region.type == "add"
    assert region.box == pytest.approx((700, 2000, 740, 2028), abs=12)


def test_the_shipped_weights_are_small_and_of_their_config():
    assert sum(path.stat().st_size for path in BUNDLED_PHOTOS.iterdir()) < 20e6
    stored = locate_model("photos").read_settings()
    reader = f"--config.data.reader_version={stored.data.reader_version}"
    assert stored == resolve(load_config("photos", [reader]))


def test_one_dead_pixel_is_no_change(describe):
    before = cv2.GaussianBlur(lawn(), (0, 0), 9).astype(np.int16) * 20
    after = before.copy()
    after[40, 40] = -1
    assert not describe(before, after).changed


def test_a_quiet_pair_gets_a_coarse_look_and_its_reference_is_encoded_once(
    default, describe, monkeypatch
):
    def counted(weights, pictures):
        cells.append(pictures[..., 0].size // 14**2)
        return extract(weights, pictures)

    nets = default._captioner._fallback.open()._networks
    cells, extract, reference = [], nets._extract, skimage.data.coffee()[:320, :390]
    monkeypatch.setattr(nets, "_extract", counted)
    assert not any(describe(reference, as_jpeg(reference, x)).changed for x in (80, 90))
    assert len(cells) == 3
    assert max(cells) < 120

    cells.clear()  # An object of low contrast, at which only the coarse view hints.
    assert describe(*(x[::-1, :470] // 5 + 90 for x in (lawn(), lawn(CAT)))).changed
    assert cells[0] < 120 < 400 < cells[2]

    cells.clear()  # A faint spot, in a picture that is too small for tiles.
    spotted = reference.copy()
    spotted[100:108, 100:108, 2] += 40
    describe(reference, spotted)
    assert cells[0] > 400


def test_an_accelerators_batches_give_the_results_of_single_inputs(photo_networks, monkeypatch):
    nets = networks.Networks(TrainedLocator.load(BUNDLED_PHOTOS))
    views = [networks.View(lawn(), x, np.ones(SIZE[::-1], bool)) for x in (lawn(CAT), lawn()[::-1])]
    alone = [nets.see(view, 100) for view in views]
    monkeypatch.setattr(networks.hardware, "is_cpu", lambda: False)
    monkeypatch.setattr(networks, "TILES_AT_ONCE", 3)
    for batched, single in zip(nets.see_tiles(views, 100), alone, strict=True):
        for a, b in zip(batched.maps, single.maps, strict=True):
            np.testing.assert_allclose(a, b, atol=0.3)
