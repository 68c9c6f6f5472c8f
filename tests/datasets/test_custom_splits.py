"""No picture is both trained on and scored, and a stored run keeps its split."""

import numpy as np
import pytest
from PIL import Image

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.custom import copies
from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.custom.splits import hold_out
from medic_jax.datasets.loading import get_builder
from tests.support.tiffs import picture, tiff


def scene(seed):
    return Image.fromarray(picture(seed)[:6, :8]).resize((100, 75), Image.Resampling.BICUBIC)


def settings(folder, rows, **options):
    lines = [f"{i},a van,{','.join(map(str, row))}" for i, row in enumerate(rows)]
    (folder / "pairs.csv").write_text("\n".join(["id,caption,before,after,group", *lines]))
    return DataSettings(name="custom", source=str(folder / "pairs.csv"), **options)


def split(folder, rows, **options):
    collection = read_collection(settings(folder, rows, **options))
    return [pair.split for pair in collection.pairs.values()], collection.warnings


@pytest.fixture
def folder(tmp_path):
    for i in range(40):
        scene(i).save(tmp_path / f"{i}.png")
    return tmp_path


def twins(folder, suffix, **options):
    for i in range(20):
        scene(i).save(folder / f"{i}{suffix}", **options)
    return [(f"{i}{x}", f"{i + 10}{x}") for i in range(10) for x in (".png", suffix)]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".bmp", {}), (".tif", {}), ("_.png", {"compress_level": 0}), (".jpg", {}), (".webp", {})],
)
def test_copies_in_another_form_stay_in_one_split(folder, suffix, options):
    splits, warnings = split(folder, twins(folder, suffix, **options))
    assert splits[::2] == splits[1::2]
    assert (splits.count("test"), splits.count("validation"), warnings) == (2, 2, [])


def test_a_stored_run_keeps_its_split_and_is_warned(folder):
    splits, warnings = split(folder, twins(folder, ".bmp"), reader_version=3)
    held_out = {i: name for i, name in enumerate(splits) if name != "train"}
    assert held_out == {
        4: "validation",
        6: "validation",
        8: "test",
        18: "test",
    }  # As e39bc59 splits them.
    assert ".bmp" in warnings[0]


def test_the_frames_of_a_fixed_camera_are_not_copies(folder):
    for i in range(20):
        (frame := scene(0)).putpixel((i, 0), (0, 0, 0))
        frame.save(folder / f"{i}.png")
    splits, warnings = split(folder, [(f"{i}.png", f"{i + 10}.png") for i in range(10)])
    assert (splits.count("train"), warnings) == (8, [])


@pytest.mark.parametrize("group", ["day{}", ""])
def test_groups_that_share_a_picture_are_joined(folder, group):
    rows = [(f"{i // 2}.png", f"{i + 20}.png", group.format(i) if i % 2 else i) for i in range(20)]
    splits, warnings = split(folder, rows)
    assert (splits[::2], warnings) == (splits[1::2], [])


def test_only_the_picture_that_every_group_needs_is_shared(folder):
    splits, warnings = split(folder, [("39.png", f"{i // 2}.png", i) for i in range(20)])
    assert splits[::2] == splits[1::2]
    assert warnings[0].endswith("scores: 39.png.")


def test_the_test_split_leaves_a_group_for_validation():
    splits = hold_out([list("abcdefghijklmnopqr"), ["y"], ["z"]], ("test", "validation"), 0)
    assert {splits["y"], splits["z"]} == {"test", "validation"}


@pytest.mark.parametrize(("version", "has_groups"), [(4, False), (3, True)])
def test_a_blank_picture_leaks_nothing(folder, version, has_groups):
    Image.new("RGB", (100, 75), "navy").save(folder / "blank.png")
    rows = [("blank.png", f"{i}.png", i if has_groups else "") for i in range(10)]
    splits, warnings = split(folder, rows, reader_version=version)
    assert (splits.count("train"), warnings) == (8, [])


def test_images_are_decoded_again_only_after_an_edit(folder, monkeypatch):
    data = settings(folder, [(f"{i}.png", f"{i + 10}.png") for i in range(10)])
    get_builder(data)
    monkeypatch.setattr(copies, "_identify", lambda *_: 1 / 0)
    assert len(read_collection(data).pairs) == 10
    scene(99).save(folder / "0.png")
    with pytest.raises(ZeroDivisionError):
        read_collection(data)


def test_a_stored_run_still_leaves_out_a_tiff_that_it_could_not_read(folder):
    deep = np.asarray(scene(50)).astype(np.uint16) * 16
    options = {"photometric": "rgb", "compression": "jpeg", "bitspersample": 12}
    (folder / "deep.tif").write_bytes(tiff(deep, **options))
    scene(51).convert("CMYK").save(folder / "usual.tif")
    rows = [("deep.tif", "usual.tif"), ("usual.tif", "39.png")]
    rows += [(f"{i}.png", f"{i + 10}.png") for i in range(10)]
    old, new = (get_builder(settings(folder, rows, reader_version=x)) for x in (3, 4))
    assert ([pair.id for pair in old.skipped], list(new.skipped)) == (["0"], [])
